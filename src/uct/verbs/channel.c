/* One queue pair, from its making to its end. */
#include "uct/verbs/verbs.h"

#include "ucs/system.h"

#include <errno.h>

#define INLINE_WANTED 88 /* with its headers, a work request then fits two cache lines */
#define RNR_FOR_EVER 7
#define RNR_640_USEC 12
#define PSN_MASK 0xffffff

static ucs_status_t refused(const verbs_rail_t *rail, const char *what, int error)
{
    errno = error;
    verbs_complain(UCS_LOG_LEVEL_ERROR, rail, what);
    return error == ENOMEM ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR;
}

ucs_status_t verbs_channel_open(verbs_channel_t *channel, unsigned index, const verbs_md_t *md,
                                const verbs_iface_t *iface, verbs_ep_t *ep)
{
    const unsigned number = verbs_rail_of(index);
    const verbs_rail_t *rail = &md->rails[number];

    channel->cq = verbs->create_cq(rail->port.context, VERBS_DEPTH, NULL,
                                   iface ? iface->wakers[number] : NULL, 0);
    struct ibv_qp_init_attr wanted = { .qp_context = ep,
                                       .send_cq = channel->cq,
                                       .recv_cq = index ? channel->cq : iface->cq,
                                       .srq = index ? NULL : iface->srq,
                                       .cap = { VERBS_DEPTH, 1, 1, 1 },
                                       .qp_type = IBV_QPT_RC };
    /* No query tells how much a device takes inline. */
    for (int bytes = INLINE_WANTED; channel->cq && !channel->qp && bytes >= 0;
         bytes -= INLINE_WANTED / 2) {
        wanted.cap.max_inline_data = bytes;
        channel->qp = verbs->create_qp(rail->pd, &wanted);
    }

    struct ibv_qp_attr state = { .qp_state = IBV_QPS_INIT,
                                 .pkey_index = rail->port.pkey_index,
                                 .port_num = rail->port.number };
    if (index)
        state.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                (rail->port.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    int error = !channel->qp ? errno
                             : verbs->modify_qp(channel->qp, &state,
                                                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                                                    IBV_QP_ACCESS_FLAGS);
    if (error || !channel->qp) {
        verbs_channel_close(channel);
        return refused(rail, "make a queue pair", error);
    }
    channel->max_inline = wanted.cap.max_inline_data;
    channel->psn = ucs_random() & PSN_MASK;
    return UCS_OK;
}

verbs_hello_t verbs_channel_hello(const verbs_channel_t *channel, unsigned index,
                                  const verbs_md_t *md)
{
    const verbs_port_t *port = &md->rails[verbs_rail_of(index)].port;
    verbs_hello_t hello = { .domain = md->domain,
                            .fabric = port->fabric,
                            .qp = channel->qp->qp_num,
                            .psn = channel->psn,
                            .lid = port->lid,
                            .channel = index,
                            .rails = md->rail_count,
                            .mtu = port->mtu,
                            .reads = port->reads_in,
                            .is_global = port->is_global };

    memcpy(hello.gid, &port->gid.gid, sizeof hello.gid);
    return hello;
}

/* A device waits 4.096 us times two to this power, and with 0 for ever. */
static uint8_t timeout_exponent(uint64_t time)
{
    uint8_t exponent = 1;

    while (exponent < 31 && 4096ull << exponent < time)
        exponent++;
    return time == UINT64_MAX ? 0 : exponent;
}

ucs_status_t verbs_channel_join(verbs_channel_t *channel, const verbs_md_t *md,
                                const verbs_hello_t *peer)
{
    const verbs_rail_t *rail = &md->rails[verbs_rail_of(peer->channel)];
    const ucs_settings_t *settings = md->base.settings;
    const verbs_port_t *port = &rail->port;
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = ucs_min(port->mtu, (enum ibv_mtu)peer->mtu),
        .dest_qp_num = peer->qp,
        .rq_psn = peer->psn,
        .max_dest_rd_atomic = port->reads_in,
        .min_rnr_timer = RNR_640_USEC,
        .ah_attr = { .grh = { .sgid_index = port->gid.gid_index,
                              .hop_limit = UINT8_MAX,
                              .traffic_class = verbs_number(settings->ib_traffic_class, 0) },
                     .dlid = peer->lid,
                     .sl = verbs_number(settings->ib_sl, 0),
                     .is_global = port->is_global || peer->is_global,
                     .port_num = port->number },
        .sq_psn = channel->psn,
        .max_rd_atomic = ucs_min(port->reads_out, peer->reads),
        .timeout = timeout_exponent(settings->rc_timeout),
        .retry_cnt = verbs_number(settings->rc_retry_count, 7),
        .rnr_retry = RNR_FOR_EVER,
    };

    memcpy(&state.ah_attr.grh.dgid, peer->gid, sizeof peer->gid);
    int error =
        verbs->modify_qp(channel->qp, &state,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                             IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    state.qp_state = IBV_QPS_RTS;
    if (!error)
        error = verbs->modify_qp(channel->qp, &state,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                     IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT);
    channel->is_joined = !error;
    if (!error)
        return UCS_OK;
    refused(rail, "reach the peer's port (see UCX_NET_DEVICES and UCX_IB_GID_INDEX)", error);
    return UCS_ERR_UNREACHABLE;
}

void verbs_channel_close(verbs_channel_t *channel)
{
    if (channel->qp)
        verbs->destroy_qp(channel->qp);
    if (channel->cq)
        verbs->destroy_cq(channel->cq);
    channel->qp = NULL;
    channel->cq = NULL;
}

enum ibv_wc_status verbs_channel_poll(const verbs_channel_t *channel, uint64_t *acked)
{
    struct ibv_wc done[VERBS_BATCH];
    int count = ibv_poll_cq(channel->cq, VERBS_BATCH, done);

    for (int i = 0; i < count; i++) {
        if (ucs_unlikely(done[i].status != IBV_WC_SUCCESS))
            return done[i].status;
        *acked = done[i].wr_id;
    }
    return count < 0 ? IBV_WC_FATAL_ERR : IBV_WC_SUCCESS;
}

/* Only the first failure is news: it flushes all later work, and a dead peer causes many. */
UCS_COLD void verbs_complain_of_work(verbs_ep_t *ep, unsigned index, enum ibv_wc_status status)
{
    ucs_status_t why = UCS_ERR_IO_ERROR;
    const char *hint = "";

    if (status == IBV_WC_RETRY_EXC_ERR) {
        why = UCS_ERR_ENDPOINT_TIMEOUT;
        hint = "; check the network, UCX_IB_GID_INDEX and UCX_RC_TIMEOUT";
    } else if (status == IBV_WC_REM_ACCESS_ERR) {
        why = UCS_ERR_INVALID_ADDR;
        hint = "; the memory is no longer mapped, or lies outside its key";
    } else if (status == IBV_WC_WR_FLUSH_ERR) {
        hint = index ? "; the device had stopped its RDMA, as it does if the peer uses an old key"
                     : "; the device had stopped its messages";
    }
    ucs_helper_lock();
    if (ep->failure == UCS_OK)
        verbs_fail(
            ep, ucs_fail(why, "verbs: the connection to pid %u over %s failed: %s%s", ep->peer.pid,
                         verbs_md_of(ep->iface->base.md)->rails[verbs_rail_of(index)].port.name,
                         verbs->wc_status_str(status), hint));
    ucs_helper_unlock();
}

static ucs_status_t open_loop(verbs_md_t *md)
{
    ucs_status_t status = verbs_channel_open(&md->loop, 1, md, NULL, NULL);
    if (status != UCS_OK)
        return status;
    const verbs_hello_t own = verbs_channel_hello(&md->loop, 1, md);
    return verbs_channel_join(&md->loop, md, &own);
}

/* It waits for this host's device alone. */
static ucs_status_t swap_on_loop(verbs_md_t *md, struct ibv_send_wr *request)
{
    struct ibv_sge result = { (uintptr_t)&md->rails->words.old, sizeof(uint64_t),
                              md->rails->words_mr->lkey };
    struct ibv_send_wr *bad;

    request->sg_list = &result;
    request->wr_id = ++md->loop.posted;
    enum ibv_wc_status status =
        ibv_post_send(md->loop.qp, request, &bad) ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS;
    while (status == IBV_WC_SUCCESS && md->loop.acked != md->loop.posted)
        status =
            verbs_is_broken(md) ? IBV_WC_FATAL_ERR : verbs_channel_poll(&md->loop, &md->loop.acked);
    if (status == IBV_WC_SUCCESS)
        return UCS_OK;
    return ucs_fail(UCS_ERR_IO_ERROR, "verbs: an atomic through %s failed: %s",
                    md->rails->port.name, verbs->wc_status_str(status));
}

ucs_status_t verbs_swap_own(uct_md_t *base, void *registration, uint64_t *word, uint64_t value,
                            uint64_t *word_was)
{
    verbs_md_t *md = verbs_md_of(base);
    struct ibv_send_wr request = { .num_sge = 1,
                                   .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                                   .send_flags = IBV_SEND_SIGNALED,
                                   .wr.atomic = {
                                       (uintptr_t)word, *word_was, value,
                                       ((verbs_registration_t *)registration)->mrs[0]->rkey } };

    pthread_mutex_lock(&md->loop_lock);
    ucs_status_t status = md->loop.qp ? UCS_OK : open_loop(md);
    if (status == UCS_OK)
        status = swap_on_loop(md, &request);
    if (status != UCS_OK)
        verbs_channel_close(&md->loop);
    *word_was = md->rails->words.old;
    pthread_mutex_unlock(&md->loop_lock);
    return status;
}
