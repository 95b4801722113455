/* Which sockets a poll looks at. The busier an interface is, the closer it looks:
 *   no connection, or none that was used of late   no system call; the helper rings if need be
 *   some traffic                                   epoll
 *   a few connections that keep having data        those are read without asking */
#include "uct/tcp/tcp.h"

#include <errno.h>
#include <sys/epoll.h>

#define EVENTS_MAX 32
#define HOT_STREAK 8    /* an endpoint gets hot by so many turns in quick succession */
#define HOT_TURNS 16    /* and cools once the others have had so many */
#define WAIT_POLLS 4    /* empty ones, which show that the caller waits */
#define EAGER_POLLS 64  /* so soon after data, most polls look only at the hot endpoints */
#define IDLE_POLLS 4096 /* between two looks at the clock; also cools the hot endpoints */
#define DOZE_AFTER (100 * UCS_MSEC)

/* Each packet costs its sender more if the socket is in an epoll set, so a hot one leaves it.
 * Not so in a worker that sleeps: one thread may wait on the set while another polls or sends. */
static uint32_t interest_of(const tcp_ep_t *ep)
{
    if (ep->ended)
        return 0;
    bool sleeps = ep->iface->base.identity.sleeps;
    bool writes = ep->blocked || (sleeps && !ucs_list_is_empty(&ep->link));
    return (!ep->is_hot || sleeps ? EPOLLIN : 0) | (writes ? EPOLLOUT : 0);
}

/* An endpoint that cannot be watched has to end, and only a poll may tell its owner. */
static UCS_COLD void watch_failed(tcp_ep_t *ep)
{
    if (!ep->unwatched)
        ucs_log_error("tcp: cannot watch the connection to pid %u: %m", ep->peer.pid);
    ep->unwatched = true;
    ucs_list_move(&ep->iface->due, &ep->link);
}

void tcp_watch(tcp_ep_t *ep)
{
    tcp_iface_t *iface = ep->iface;
    struct epoll_event event = { interest_of(ep), { .ptr = ep } };
    if (event.events == ep->interest)
        return;
    int change = !event.events ? EPOLL_CTL_DEL : ep->interest ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(iface->base.event_fd, change, ep->fd, &event) && event.events) {
        watch_failed(ep);
        return;
    }
    iface->watched += !ep->interest - !event.events;
    ep->interest = event.events;
}

void tcp_cool(tcp_ep_t *ep)
{
    tcp_iface_t *iface = ep->iface;
    for (unsigned i = 0; i < iface->hots; i++)
        if (iface->hot[i] == ep)
            iface->hot[i] = iface->hot[--iface->hots];
    ep->is_hot = false;
    ep->streak = 0;
    tcp_watch(ep);
}

static void cool_all(tcp_iface_t *iface)
{
    while (iface->hots)
        tcp_cool(iface->hot[0]);
}

static void doze_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    ucs_watch_stop(watch);
    ucs_inbox_post(&ucs_container_of(watch, tcp_iface_t, doze)->inbox, NULL);
}

void tcp_stop_dozing(tcp_iface_t *iface)
{
    if (iface->dozing)
        ucs_watch_stop(&iface->doze);
    iface->dozing = false;
    iface->idle_polls = 0;
}

static UCS_COLD void idle(tcp_iface_t *iface)
{
    cool_all(iface);
    uint64_t now = ucs_now();
    if (iface->idle_polls == IDLE_POLLS) {
        iface->idle_since = now;
    } else if (now - iface->idle_since > DOZE_AFTER) {
        iface->doze = (ucs_watch_t){ .fd = iface->base.event_fd, .ready = doze_ready };
        iface->dozing = ucs_watch_start(&iface->doze, EPOLLIN) == UCS_OK;
    }
}

/* From here on the endpoint is the worker's alone. */
static void take_over(tcp_ep_t *ep)
{
    const uct_iface_t *iface = &ep->iface->base;
    ep->settling = false;
    if (ep->fd < 0)
        tcp_ep_end(ep, UCS_ERR_UNREACHABLE);
    else if (ep->incoming &&
             iface->upcalls->accepted(iface->owner, &ep->base, &ep->peer, ep->pair) != UCS_OK)
        tcp_disconnect(&ep->base);
    else
        ucs_list_move(&ep->iface->due, &ep->link);
}

