/* How an endpoint ends without losing what it handed over. Once closed, it keeps its first channel
 * until the peer's device has acknowledged every send. Only then does its tcp connection end, so
 * the peer finds all those messages in its completion queue when it hears of that. */
#include "uct/verbs/verbs.h"

#include "ucs/gate.h"

#include <stdlib.h>
#include <unistd.h>

#define FIRST_PAUSE (50 * UCS_USEC)
#define LONGEST_PAUSE (50 * UCS_MSEC)
#define CLOSE_PATIENCE (500 * UCS_MSEC)
#define CHECK_PERIOD (500 * UCS_MSEC)

static void free_left(verbs_iface_t *iface);

static void forget(ucs_list_t *ops)
{
    ucs_list_for_each_safe (link, ops)
        ucs_pool_put(ucs_container_of(link, verbs_op_t, link));
    ucs_list_init(ops);
}

void verbs_stop(verbs_ep_t *ep)
{
    ucs_helper_lock();
    verbs_take_over(ep);
    ep->has_dropped |= ep->held || !ucs_list_is_empty(&ep->ops);
    for (unsigned i = 1; i < VERBS_CHANNELS; i++) {
        verbs_channel_close(&ep->channels[i]);
        verbs_pieces_release(ep, &ep->channels[i], UINT64_MAX, false);
    }
    if (ep->held)
        ucs_list_append(&ep->iface->free_buffers, &ep->held->piece.link);
    ep->held = NULL;
    ucs_helper_unlock();
    forget(&ep->ops);
    forget(&ep->flushes);
    ucs_list_detach(&ep->busy_link);
    ep->unposted = NULL;
    ep->quick = 0;
    ep->has_ended = true;
}

/* Destroying the queue pair may drop its completions, and their receive buffers with them. So it is
 * only halted here. The worker frees it once the device has given those, and it has read them. Not
 * every device says when it has. */
static void halt(verbs_ep_t *ep, uint64_t now)
{
    verbs->modify_qp(ep->channels->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
                     IBV_QP_STATE);
    uct_tcp.disconnect(ep->control);
    ep->control = NULL;
    if (!ep->flushed_by)
        ep->flushed_by = now + LONGEST_PAUSE;
}

void verbs_flushed(verbs_ep_t *ep)
{
    ep->flushed_by = ucs_now();
}

static bool is_through(verbs_ep_t *ep)
{
    verbs_channel_t *channel = ep->channels;

    return ep->failure != UCS_OK || verbs_is_broken(verbs_md_of(ep->iface->base.md)) ||
           verbs_channel_poll(channel, &ep->acked) != IBV_WC_SUCCESS ||
           ucs_max(channel->acked, ep->acked) == channel->posted;
}

/* Takes a closed endpoint as far as it can go now. */
static void linger(verbs_ep_t *ep, uint64_t now)
{
    if (ep->control && is_through(ep))
        halt(ep, now);
    if (!ep->control && (now >= ep->flushed_by || ep->iface->is_closing)) {
        ucs_list_detach(&ep->watch_link);
        verbs_tell(ep);
    }
}

/* Returns whether any is left. */
static bool linger_all(verbs_iface_t *iface, uint64_t now)
{
    if (iface->is_closing) /* a peer may be lingering too, and wait for room here */
        verbs_discard(iface);
    ucs_list_for_each_safe (link, &iface->lingerers)
        linger(ucs_container_of(link, verbs_ep_t, watch_link), now);
    return !ucs_list_is_empty(&iface->lingerers);
}

void verbs_watch(verbs_ep_t *ep)
{
    ucs_list_append(&ep->iface->connected, &ep->watch_link);
    ucs_alarm_set(&ep->iface->alarm, ucs_now() + CHECK_PERIOD);
}

/* The worker looks only for completions that it asked for, but any send that fails gives one. */
void verbs_check(verbs_ep_t *ep)
{
    ucs_helper_lock();
    uint64_t before = ep->acked;
    enum ibv_wc_status status = verbs_is_broken(verbs_md_of(ep->iface->base.md))
                                    ? IBV_WC_FATAL_ERR
                                    : verbs_channel_poll(ep->channels, &ep->acked);

    if (status != IBV_WC_SUCCESS)
        verbs_complain_of_work(ep, 0, status);
    else if (ep->acked != before)
        verbs_tell(ep);
    ucs_helper_unlock();
}

void verbs_ring(ucs_alarm_t *alarm, uint64_t now)
{
    verbs_iface_t *iface = ucs_container_of(alarm, verbs_iface_t, alarm);

    if (now >= iface->next_check) {
        iface->next_check = now + CHECK_PERIOD;
        ucs_list_for_each (link, &iface->connected)
            verbs_check(ucs_container_of(link, verbs_ep_t, watch_link));
    }
    if (!ucs_list_is_empty(&iface->connected))
        ucs_alarm_set(alarm, iface->next_check);
    iface->linger_pause = ucs_min(2 * iface->linger_pause, LONGEST_PAUSE);
    if (linger_all(iface, now))
        ucs_alarm_set(alarm, now + iface->linger_pause);
    else if (!ucs_list_is_empty(&iface->left_link))
        free_left(iface);
}

