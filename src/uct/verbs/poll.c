/* The worker's side: news from the helper, arrivals, completions, and sleeping. */
#include "uct/verbs/verbs.h"

#include <sys/epoll.h>

/* --- News --- */

void verbs_enrol(verbs_ep_t *ep)
{
    if (!ep->by_qp.key &&
        ucs_hash_add(&ep->iface->eps, &ep->by_qp, ep->channels->qp->qp_num) != UCS_OK) {
        ep->by_qp.key = 0;
        verbs_fail(ep, UCS_ERR_NO_MEMORY);
    }
}

static verbs_ep_t *next_news(verbs_iface_t *iface, bool *is_incoming)
{
    ucs_helper_lock();
    ucs_list_t *link = ucs_inbox_take(&iface->inbox);
    verbs_ep_t *ep = link ? ucs_container_of(link, verbs_ep_t, news_link) : NULL;
    if (ep) {
        verbs_enrol(ep);
        *is_incoming = ep->is_incoming;
        ep->is_incoming = false;
        if (!ep->has_ended)
            verbs_take_over(ep);
        if (ep->is_closed || (ep->failure != UCS_OK && !ep->has_ended))
            ucs_list_move(&iface->ending, &ep->ending_link);
        ep->last_delivery = iface->delivered + VERBS_RECEIVES_MAX;
    }
    ucs_helper_unlock();
    return ep;
}

static UCS_COLD unsigned read_news(verbs_iface_t *iface)
{
    unsigned events = 0;
    bool is_incoming;

    for (verbs_ep_t *ep; (ep = next_news(iface, &is_incoming)); events++)
        if (is_incoming && iface->base.upcalls->accepted(iface->base.owner, &ep->base, &ep->peer,
                                                         ep->pair) != UCS_OK)
            verbs_disconnect(&ep->base);
    return events;
}

static void end(verbs_ep_t *ep, ucs_status_t why)
{
    verbs_fail(ep, why); /* the helper then makes no more channels */
    verbs_stop(ep);
    ep->iface->base.upcalls->ended(ep->base.owner, &ep->base, why);
}

/* --- Arrivals --- */

static bool deliver_batch(verbs_ep_t *ep, const char *data, size_t length)
{
    for (size_t at = 0, size; at < length; at += size) {
        const verbs_frame_t *frame = (const verbs_frame_t *)(data + at);
        if (length - at < sizeof *frame || (size = verbs_frame_size(frame->length)) > length - at ||
            !uct_deliver(ep->iface->base.upcalls, &ep->base, frame->id, frame + 1, frame->length))
            return false;
    }
    return true;
}

/* An endpoint is in the news before its peer may send, so only one that is freed is not found. */
UCS_INLINE verbs_ep_t *find(verbs_iface_t *iface, uint32_t qp)
{
    ucs_hash_node_t *node = ucs_hash_find(&iface->eps, qp);

    if (ucs_unlikely(!node) && read_news(iface))
        node = ucs_hash_find(&iface->eps, qp);
    return node ? ucs_container_of(node, verbs_ep_t, by_qp) : NULL;
}

UCS_INLINE void deliver(verbs_iface_t *iface, const struct ibv_wc *arrival, const char *data)
{
    verbs_ep_t *ep = find(iface, arrival->qp_num);
    unsigned id = arrival->imm_data & UCS_MASK(VERBS_ID_BITS);

    if (ucs_unlikely(!ep || ep->has_ended))
        return;
    if (ucs_unlikely(arrival->status != IBV_WC_SUCCESS)) {
        verbs_check(ep); /* a failed send flushes receives too, and tells more */
        verbs_complain_of_work(ep, 0, arrival->status);
        return;
    }
    ep->heard = arrival->imm_data >> VERBS_ID_BITS;
    ep->received++;
    if (ucs_unlikely(verbs_owes_credits(ep)))
        verbs_mark_busy(ep);
    bool is_sound =
        arrival->wc_flags & IBV_WC_WITH_IMM &&
        (id == VERBS_ID_BATCH ? deliver_batch(ep, data, arrival->byte_len)
                              : id == VERBS_ID_CREDIT || uct_deliver(iface->base.upcalls, &ep->base,
                                                                     id, data, arrival->byte_len));
    if (ucs_unlikely(!is_sound))
        end(ep, verbs_refuse(ep, "message"));
}

UCS_INLINE bool has_arrivals(verbs_iface_t *iface)
{
    if (ucs_likely(iface->arrived <= 0))
        iface->arrived = ibv_poll_cq(iface->cq, VERBS_BATCH, iface->arrivals);
    return iface->arrived > 0;
}

static __attribute__((noinline)) unsigned receive(verbs_iface_t *iface)
{
    verbs_buffer_t *buffers[VERBS_BATCH];
    const unsigned count = iface->arrived;

    for (unsigned i = 0; i < count; i++) {
        buffers[i] = (verbs_buffer_t *)iface->arrivals[i].wr_id;
        deliver(iface, &iface->arrivals[i], buffers[i]->data);
    }
    iface->arrived = 0;
    iface->delivered += count;
    verbs_receives_post(iface, buffers, count);
    return count;
}

void verbs_discard(verbs_iface_t *iface)
{
    for (unsigned i = 0; iface->cq && i < VERBS_RECEIVES_MAX && has_arrivals(iface); i++) {
        verbs_buffer_t *buffer = (verbs_buffer_t *)iface->arrivals[--iface->arrived].wr_id;
        verbs_receives_post(iface, &buffer, 1);
    }
}

/* --- Completions --- */