static tcp_ep_t *next_news(tcp_iface_t *iface)
{
    ucs_helper_lock();
    ucs_list_t *link = ucs_inbox_take(&iface->inbox);
    ucs_helper_unlock();
    return link ? ucs_container_of(link, tcp_ep_t, link) : NULL;
}

static UCS_COLD unsigned read_news(tcp_iface_t *iface)
{
    unsigned events = 0;
    for (tcp_ep_t *ep; (ep = next_news(iface)); events++)
        take_over(ep);
    tcp_stop_dozing(iface);
    return events;
}

/* Endpoints that become due meanwhile wait for the next turn, so that this one ends. */
static unsigned send_due(tcp_iface_t *iface)
{
    unsigned events = 0;
    for (const ucs_list_t *last = iface->due.prev, *link = NULL; link != last;) {
        link = iface->due.next;
        tcp_ep_t *ep = ucs_container_of(link, tcp_ep_t, link);
        if (ucs_unlikely(ep->unwatched)) {
            tcp_ep_end(ep, UCS_ERR_IO_ERROR);
            events++;
        } else {
            events += tcp_send_progress(ep);
        }
    }
    return events;
}

static unsigned receive(tcp_ep_t *ep)
{
    tcp_iface_t *iface = ep->iface;
    unsigned events = tcp_receive(ep);
    if (!events || ep->ended)
        return events;
    tcp_nagle_note_read(ep, events);
    ep->streak = ++iface->turn - ep->turn <= TCP_HOT + 1 ? ep->streak + 1 : 0;
    ep->turn = iface->turn;
    if (ep->streak >= HOT_STREAK && !ep->is_hot && iface->hots < TCP_HOT) {
        iface->hot[iface->hots++] = ep;
        ep->is_hot = true;
        tcp_watch(ep);
    }
    return events;
}

static unsigned ask_epoll(tcp_iface_t *iface)
{
    struct epoll_event ready[EVENTS_MAX];
    unsigned events = 0;
    int count = epoll_wait(iface->base.event_fd, ready, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        tcp_ep_t *ep = ready[i].data.ptr;
        if (!ep) /* the bell */
            continue;
        if (ready[i].events & EPOLLOUT)
            events += tcp_send_progress(ep);
        if (ready[i].events & ~EPOLLOUT)
            events += receive(ep);
    }
    return events;
}

static unsigned poll_sockets(tcp_iface_t *iface)
{
    unsigned events = 0, covered = 0;
    /* Backwards, since the last takes the place of one that cools. A handler may cool them all. */
    for (unsigned i = iface->hots; i-- && i < iface->hots;) {
        tcp_ep_t *ep = iface->hot[i];
        if (iface->turn - ep->turn > HOT_TURNS) {
            tcp_cool(ep);
        } else {
            events += receive(ep);
            covered += ep->interest == EPOLLIN;
        }
    }
    /* A set that holds only what was just read has nothing to add. */
    if (iface->watched > covered &&
        (!iface->hots || iface->idle_polls >= EAGER_POLLS || iface->polls % 4 == 0))
        events += ask_epoll(iface);
    if (events)
        iface->idle_polls = 0;
    else if (++iface->idle_polls % IDLE_POLLS == 0)
        idle(iface);
    else if (iface->idle_polls == WAIT_POLLS)
        tcp_nagle_end_run(iface);
    return events;
}

unsigned tcp_poll(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface(base);
    unsigned events = 0;
    iface->polls++;
    if (ucs_unlikely(ucs_inbox_is_rung(&iface->inbox)))
        events += read_news(iface);
    if (!ucs_list_is_empty(&iface->due))
        events += send_due(iface);
    if (iface->hots || (iface->watched && !iface->dozing))
        events += poll_sockets(iface);
    if (!ucs_list_is_empty(&iface->due)) /* what the handlers sent */
        events += send_due(iface);
    return events;
}

/* The set is level-triggered and holds the bell, so nothing that happens later is missed. */
ucs_status_t tcp_arm(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface(base);
    tcp_stop_dozing(iface);
    cool_all(iface);
    tcp_nagle_end_run(iface);
    struct epoll_event event;
    bool busy = !ucs_list_is_empty(&iface->due) || epoll_wait(base->event_fd, &event, 1, 0) > 0;
    return busy ? UCS_ERR_BUSY : UCS_OK;
}
