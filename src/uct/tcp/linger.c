/* How a connection is closed without losing data. A closed socket that has unread data, or gets
 * more, resets its connection and discards what it has yet to deliver. So the helper keeps it open,
 * and reads it dry, until the peer has all. */
#include "uct/tcp/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define FINISH_PATIENCE (UCS_SEC / 2)

typedef struct lingerer {
    ucs_watch_t watch;
    ucs_list_t link;
    uct_identity_t from, to;
    uint64_t timeout;
    ucs_vigil_t vigil;
} lingerer_t;

/* Under the helper's lock. A forked child has its parent's entries too, with that one's pid. */
static ucs_list_t lingerers = { &lingerers, &lingerers }, ifaces = { &ifaces, &ifaces };
static bool is_exit_held;

/* Whether the socket has to stay open. Our end of the stream counts as one byte of its queue. */
static bool drain(int fd)
{
    static char sink[TCP_MESSAGE_MAX]; /* never written, thanks to MSG_TRUNC */
    ssize_t length = recv(fd, sink, sizeof sink, MSG_TRUNC);
    return (length > 0 || (length < 0 && errno == EAGAIN)) && tcp_queued(fd, SIOCOUTQ) > 1;
}

static void lingerer_free(lingerer_t *lingerer)
{
    ucs_watch_close(&lingerer->watch);
    ucs_vigil_stop(&lingerer->vigil);
    ucs_list_remove(&lingerer->link);
    free(lingerer);
}

static void lingerer_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    if (!drain(watch->fd))
        lingerer_free(ucs_container_of(watch, lingerer_t, watch));
}

static void reader_died(ucs_vigil_t *vigil)
{
    lingerer_free(ucs_container_of(vigil, lingerer_t, vigil));
}

void tcp_linger_enrol(tcp_iface_t *iface)
{
    ucs_helper_lock();
    ucs_list_append(&ifaces, &iface->enrolled);
    ucs_helper_unlock();
}

static bool is_of_this_process(const uct_identity_t *peer)
{
    ucs_list_for_each (link, &ifaces)
        if (ucs_container_of(link, tcp_iface_t, enrolled)->base.identity.worker == peer->worker)
            return peer->pid == (uint32_t)getpid();
    return false;
}

/* The bytes that workers of other processes have yet to get from `worker`, or with 0 from any.
 * `one` is set to a copy of one of their lingerers. Sockets that are done are closed. */
static uint64_t count_owed(uint64_t worker, lingerer_t *one)
{
    uint64_t owed = 0;
    uint32_t self = getpid();
    ucs_helper_lock();
    ucs_list_for_each_safe (link, &lingerers) {
        lingerer_t *lingerer = ucs_container_of(link, lingerer_t, link);
        int fd = lingerer->watch.fd;
        if (lingerer->from.pid != self)
            continue;
        if (!drain(fd) || tcp_is_unanswered(fd, lingerer->timeout)) {
            lingerer_free(lingerer);
        } else if ((!worker || lingerer->from.worker == worker) &&
                   !is_of_this_process(&lingerer->to)) {
            owed += tcp_queued(fd, worker ? SIOCOUTQNSD : SIOCOUTQ);
            *one = *lingerer;
        }
    }
    ucs_helper_unlock();
    return owed;
}

/* Returns what is still owed once no peer has taken anything for `patience`. */
static uint64_t await_readers(uint64_t worker, uint64_t patience, lingerer_t *one)
{
    uint64_t owed, since = 0;
    for (uint64_t before = UINT64_MAX; (owed = count_owed(worker, one)); before = owed) {
        if (owed < before)
            since = ucs_now();
        else if (ucs_now() - since > patience)
            break;
        usleep(ucs_now() - since < FINISH_PATIENCE ? 1000 : 20000);
    }
    return owed;
}

/* The kernel would drop what it holds, if it found unread data when it closes a socket. */
static void release_open_endpoints(void)
{
    ucs_helper_lock();
    ucs_list_for_each (enrolled, &ifaces) {
        tcp_iface_t *iface = ucs_container_of(enrolled, tcp_iface_t, enrolled);
        if (iface->base.identity.pid == (uint32_t)getpid())
            ucs_list_for_each (link, &iface->connected)
                ucs_socket_tune(ucs_container_of(link, tcp_ep_t, connected_link)->fd, IPPROTO_TCP,
                                TCP_NODELAY, 1);
    }
    ucs_helper_unlock();
}

/* The helper ends with the process. One that has failed must not wait for peers that may be stuck
 * for the same reason. */
static void hold_exit(int status, void *unused)
{
    lingerer_t one = { 0 };
    (void)unused;
    release_open_endpoints();
    for (uint64_t owed, patience = FINISH_PATIENCE;
         status == EXIT_SUCCESS && (owed = await_readers(0, patience, &one));
         patience = ucs_max(ucs_gate_patience(one.timeout), FINISH_PATIENCE))
        ucs_log_warn("tcp: this process exits once its peers, such as pid %u on %s host, have read "
                     "the last %lu bytes sent to them; they are stopped or make no progress call",
                     one.to.pid, one.to.host == one.from.host ? "this" : "another", owed);
    ucs_helper_lock();
    is_exit_held = false; /* a later exit handler may close more */
    ucs_helper_unlock();
}

static void hold_exit_once(void)
{
    if (!is_exit_held)
        is_exit_held = !on_exit(hold_exit, NULL);
}

void tcp_linger_watch_exit(void)
{
    ucs_helper_lock();
    hold_exit_once();
    ucs_helper_unlock();
}

void tcp_linger(const tcp_ep_t *ep)
{
    int fd = ep->fd;
    shutdown(fd, SHUT_WR);
    lingerer_t *lingerer = drain(fd) ? malloc(sizeof *lingerer) : NULL;
    if (!lingerer) {
        ucs_socket_close(&fd);
        return;
    }
    *lingerer = (lingerer_t){ .watch = { .fd = fd, .ready = lingerer_ready },
                              .from = ep->iface->base.identity,
                              .to = ep->peer,
                              .timeout = tcp_timeout(ep->iface) };
    ucs_list_append(&lingerers, &lingerer->link);
    hold_exit_once();
    if (ucs_watch_start(&lingerer->watch, EPOLLIN) == UCS_OK)
        ucs_vigil_start(&lingerer->vigil, ep->pid, reader_died);
    else
        lingerer_free(lingerer);
}

/* A peer that does not read delays only the exit, not the caller. */
void tcp_linger_finish(tcp_iface_t *iface)
{
    await_readers(iface->base.identity.worker, FINISH_PATIENCE, &(lingerer_t){ 0 });
    ucs_helper_lock();
    ucs_list_remove(&iface->enrolled);
    ucs_helper_unlock();
}
