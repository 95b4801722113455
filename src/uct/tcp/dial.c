/* The connector's side of the handshake (see wire.h). The peer's routes are tried in order, each
 * as soon as the last has failed or has had a head start, and the first to be answered wins. */
#include "uct/tcp/tcp.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define HEAD_START (50 * UCS_MSEC)
#define JOIN_PATIENCE (100 * UCS_MSEC)
#define REDIALS 2

typedef struct tcp_dial tcp_dial_t;

typedef struct attempt {
    ucs_watch_t watch;
    ucs_probe_t probe;
    tcp_dial_t *dial;
    size_t sent, received;
    uint64_t answer;
    int error;
    unsigned redials;
} attempt_t;

struct tcp_dial {
    tcp_ep_t *ep;
    ucs_list_t link;
    tcp_secrets_t secrets;
    uint64_t due;        /* of the next attempt, of probing, or of giving up on a join */
    attempt_t *answered; /* set aside, while the peer's own connection is expected */
    unsigned count, started, failed;
    bool is_last_wait; /* for the own connection of a peer that has died */
    tcp_route_t routes[TCP_ROUTES];
    attempt_t attempts[TCP_ROUTES];
};

static void attempt_ready(ucs_watch_t *watch, uint32_t events);

static void attempt_close(attempt_t *attempt)
{
    ucs_probe_stop(&attempt->probe);
    ucs_watch_close(&attempt->watch);
}

static bool attempt_open(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;
    ucs_sockaddr_t to = tcp_route_sockaddr(&dial->routes[attempt - dial->attempts]);
    attempt->watch = (ucs_watch_t){ .fd = ucs_socket_connect(&to, NULL), .ready = attempt_ready };
    attempt->sent = attempt->received = 0;
    if (attempt->watch.fd >= 0 && ucs_watch_start(&attempt->watch, EPOLLOUT) == UCS_OK) {
        ucs_socket_keep_alive(attempt->watch.fd, tcp_timeout(dial->ep->iface));
        ucs_socket_limit_wait(attempt->watch.fd, tcp_timeout(dial->ep->iface));
        return true;
    }
    attempt->error = errno;
    attempt_close(attempt);
    return false;
}

static void dial_wait(tcp_dial_t *dial, uint64_t time)
{
    dial->due = ucs_now() + time;
    ucs_alarm_set(&dial->ep->iface->alarm, dial->due);
}

static void dial_fail(tcp_dial_t *dial)
{
    /* A port that is closed only says that the worker is gone, which `ended` reports. */
    ucs_log_level_t level = UCS_LOG_LEVEL_WARN;
    ucs_strbuf_t tried = { 0 };
    for (unsigned i = 0; i < dial->count; i++) {
        int error = dial->attempts[i].error;
        ucs_sockaddr_t to = tcp_route_sockaddr(&dial->routes[i]);
        ucs_strbuf_add(&tried, "%s%s: %s", i ? "; " : "", ucs_sockaddr_text(&to).text,
                       error == EPROTO ? "Another program has that port" : strerror(error));
        if (error == ECONNREFUSED && dial->ep->peer.host == dial->ep->iface->base.identity.host)
            level = UCS_LOG_LEVEL_DEBUG;
    }
    ucs_log_write(
        UCS_LOG_UCX, level,
        "tcp: cannot reach pid %u (%s); if it still runs, check its log and the firewall, or name "
        "the right device in UCX_NET_DEVICES",
        dial->ep->peer.pid, ucs_strbuf_text(&tried));
    ucs_strbuf_free(&tried);
    tcp_ep_settle(dial->ep, -1);
}

/* Starts one more attempt, if a route is left. */
static void dial_advance(tcp_dial_t *dial)
{
    while (dial->started < dial->count && !attempt_open(&dial->attempts[dial->started++]))
        dial->failed++;
    bool may_join = !dial->is_last_wait && tcp_answer_is_pending(dial->ep);
    dial->is_last_wait = dial->ep->has_died;
    if (dial->failed == dial->count && may_join)
        dial_wait(dial, JOIN_PATIENCE); /* the peer's own connection may yet serve */
    else if (dial->failed == dial->count)
        dial_fail(dial);
    else if (dial->started < dial->count)
        dial_wait(dial, HEAD_START);
    else
        dial_wait(dial, ucs_gate_patience(tcp_timeout(dial->ep->iface)));
}

static void attempt_fail(attempt_t *attempt, int error)
{
    tcp_dial_t *dial = attempt->dial;
    attempt->error = error;
    attempt_close(attempt);
    /* A gate takes us for a stranger if this process was held up before its hello. */
    bool dropped = error == ECONNRESET || error == EPIPE;
    if (dropped && attempt->redials++ < REDIALS && attempt_open(attempt))
        return;
    dial->failed++;
    if (!dial->answered)
        dial_advance(dial);
}

static void attempt_exposed(ucs_probe_t *probe)
{
    attempt_fail(ucs_container_of(probe, attempt_t, probe), EPROTO);
}

/* No route has been answered for long. A peer that is only stopped is still waited for. */
static void dial_probe(tcp_dial_t *dial)
{
    dial->due = UINT64_MAX;
    for (unsigned i = 0; i < dial->count; i++) {
        ucs_sockaddr_t to = tcp_route_sockaddr(&dial->routes[i]);
        if (dial->attempts[i].watch.fd >= 0)
            ucs_probe_start(&dial->attempts[i].probe, &to, attempt_exposed);
    }
}

