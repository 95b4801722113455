/* Merging for a sender that waits for each send, as a loop of MPI_Bcast does. Its messages cannot
 * be held here, but the kernel can hold them: by Nagle's algorithm, short writes share a packet
 * until the one before is acknowledged, and each costs a fraction of a packet.
 *
 * That lasts only for a run: writes that follow each other with no pause, no wait, and few reads.
 * Meanwhile each frame asks the receiver for an acknowledgement, which Linux might put off for
 * 40 ms. So a receiver that polls for a message also releases it, whatever its sender is doing. */
#include "uct/tcp/tcp.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>

#define LONG_RUN 16             /* of an endpoint's writes; in its next run it joins at once */
#define MOST_LEAD 16            /* of the interface's writes over its reads */
#define READ_WEIGHT 2           /* in writes */
#define RUN_GAP (40 * UCS_USEC) /* from the end of one write to the end of the next */

void tcp_nagle_open(tcp_ep_t *ep)
{
    int segment = 0;

    getsockopt(ep->fd, IPPROTO_TCP, TCP_MAXSEG, &segment, &(socklen_t){ sizeof segment });
    ep->nagle.most = segment / 2;
}

/* Nothing may be held behind a packet that did not ask. So an endpoint first asks, and then waits
 * until the kernel has sent such a frame. */
static void join(tcp_ep_t *ep)
{
    tcp_run_t *run = &ep->iface->run;

    if (!ep->nagle.asks && run->count < ucs_static_array_size(run->askers)) {
        tcp_linger_watch_exit();
        ep->nagle.asks = true;
        run->askers[run->count++] = ep;
    } else if (ep->nagle.asks && !tcp_queued(ep->fd, SIOCOUTQNSD)) {
        ucs_socket_tune(ep->fd, IPPROTO_TCP, TCP_NODELAY, 0);
        ep->nagle.is_on = true;
    }
}

/* Setting the option also has the kernel send what it holds. */
void tcp_nagle_end_run(tcp_iface_t *iface)
{
    tcp_run_t *run = &iface->run;

    while (run->count) {
        tcp_ep_t *ep = run->askers[--run->count];
        if (ep->nagle.is_on)
            ucs_socket_tune(ep->fd, IPPROTO_TCP, TCP_NODELAY, 1);
        ep->nagle.is_on = ep->nagle.asks = false;
    }
    run->number++;
    run->lead = 0;
}

void tcp_nagle_note_write(tcp_ep_t *ep, size_t length)
{
    tcp_run_t *run = &ep->iface->run;
    tcp_nagle_t *nagle = &ep->nagle;
    /* The first write is not timed: in an exchange, the peer's message is waiting by now. */
    const uint64_t now = run->lead ? ucs_now() : 0;

    if ((run->last_write && now > run->last_write + RUN_GAP) || length > nagle->most || ep->blocked)
        tcp_nagle_end_run(ep->iface);
    run->last_write = now;
    run->lead = ucs_min(run->lead + 1, MOST_LEAD);
    if (nagle->run != run->number) {
        nagle->run = run->number;
        nagle->was_long = nagle->writes == LONG_RUN;
        nagle->writes = 0;
    }
    nagle->writes = ucs_min(nagle->writes + 1, LONG_RUN);
    if (!nagle->is_on && !ep->blocked && (nagle->was_long || nagle->writes == LONG_RUN))
        join(ep);
}

/* Messages that are only passed on to other peers count as one, since their sender awaits nothing.
 */
void tcp_nagle_note_read(tcp_ep_t *ep, unsigned messages)
{
    tcp_run_t *run = &ep->iface->run;
    const unsigned weight = READ_WEIGHT * (ep->nagle.run == run->number ? messages : 1);

    if (run->lead > weight)
        run->lead -= weight;
    else
        tcp_nagle_end_run(ep->iface);
    if (!ep->nagle.is_asked)
        return;
    /* Entering the mode also sends an acknowledgement that was put off. */
    ucs_socket_tune(ep->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    /* Else the next packets are acknowledged so soon that nothing gathers behind them. */
    ucs_socket_tune(ep->fd, IPPROTO_TCP, TCP_QUICKACK, 0);
}
