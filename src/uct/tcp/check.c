/* Ends the connections whose own end would not come: over a network that is cut, or from a dead
 * process whose child still holds the socket.
 *
 * The kernel's keep-alive covers only idle connections. Its limit for the others, TCP_USER_TIMEOUT,
 * would also end one whose peer is alive but does not read. */
#include "uct/tcp/tcp.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#define CHECKS_PER_TIMEOUT 8
#define SHORTEST_PERIOD (250 * UCS_MSEC)

int tcp_queued(int fd, unsigned long queue)
{
    int bytes = 0;
    ioctl(fd, queue, &bytes);
    return bytes;
}

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = { 0 };
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
    return info;
}

bool tcp_is_unanswered(int fd, uint64_t time)
{
    const struct tcp_info info = info_of(fd);
    bool resent = info.tcpi_retransmits && info.tcpi_last_data_sent < info.tcpi_last_ack_recv;
    return (resent || info.tcpi_probes > 1) && info.tcpi_last_ack_recv * UCS_MSEC >= time;
}

/* A dead peer's kernel still delivers what it was given, as fast as that is read. */
static bool has_run_dry(int fd)
{
    return !tcp_queued(fd, SIOCINQ) &&
           info_of(fd).tcpi_last_data_recv * UCS_MSEC >= SHORTEST_PERIOD;
}

static uint64_t check_period(const tcp_iface_t *iface)
{
    return ucs_max(tcp_timeout(iface) / CHECKS_PER_TIMEOUT, SHORTEST_PERIOD);
}

static void check_within(tcp_iface_t *iface, uint64_t time)
{
    uint64_t due = ucs_now() + time;
    if (!iface->next_check || due < iface->next_check)
        iface->next_check = due;
    ucs_alarm_set(&iface->alarm, iface->next_check);
}

void tcp_check_start(tcp_iface_t *iface)
{
    check_within(iface, check_period(iface));
}

/* It takes two checks in a row, since an answer may be on its way during one. */
static void check(tcp_ep_t *ep)
{
    uint64_t patience = (CHECKS_PER_TIMEOUT - 2) * check_period(ep->iface);
    bool silent = ep->has_died ? has_run_dry(ep->fd) : tcp_is_unanswered(ep->fd, patience);
    if (silent && ep->suspect) {
        ep->cut = !ep->has_died;
        shutdown(ep->fd, SHUT_RDWR); /* the worker then reads the end of the stream */
    } else if (ep->has_died) {
        check_within(ep->iface, SHORTEST_PERIOD);
    }
    ep->suspect = silent;
}

void tcp_check_ring(tcp_iface_t *iface, uint64_t now)
{
    if (iface->next_check <= now) {
        iface->next_check = 0;
        ucs_list_for_each (link, &iface->connected)
            check(ucs_container_of(link, tcp_ep_t, connected_link));
    }
    if (!ucs_list_is_empty(&iface->connected))
        tcp_check_start(iface);
}

static void peer_died(ucs_vigil_t *vigil)
{
    tcp_ep_t *ep = ucs_container_of(vigil, tcp_ep_t, vigil);
    ep->has_died = true;
    if (ep->dial)
        tcp_dial_give_up(ep);
    check_within(ep->iface, SHORTEST_PERIOD);
}

void tcp_check_process(tcp_ep_t *ep, uint64_t pids)
{
    if (pids && pids == tcp_md(ep->iface)->pids && ep->peer.host == ep->iface->base.identity.host)
        ep->pid = (pid_t)ep->peer.pid;
    ucs_vigil_start(&ep->vigil, ep->pid, peer_died);
}
