/* The life of an endpoint. */
#include "uct/tcp/tcp.h"

#include "ucs/system.h"

#include <netinet/tcp.h>
#include <stdlib.h>

tcp_ep_t *tcp_ep_new(tcp_iface_t *iface, const uct_identity_t *peer, uint64_t pair)
{
    tcp_ep_t *ep = malloc(sizeof *ep);
    if (!ep) {
        ucs_log_error("tcp: no memory for an endpoint");
        return NULL;
    }
    *ep = (tcp_ep_t){ .base.transport = &uct_tcp,
                      .iface = iface,
                      .fd = -1,
                      .settling = true,
                      .burst_poll = UINT32_MAX,
                      .peer = *peer,
                      .pair = pair };
    ucs_list_init(&ep->waiters);
    ucs_list_init(&ep->link);
    ucs_list_init(&ep->connected_link);
    return ep;
}

bool tcp_ep_joins(const tcp_ep_t *ep, const uct_identity_t *peer, uint64_t pair)
{
    return ep->peer.worker == peer->worker && ep->pair == pair &&
           peer->worker != ep->iface->base.identity.worker;
}

void tcp_ep_settle(tcp_ep_t *ep, int fd)
{
    tcp_iface_t *iface = ep->iface;
    tcp_dial_stop(ep);
    ep->fd = fd;
    if (fd >= 0) {
        /* Within a machine nothing is congested, and pacing only delays and reorders packets. */
        if (ucs_hosts_share_kernel(ep->peer.host, iface->base.identity.host))
            setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
        tcp_nagle_open(ep);
        ucs_list_append(&iface->connected, &ep->connected_link);
        tcp_check_start(iface);
        tcp_write(ep);
    }
    ucs_inbox_post(&iface->inbox, &ep->link);
}

static ucs_status_t read_address(const void *bytes, size_t length, tcp_address_t *address)
{
    *address = (tcp_address_t){ 0 };
    ucs_copy(address, bytes, ucs_min(length, sizeof *address));
    if (length > offsetof(tcp_address_t, version) && address->version != TCP_VERSION)
        return ucs_fail(UCS_ERR_UNREACHABLE,
                        "tcp: the peer speaks version %u of the protocol and this process version "
                        "%u; run the same release of Weft everywhere",
                        address->version, TCP_VERSION);
    if (address->count > TCP_ROUTES || length != tcp_address_length(address->count))
        return ucs_fail(UCS_ERR_INVALID_ADDR, "tcp: the peer's address is damaged");
    return UCS_OK;
}

/* The peer's connection with this pair, if it is made and nobody has heard of it yet. */
static tcp_ep_t *claim(tcp_iface_t *iface, const uct_identity_t *peer, uint64_t pair)
{
    ucs_list_for_each (link, &iface->inbox.news) {
        tcp_ep_t *ep = ucs_container_of(link, tcp_ep_t, link);
        if (ep->incoming && tcp_ep_joins(ep, peer, pair)) {
            ep->incoming = false;
            return ep;
        }
    }
    return NULL;
}

ucs_status_t tcp_connect(uct_iface_t *iface, const uct_identity_t *peer, const void *address,
                         size_t address_length, uint64_t pair, uct_ep_t **result)
{
    tcp_address_t to;
    ucs_status_t status = read_address(address, address_length, &to);
    if (status != UCS_OK)
        return status;

    ucs_helper_lock();
    tcp_ep_t *ep = claim(tcp_iface(iface), peer, pair);
    if (!ep) {
        ep = tcp_ep_new(tcp_iface(iface), peer, pair);
        status = ep ? tcp_dial_start(ep, &to) : UCS_ERR_NO_MEMORY;
        if (status == UCS_OK)
            tcp_check_process(ep, to.pids);
    }
    ucs_helper_unlock();
    if (status == UCS_OK)
        *result = &ep->base;
    else
        free(ep);
    return status;
}

static void stop_traffic(tcp_ep_t *ep)
{
    ep->ended = true;
    tcp_cool(ep);
    tcp_nagle_end_run(ep->iface);
    tcp_send_drop(ep);
}

void tcp_ep_end(tcp_ep_t *ep, ucs_status_t why)
{
    stop_traffic(ep);
    ucs_helper_lock();
    ucs_list_detach(&ep->connected_link);
    if (ep->cut)
        why = UCS_ERR_ENDPOINT_TIMEOUT;
    ucs_helper_unlock();
    ep->iface->base.upcalls->ended(ep->base.owner, &ep->base, why);
}

void tcp_disconnect(uct_ep_t *base)
{
    tcp_ep_t *ep = tcp_ep(base);
    ucs_helper_lock();
    tcp_dial_stop(ep);
    ucs_vigil_stop(&ep->vigil);
    ucs_list_remove(&ep->connected_link);
    /* Held messages are not promised, but a last word deserves one try. A put's buffer is no
     * longer ours to read. */
    ep->bulk_out.iov_len = 0;
    if (ep->fd >= 0)
        tcp_write(ep);
    stop_traffic(ep);
    if (ep->fd >= 0)
        tcp_linger(ep);
    ucs_helper_unlock();
    tcp_buffer_release(&ep->in);
    if (ep->landing)
        ucs_pool_put(ep->landing);
    free(ep);
}