UCS_INLINE bool awaits_completion(const verbs_channel_t *channel)
{
    return channel->acked < channel->signalled;
}

/* All that an endpoint can do without calling its owner. */
static unsigned advance(verbs_ep_t *ep)
{
    unsigned events = 0;

    ucs_for_each_bit (index, ep->usable) {
        verbs_channel_t *channel = &ep->channels[index];
        uint64_t before = channel->acked;
        enum ibv_wc_status status = awaits_completion(channel)
                                        ? verbs_channel_poll(channel, &channel->acked)
                                        : IBV_WC_SUCCESS;
        if (ucs_unlikely(status != IBV_WC_SUCCESS))
            verbs_complain_of_work(ep, index, status);
        if (channel->acked != before) {
            verbs_pieces_release(ep, channel, channel->acked, true);
            events++;
        }
    }
    return ep->usable ? events + verbs_send_progress(ep) + verbs_rdma_progress(ep) : 0;
}

/* An op that can be reported, or NULL. */
static verbs_op_t *finished(const verbs_ep_t *ep)
{
    if (!ep->held && !ucs_list_is_empty(&ep->flushes))
        return ucs_list_first(&ep->flushes, verbs_op_t, link);
    verbs_op_t *op =
        ucs_list_is_empty(&ep->ops) ? NULL : ucs_list_first(&ep->ops, verbs_op_t, link);
    return op && !op->pieces && !op->left ? op : NULL;
}

static bool is_busy(const verbs_ep_t *ep)
{
    return ep->held || !ucs_list_is_empty(&ep->ops) || verbs_owes_credits(ep) ||
           (ep->usable && awaits_completion(ep->channels));
}

static unsigned tend(verbs_ep_t *ep)
{
    unsigned events = advance(ep);

    for (verbs_op_t *op; (op = finished(ep)); events++) {
        uct_completion_t *completion = op->completion;
        ucs_status_t status = op->status;
        ucs_list_remove(&op->link);
        ucs_pool_put(op);
        if (completion)
            completion->done(completion, status);
    }
    if (is_busy(ep))
        verbs_mark_busy(ep);
    return events;
}

static __attribute__((noinline)) unsigned tend_all(verbs_iface_t *iface)
{
    unsigned events = 0;
    ucs_list_t turn;

    for (ucs_list_take_all(&turn, &iface->busy); !ucs_list_is_empty(&turn);) {
        verbs_ep_t *ep = ucs_list_first(&turn, verbs_ep_t, busy_link);
        ucs_list_detach(&ep->busy_link);
        events += tend(ep);
    }
    return events;
}

/* What had arrived when the news came is read first: all there is, or as much as the queue holds.
 */
static UCS_COLD unsigned see_off(verbs_iface_t *iface, bool is_drained)
{
    unsigned events = 0;

    for (; !ucs_list_is_empty(&iface->ending); events++) {
        verbs_ep_t *ep = ucs_list_first(&iface->ending, verbs_ep_t, ending_link);
        if (!is_drained && iface->delivered < ep->last_delivery)
            break;
        ucs_list_detach(&ep->ending_link);
        if (ep->is_closed) {
            verbs_ep_free(ep);
        } else if (!ep->has_ended) {
            tend(ep);
            end(ep, ep->failure);
        }
    }
    return events;
}

static __attribute__((noinline)) unsigned poll_queues(verbs_iface_t *iface, unsigned events)
{
    bool is_drained = !has_arrivals(iface);

    if (!is_drained)
        events += receive(iface);
    if (!ucs_list_is_empty(&iface->busy))
        events += tend_all(iface);
    if (ucs_unlikely(!ucs_list_is_empty(&iface->ending)))
        events += see_off(iface, is_drained);
    return events;
}

unsigned verbs_poll(uct_iface_t *base)
{
    verbs_iface_t *iface = verbs_iface_of(base);

    if (ucs_unlikely(ucs_inbox_is_rung(&iface->inbox)))
        return poll_queues(iface, read_news(iface));
    return iface->eps.count || !ucs_list_is_empty(&iface->ending) ? poll_queues(iface, 0) : 0;
}

/* --- Sleeping --- */

static void forget_wakeups(const verbs_iface_t *iface)
{
    struct epoll_event ready[1 + VERBS_RAILS];
    struct ibv_cq *cq;
    void *unused;

    for (int i = epoll_wait(iface->base.event_fd, ready, 1 + VERBS_RAILS, 0); i-- > 0;)
        while (ready[i].data.ptr && !verbs->get_cq_event(ready[i].data.ptr, &cq, &unused))
            verbs->ack_cq_events(cq, 1);
}

/* A queue tells only of completions that come after it was asked to, so each is then looked at. */
ucs_status_t verbs_arm(uct_iface_t *base)
{
    verbs_iface_t *iface = verbs_iface_of(base);

    forget_wakeups(iface);
    if (ucs_inbox_is_rung(&iface->inbox) || !ucs_list_is_empty(&iface->ending))
        return UCS_ERR_BUSY;
    if (iface->eps.count && (ibv_req_notify_cq(iface->cq, 0) || has_arrivals(iface)))
        return UCS_ERR_BUSY;
    ucs_list_for_each (link, &iface->busy) {
        verbs_ep_t *ep = ucs_container_of(link, verbs_ep_t, busy_link);
        ucs_for_each_bit (index, ep->usable)
            if (awaits_completion(&ep->channels[index]) &&
                ibv_req_notify_cq(ep->channels[index].cq, 0))
                return UCS_ERR_BUSY;
        if (advance(ep) || finished(ep))
            return UCS_ERR_BUSY;
    }
    return UCS_OK;
}
