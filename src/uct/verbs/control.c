/* Making connections (see wire.h). The interface has one of the tcp transport, whose worker is the
 * helper thread: so neither side has to poll, and all here runs under the helper's lock. */
#include "uct/verbs/verbs.h"

#include <stdlib.h>

void verbs_fail(verbs_ep_t *ep, ucs_status_t why)
{
    ucs_helper_lock();
    if (ep->failure == UCS_OK && !ep->is_closed)
        verbs_tell(ep);
    if (ep->failure == UCS_OK)
        ep->failure = why;
    ucs_helper_unlock();
}

ucs_status_t verbs_refuse(const verbs_ep_t *ep, const char *what)
{
    return ucs_fail(UCS_ERR_IO_ERROR, "verbs: pid %u sent a malformed %s; dropping that peer",
                    ep->peer.pid, what);
}

/* These few bytes find no room only if the connection has ended, which is reported anyway. */
static void say(verbs_ep_t *ep, unsigned id, unsigned index)
{
    verbs_hello_t *room = uct_tcp.reserve(ep->control, sizeof *room);

    if (!room) {
        verbs_fail(ep, UCS_ERR_CONNECTION_RESET);
        return;
    }
    *room = verbs_channel_hello(&ep->channels[index], index, verbs_md_of(ep->iface->base.md));
    uct_tcp.commit(ep->control, id, sizeof *room);
}

static ucs_status_t open_channel(verbs_ep_t *ep, unsigned index)
{
    ucs_status_t status = verbs_queues_open(ep->iface);

    if (status != UCS_OK)
        return status;
    return verbs_channel_open(&ep->channels[index], index, verbs_md_of(ep->iface->base.md),
                              ep->iface, ep);
}

void verbs_ask_for_channel(verbs_ep_t *ep, unsigned index)
{
    ucs_helper_lock();
    if (!ep->channels[index].qp && ep->failure == UCS_OK) {
        ucs_status_t status = open_channel(ep, index);
        if (status == UCS_OK)
            say(ep, VERBS_HELLO, index);
        else
            verbs_fail(ep, status);
    }
    ucs_helper_unlock();
}

static ucs_status_t ep_new(verbs_iface_t *iface, const uct_identity_t *peer, uint64_t pair,
                           verbs_ep_t **result)
{
    verbs_ep_t *ep = malloc(sizeof *ep);

    if (!ep)
        return UCS_ERR_NO_MEMORY;
    *ep = (verbs_ep_t){ .base.transport = &uct_verbs, .iface = iface, .peer = *peer, .pair = pair };
    ucs_list_t *const lists[] = { &ep->flushes,     &ep->ops,       &ep->busy_link,
                                  &ep->ending_link, &ep->news_link, &ep->watch_link };
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_list_init(lists[i]);
    for (unsigned i = 0; i < VERBS_CHANNELS; i++)
        ucs_list_init(&ep->channels[i].pieces);
    ucs_status_t status = open_channel(ep, 0);
    if (status == UCS_OK)
        *result = ep;
    else
        free(ep);
    return status;
}

static void greet(verbs_ep_t *ep, uct_ep_t *control)
{
    control->owner = ep;
    ep->control = control;
    verbs_watch(ep);
    say(ep, VERBS_HELLO, 0);
}

/* The peer's connection with this pair, if the worker has not heard of it yet. */
static verbs_ep_t *claim(verbs_iface_t *iface, const uct_identity_t *peer, uint64_t pair)
{
    ucs_list_for_each (link, &iface->inbox.news) {
        verbs_ep_t *ep = ucs_container_of(link, verbs_ep_t, news_link);
        if (ep->is_incoming && ep->peer.worker == peer->worker && ep->pair == pair &&
            peer->worker != iface->base.identity.worker) {
            ep->is_incoming = false;
            return ep;
        }
    }
    return NULL;
}

static ucs_status_t dial(verbs_iface_t *iface, const uct_identity_t *peer, const void *address,
                         size_t address_length, uint64_t pair, verbs_ep_t **ep)
{
    uct_ep_t *control;
    ucs_status_t status = ep_new(iface, peer, pair, ep);

    if (status != UCS_OK)
        return status;
    status = uct_tcp.connect(iface->tcp, peer, address, address_length, pair, &control);
    if (status == UCS_OK)
        greet(*ep, control);
    else
        verbs_ep_free(*ep);
    return status;
}