static void attempt_prove(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;
    int fd = attempt->watch.fd;
    size_t sent = 0;
    dial->answered = NULL;
    if (ucs_socket_send(fd, &dial->secrets.proof, sizeof dial->secrets.proof, &sent) != UCS_OK) {
        attempt_fail(attempt, errno);
        return;
    }
    attempt->watch.fd = -1;
    ucs_socket_limit_wait(fd, 0);
    tcp_ep_settle(dial->ep, fd);
}

/* When two connections cross, the worker with the higher id holds its proof back, and the other's
 * then arrives and stops this dial. Should it not, two connections are as correct as one. */
static void attempt_answered(attempt_t *attempt)
{
    tcp_dial_t *dial = attempt->dial;
    tcp_ep_t *ep = dial->ep;
    ucs_probe_stop(&attempt->probe);
    ucs_watch_stop(&attempt->watch);
    if (dial->answered) {
        attempt_fail(attempt, EALREADY);
    } else if (ep->iface->base.identity.worker > ep->peer.worker && tcp_answer_is_pending(ep)) {
        dial->answered = attempt;
        dial_wait(dial, JOIN_PATIENCE);
    } else {
        attempt_prove(attempt);
    }
}

static void attempt_ready(ucs_watch_t *watch, uint32_t events)
{
    attempt_t *attempt = ucs_container_of(watch, attempt_t, watch);
    tcp_dial_t *dial = attempt->dial;
    tcp_hello_t hello = { TCP_MAGIC, dial->secrets.knock, dial->ep->pair,
                          dial->ep->iface->base.identity, tcp_md(dial->ep->iface)->pids };
    ucs_status_t status = ucs_socket_send(watch->fd, &hello, sizeof hello, &attempt->sent);
    if (status == UCS_OK && (events & EPOLLOUT))
        status = ucs_watch_start(watch, EPOLLIN);
    if (status == UCS_OK)
        status = ucs_socket_receive(watch->fd, &attempt->answer, sizeof attempt->answer,
                                    &attempt->received);
    if (status == UCS_OK && attempt->answer == dial->secrets.answer)
        attempt_answered(attempt);
    else if (status != UCS_INPROGRESS)
        attempt_fail(attempt, status == UCS_OK ? EPROTO : errno);
}

ucs_status_t tcp_dial_start(tcp_ep_t *ep, const tcp_address_t *address)
{
    tcp_iface_t *iface = ep->iface;
    const tcp_routes_t *own = &tcp_md(iface)->own;
    tcp_dial_t model = { .ep = ep, .secrets = address->secrets };
    model.count = tcp_routes_order(own, address->routes, address->count,
                                   ep->peer.host == iface->base.identity.host, model.routes);
    if (!model.count)
        return ucs_fail(UCS_ERR_UNREACHABLE,
                        "tcp: pid %u is on another host, and one of the two has only loopback; "
                        "check UCX_NET_DEVICES on both",
                        ep->peer.pid);
    tcp_dial_t *dial = malloc(sizeof *dial);
    if (!dial)
        return ucs_fail(UCS_ERR_NO_MEMORY, "tcp: no memory for a connection");
    *dial = model;
    for (unsigned i = 0; i < dial->count; i++)
        dial->attempts[i] = (attempt_t){ .watch.fd = -1, .dial = dial };
    ucs_list_append(&iface->dials, &dial->link);
    ep->dial = dial;
    dial_advance(dial);
    return UCS_OK;
}

void tcp_dial_stop(tcp_ep_t *ep)
{
    tcp_dial_t *dial = ep->dial;
    if (!dial)
        return;
    for (unsigned i = 0; i < dial->started; i++)
        attempt_close(&dial->attempts[i]);
    ucs_list_remove(&dial->link);
    free(dial);
    ep->dial = NULL;
}

void tcp_dial_give_up(tcp_ep_t *ep)
{
    tcp_dial_t *dial = ep->dial;
    for (unsigned i = 0; i < dial->count; i++) {
        attempt_close(&dial->attempts[i]);
        dial->attempts[i].error = ECONNREFUSED;
    }
    dial->answered = NULL;
    dial->started = dial->failed = dial->count;
    dial_advance(dial);
}

tcp_ep_t *tcp_dial_find(tcp_iface_t *iface, const uct_identity_t *peer, uint64_t pair)
{
    ucs_list_for_each (link, &iface->dials) {
        tcp_ep_t *ep = ucs_container_of(link, tcp_dial_t, link)->ep;
        if (tcp_ep_joins(ep, peer, pair))
            return ep;
    }
    return NULL;
}

void tcp_dial_ring(tcp_iface_t *iface, uint64_t now)
{
    ucs_list_for_each_safe (link, &iface->dials) {
        tcp_dial_t *dial = ucs_container_of(link, tcp_dial_t, link);
        if (dial->due > now)
            ucs_alarm_set(&iface->alarm, dial->due);
        else if (dial->answered)
            attempt_prove(dial->answered);
        else if (dial->started < dial->count || dial->failed == dial->count)
            dial_advance(dial);
        else
            dial_probe(dial);
    }
}