void verbs_disconnect(uct_ep_t *base)
{
    verbs_ep_t *ep = verbs_ep_of(base);
    verbs_iface_t *iface = ep->iface;

    if (verbs_is_inherited(iface->base.md))
        return;
    ucs_helper_lock();
    ep->is_closed = true;
    ep->is_incoming = false;
    ucs_list_detach(&ep->news_link);
    if (ep->failure == UCS_OK)
        verbs_send_last(ep);
    verbs_stop(ep);
    ucs_list_detach(&ep->ending_link);
    ucs_list_move(&iface->lingerers, &ep->watch_link);
    linger(ep, ucs_now());
    iface->linger_pause = FIRST_PAUSE;
    ucs_alarm_set(&iface->alarm, ucs_now() + FIRST_PAUSE);
    ucs_helper_unlock();
}

void verbs_ep_free(verbs_ep_t *ep)
{
    ucs_helper_lock(); /* no event of the queue pair is being handled */
    verbs_channel_close(ep->channels);
    ucs_list_remove(&ep->news_link);
    ucs_helper_unlock();
    ucs_list_remove(&ep->ending_link);
    verbs_pieces_release(ep, ep->channels, UINT64_MAX, false);
    if (ep->by_qp.key)
        ucs_hash_remove(&ep->iface->eps, &ep->by_qp);
    free(ep);
}

/* --- The interface. Retries end by themselves, but a peer that is stopped may have no room for as
 * long as it likes. As with tcp, that delays only the exit, and not the caller. --- */

static ucs_list_t left = { &left, &left }; /* under the helper's lock */

static void free_all(verbs_iface_t *iface)
{
    ucs_list_for_each_safe (link, &iface->inbox.news)
        verbs_ep_free(ucs_container_of(link, verbs_ep_t, news_link));
    ucs_list_for_each_safe (link, &iface->ending)
        verbs_ep_free(ucs_container_of(link, verbs_ep_t, ending_link));
    verbs_iface_free(iface);
}

static void free_left(verbs_iface_t *iface)
{
    uct_md_t *md = iface->base.md;

    ucs_list_remove(&iface->left_link);
    free_all(iface);
    verbs_md_close(md);
}

/* The pid of another process that a left interface waits for, or 0. */
static uint32_t awaited(uint64_t *timeout)
{
    uint32_t pid = 0;

    ucs_helper_lock();
    ucs_list_for_each (each, &left) {
        const verbs_iface_t *iface = ucs_container_of(each, verbs_iface_t, left_link);
        const uct_identity_t *own = &iface->base.identity;
        ucs_list_for_each (link, &iface->lingerers) {
            const uct_identity_t *peer = &ucs_container_of(link, verbs_ep_t, watch_link)->peer;
            if (!verbs_is_inherited(iface->base.md) &&
                (peer->pid != own->pid || peer->host != own->host))
                pid = peer->pid;
        }
        *timeout = verbs_md_of(iface->base.md)->tcp_settings.tcp_timeout;
    }
    ucs_helper_unlock();
    return pid;
}

static void hold_exit(int status, void *unused)
{
    uint64_t timeout = 0, reminder = 0;

    (void)unused;
    for (uint32_t pid; status == EXIT_SUCCESS && (pid = awaited(&timeout));
         usleep(LONGEST_PAUSE / UCS_USEC)) {
        if (ucs_now() < reminder)
            continue;
        reminder = ucs_now() + ucs_max(ucs_gate_patience(timeout), CLOSE_PATIENCE);
        ucs_log_warn("verbs: this process exits once pid %u has taken what was sent to it", pid);
    }
}

void verbs_iface_close(uct_iface_t *base)
{
    verbs_iface_t *iface = verbs_iface_of(base);
    const uint64_t deadline = ucs_now() + CLOSE_PATIENCE;

    if (verbs_is_inherited(base->md))
        return;
    ucs_helper_lock();
    iface->is_closing = true;
    ucs_list_for_each_safe (link, &iface->inbox.news) {
        verbs_ep_t *ep = ucs_container_of(link, verbs_ep_t, news_link);
        if (!ep->is_closed)
            verbs_disconnect(&ep->base);
    }
    while (linger_all(iface, ucs_now()) && ucs_now() < deadline) {
        ucs_helper_unlock();
        usleep(FIRST_PAUSE / UCS_USEC);
        ucs_helper_lock();
    }
    if (ucs_list_is_empty(&iface->lingerers)) {
        free_all(iface);
    } else {
        __atomic_add_fetch(&verbs_md_of(base->md)->users, 1, __ATOMIC_RELAXED);
        if (ucs_list_is_empty(&left))
            on_exit(hold_exit, NULL);
        ucs_list_append(&left, &iface->left_link);
    }
    ucs_helper_unlock();
}