ucs_status_t verbs_connect(uct_iface_t *base, const uct_identity_t *peer, const void *address,
                           size_t address_length, uint64_t pair, uct_ep_t **result)
{
    const verbs_port_t *port = &verbs_md_of(base->md)->rails->port;
    const size_t head = sizeof port->fabric;
    ucs_status_t status = UCS_OK;

    if (address_length < head)
        return ucs_fail(UCS_ERR_INVALID_ADDR, "verbs: the peer's address is damaged");
    if (memcmp(address, &port->fabric, head) != 0) {
        ucs_log_warn("verbs: the port of pid %u is on another subnet or kind of network than %s; "
                     "see UCX_NET_DEVICES and UCX_IB_GID_INDEX",
                     peer->pid, port->name);
        return UCS_ERR_UNREACHABLE;
    }
    ucs_helper_lock();
    verbs_ep_t *ep = claim(verbs_iface_of(base), peer, pair);
    if (!ep)
        status = dial(verbs_iface_of(base), peer, (const char *)address + head,
                      address_length - head, pair, &ep);
    if (status == UCS_OK) {
        verbs_enrol(ep);
        *result = &ep->base;
    }
    ucs_helper_unlock();
    return status;
}

static ucs_status_t on_accepted(void *owner, uct_ep_t *control, const uct_identity_t *peer,
                                uint64_t pair)
{
    verbs_iface_t *iface = owner;
    verbs_ep_t *ep = NULL;
    ucs_status_t status = iface->is_closing ? UCS_ERR_REJECTED : ep_new(iface, peer, pair, &ep);

    if (status != UCS_OK)
        return status;
    ep->peer.sleeps &= ~VERBS_HELPER_SLEEPS;
    ep->is_incoming = true;
    greet(ep, control);
    verbs_tell(ep);
    return UCS_OK;
}

static void on_ended(void *ep, uct_ep_t *control, ucs_status_t why)
{
    (void)control;
    verbs_fail(ep, why);
}

/* The channel that a message is about. NULL if it is too late for that, or the message is bad. */
static verbs_channel_t *channel_of(verbs_ep_t *ep, const verbs_hello_t *hello, size_t length,
                                   bool is_joined)
{
    const verbs_md_t *md = verbs_md_of(ep->iface->base.md);

    if (ep->failure != UCS_OK || ep->is_closed)
        return NULL;
    if (length == sizeof *hello && hello->channel <= ep->rails && hello->rails &&
        hello->fabric == md->rails->port.fabric && hello->mtu >= IBV_MTU_256 && hello->reads &&
        ep->channels[hello->channel].is_joined == is_joined &&
        !(ep->ready & UCS_BIT(hello->channel)))
        return &ep->channels[hello->channel];
    verbs_fail(ep, verbs_refuse(ep, "handshake"));
    return NULL;
}

static void on_hello(void *owner, const void *message, size_t length)
{
    verbs_ep_t *ep = owner;
    const verbs_md_t *md = verbs_md_of(ep->iface->base.md);
    const verbs_hello_t *hello = message;
    verbs_channel_t *channel = channel_of(ep, hello, length, false);

    if (channel)
        verbs_ask_for_channel(ep, hello->channel);
    if (!channel || !channel->qp)
        return;
    if (!hello->channel) {
        ep->peer_domain = hello->domain;
        ep->rails = ucs_min(hello->rails, md->rail_count);
    }
    ucs_status_t status = verbs_channel_join(channel, md, hello);
    if (status == UCS_OK)
        say(ep, VERBS_READY, hello->channel);
    else
        verbs_fail(ep, status);
}

static void on_ready(void *owner, const void *message, size_t length)
{
    verbs_ep_t *ep = owner;
    const verbs_hello_t *hello = message;

    if (!channel_of(ep, hello, length, true))
        return;
    ep->ready |= UCS_BIT(hello->channel);
    if (!hello->channel && ep->held)
        verbs_send_first(ep);
    verbs_tell(ep);
}

static void *on_put(void *ep, uint64_t id, uint64_t address, size_t length)
{
    (void)id, (void)address, (void)length;
    channel_of(ep, NULL, 0, false);
    return NULL;
}

const uct_upcalls_t verbs_control_upcalls = {
    .accepted = on_accepted,
    .ended = on_ended,
    .locate = on_put,
    .handlers = { [VERBS_HELLO] = on_hello, [VERBS_READY] = on_ready },
};

/* Whatever one turn leaves keeps the descriptor readable. */
void verbs_control_ready(ucs_watch_t *watch, uint32_t events)
{
    verbs_iface_t *iface = ucs_container_of(watch, verbs_iface_t, tcp_watch);

    (void)events;
    uct_tcp.poll(iface->tcp);
    uct_tcp.arm(iface->tcp);
}
