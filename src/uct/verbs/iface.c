/* The verbs transport's table and interface. */
#include "uct/verbs/verbs.h"

#include "ucs/socket.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

void verbs_iface_free(verbs_iface_t *iface)
{
    ucs_helper_lock();
    ucs_watch_stop(&iface->tcp_watch);
    ucs_alarm_close(&iface->alarm);
    ucs_helper_unlock();
    if (iface->tcp)
        uct_tcp.iface_close(iface->tcp);
    verbs_queues_close(iface);
    for (unsigned i = 0; i < VERBS_RAILS; i++)
        if (iface->wakers[i])
            verbs->destroy_comp_channel(iface->wakers[i]);
    ucs_socket_close(&iface->inbox.bell);
    ucs_socket_close(&iface->base.event_fd);
    ucs_hash_close(&iface->eps);
    ucs_pool_close(&iface->ops);
    ucs_pool_close(&iface->pieces);
    free(iface);
}

static bool open_waker(verbs_iface_t *iface, unsigned rail)
{
    struct ibv_comp_channel *waker = iface->wakers[rail] =
        verbs->create_comp_channel(verbs_md_of(iface->base.md)->rails[rail].port.context);

    return waker && !fcntl(waker->fd, F_SETFL, O_NONBLOCK) &&
           !epoll_ctl(iface->base.event_fd, EPOLL_CTL_ADD, waker->fd,
                      &(struct epoll_event){ EPOLLIN, { .ptr = waker } });
}

static ucs_status_t open_events(verbs_iface_t *iface)
{
    bool is_open = ucs_inbox_open(&iface->inbox, &iface->base.event_fd);

    for (unsigned i = 0; is_open && i < verbs_md_of(iface->base.md)->rail_count; i++)
        is_open = open_waker(iface, i);
    return is_open ? UCS_OK : ucs_fail_errno("verbs: cannot create an event descriptor");
}

static ucs_status_t open_control(verbs_iface_t *iface)
{
    uct_iface_t model = { verbs_md_of(iface->base.md)->tcp, &verbs_control_upcalls, iface,
                          iface->base.identity };
    uct_iface_t *tcp;

    model.identity.sleeps |= VERBS_HELPER_SLEEPS;
    ucs_status_t status = uct_tcp.iface_open(&model, &tcp);
    if (status != UCS_OK)
        return status;
    iface->tcp = tcp;
    iface->tcp_watch = (ucs_watch_t){ .fd = tcp->event_fd, .ready = verbs_control_ready };
    return ucs_watch_start(&iface->tcp_watch, EPOLLIN);
}

static ucs_status_t verbs_listen(uct_iface_t *base)
{
    const verbs_fabric_t fabric = verbs_md_of(base->md)->rails->port.fabric;
    uct_iface_t *tcp = verbs_iface_of(base)->tcp;

    ucs_helper_lock();
    ucs_status_t status = uct_tcp.listen(tcp);
    if (status == UCS_OK && !base->address_length) {
        memcpy(base->address, &fabric, sizeof fabric);
        memcpy(base->address + sizeof fabric, tcp->address, tcp->address_length);
        base->address_length = sizeof fabric + tcp->address_length;
    }
    ucs_helper_unlock();
    return status;
}

static ucs_status_t verbs_iface_open(const uct_iface_t *base, uct_iface_t **result)
{
    verbs_iface_t *iface = calloc(1, sizeof *iface);

    if (!iface)
        return ucs_fail(UCS_ERR_NO_MEMORY, "verbs: no memory for an interface");
    iface->base = *base;
    iface->base.address_length = 0;
    iface->send = (struct ibv_send_wr){ .sg_list = &iface->send_data,
                                        .num_sge = 1,
                                        .opcode = IBV_WR_SEND_WITH_IMM,
                                        .send_flags = IBV_SEND_INLINE };
    ucs_list_t *const lists[] = { &iface->busy,      &iface->ending,    &iface->free_buffers,
                                  &iface->connected, &iface->lingerers, &iface->left_link };
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_list_init(lists[i]);
    ucs_pool_open(&iface->ops, sizeof(verbs_op_t), NULL, NULL);
    ucs_pool_open(&iface->pieces, sizeof(verbs_piece_t), NULL, NULL);

    ucs_status_t status = open_events(iface);
    if (status == UCS_OK)
        status = ucs_alarm_open(&iface->alarm, verbs_ring);
    if (status == UCS_OK)
        status = open_control(iface);
    if (status == UCS_OK)
        *result = &iface->base;
    else
        verbs_iface_free(iface);
    return status;
}

const uct_transport_t uct_verbs = {
    .name = "rc_verbs",
    .reach = UCT_REACH_NETWORK,
    .md_open = verbs_md_open,
    .md_close = verbs_md_close,
    .reg = verbs_reg,
    .dereg = verbs_dereg,
    .iface_open = verbs_iface_open,
    .iface_close = verbs_iface_close,
    .listen = verbs_listen,
    .poll = verbs_poll,
    .arm = verbs_arm,
    .connect = verbs_connect,
    .disconnect = verbs_disconnect,
    .reserve = verbs_reserve,
    .commit = verbs_commit,
    .flush = verbs_flush,
    .put = verbs_put,
    .get = verbs_get,
    .atomic = verbs_atomic,
    .swap_own = verbs_swap_own,
    .settle = verbs_settle,
};
