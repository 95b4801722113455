/* The tcp transport's table, memory domain and interface. */
#include "uct/tcp/tcp.h"

#include "ucs/system.h"

#include <errno.h>
#include <stdlib.h>

/* With its headers it fits the largest packet that Linux builds, where 64 KiB would make two. */
#define FRAGMENT 64000
/* The same for four packets. */
#define LONGEST (254 << 10)

_Static_assert(LONGEST <= TCP_MESSAGE_MAX, "peers take it");
_Static_assert(sizeof(tcp_address_t) <= UCT_ADDRESS_MAX, "the address fits");
_Static_assert(sizeof(tcp_hello_t) <= UCS_GREETING_MAX, "the hello fits");

/* Machines that start from one snapshot have the same host id and namespace, but not address. */
static uint32_t name_pids(const tcp_routes_t *own)
{
    uint32_t pids = ucs_pid_namespace();
    for (size_t i = 0; pids && i < sizeof own->routes->ip; i++)
        pids = pids * 31 + own->routes->ip[i];
    return pids;
}

static ucs_status_t tcp_md_open(const ucs_settings_t *settings, uct_md_t **result, const char **why)
{
    tcp_routes_t own;
    ucs_status_t status = tcp_routes_find(&settings->net_devices, &own, why);
    if (status != UCS_OK)
        return status;
    tcp_md_t *md = malloc(sizeof *md);
    if (!md)
        return ucs_fail(UCS_ERR_NO_MEMORY, "tcp: no memory for a memory domain");
    *md = (tcp_md_t){ .base = { .transport = &uct_tcp,
                                .settings = settings,
                                .device = md->own.device,
                                .memory_types = 1u << UCS_MEMORY_TYPE_HOST,
                                .message = { 7000, 0.3 },
                                .direct = { 7000, 0.28 },
                                .max_message = LONGEST,
                                .fragment = FRAGMENT },
                      .own = own,
                      .pids = name_pids(&own) };
    *result = &md->base;
    return UCS_OK;
}

static ucs_status_t refuse_listen(const ucs_sockaddr_t *at, ucs_range_t ports)
{
    if (errno == EADDRINUSE && ports.last)
        return ucs_fail(UCS_ERR_BUSY,
                        "tcp: every port from %u to %u is in use; UCX_TCP_PORT_RANGE needs one "
                        "for each worker on this host",
                        ports.first, ports.last);
    return ucs_fail_errno("tcp: cannot listen on %s", ucs_sockaddr_text(at).text);
}

static ucs_status_t open_gate(tcp_iface_t *iface, ucs_gate_t *gate, const ucs_sockaddr_t *at,
                              uint16_t *port)
{
    ucs_range_t ports = iface->base.md->settings->tcp_port_range;
    int fd = ucs_socket_listen(at, ports);
    if (fd < 0)
        return refuse_listen(at, ports);
    *port = ucs_socket_local(fd).v4.sin_port;
    *gate = (ucs_gate_t){ .magic = TCP_MAGIC,
                          .greeting_length = sizeof(tcp_hello_t),
                          .timeout = tcp_timeout(iface),
                          .greeted = tcp_answer,
                          .owner = iface };
    return ucs_gate_open(gate, fd);
}

/* One wildcard socket serves all routes, unless that would bind a device that is not allowed. */
static ucs_status_t open_gates(tcp_iface_t *iface, tcp_address_t *address)
{
    const ucs_names_t *devices = &iface->base.md->settings->net_devices;
    tcp_route_t *routes = address->routes;
    ucs_status_t status = UCS_OK;
    if (devices->count || address->count == 1) {
        for (unsigned i = 0; i < address->count && status == UCS_OK; i++) {
            ucs_sockaddr_t at = tcp_route_sockaddr(&routes[i]);
            status = open_gate(iface, &iface->gates[i], &at, &routes[i].port);
        }
        return status;
    }
    ucs_sockaddr_t wildcard = { .v6 = { .sin6_family = AF_INET } };
    for (unsigned i = 0; i < address->count; i++)
        if (!tcp_route_is_v4(&routes[i]))
            wildcard.any.sa_family = AF_INET6;
    status = open_gate(iface, &iface->gates[0], &wildcard, &routes[0].port);
    for (unsigned i = 1; i < address->count; i++)
        routes[i].port = routes[0].port;
    return status;
}

static void close_gates(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < TCP_ROUTES; i++)
        ucs_gate_close(&iface->gates[i]);
}

static ucs_status_t publish(tcp_iface_t *iface)
{
    const tcp_routes_t *own = &tcp_md(iface)->own;
    iface->secrets = (tcp_secrets_t){ ucs_random(), ucs_random(), ucs_random() };
    tcp_address_t address = { iface->secrets, TCP_VERSION, own->count,
                              .pids = tcp_md(iface)->pids };
    memcpy(address.routes, own->routes, own->count * sizeof(tcp_route_t));
    ucs_status_t status = open_gates(iface, &address);
    if (status != UCS_OK) {
        close_gates(iface);
        return status;
    }
    iface->base.address_length = tcp_address_length(own->count);
    memcpy(iface->base.address, &address, iface->base.address_length);
    return UCS_OK;
}

/* A worker whose address nobody has asked for only dials, and so has no port. */
static ucs_status_t tcp_listen(uct_iface_t *iface)
{
    ucs_helper_lock();
    ucs_status_t status = iface->address_length ? UCS_OK : publish(tcp_iface(iface));
    ucs_helper_unlock();
    return status;
}

static void tcp_ring(ucs_alarm_t *alarm, uint64_t now)
{
    tcp_iface_t *iface = ucs_container_of(alarm, tcp_iface_t, alarm);
    tcp_dial_ring(iface, now);
    tcp_check_ring(iface, now);
}

static void tcp_iface_close(uct_iface_t *base)
{
    tcp_iface_t *iface = tcp_iface(base);
    close_gates(iface);
    ucs_helper_lock();
    tcp_answer_stop(iface);
    ucs_list_for_each_safe (link, &iface->inbox.news)
        tcp_disconnect(&ucs_container_of(link, tcp_ep_t, link)->base);
    ucs_watch_stop(&iface->doze);
    ucs_alarm_close(&iface->alarm);
    ucs_helper_unlock();
    tcp_linger_finish(iface);
    ucs_socket_close(&iface->inbox.bell);
    ucs_socket_close(&base->event_fd);
    ucs_pool_close(&iface->buffers);
    ucs_pool_close(&iface->waiters);
    ucs_pool_close(&iface->landings);
    free(iface);
}

static ucs_status_t tcp_iface_open(const uct_iface_t *base, uct_iface_t **result)
{
    tcp_iface_t *iface = calloc(1, sizeof *iface);
    if (!iface)
        return ucs_fail(UCS_ERR_NO_MEMORY, "tcp: no memory for an interface");
    iface->base = *base;
    iface->base.address_length = 0;
    ucs_list_t *lists[] = { &iface->due, &iface->connected, &iface->dials, &iface->guests };
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_list_init(lists[i]);
    tcp_linger_enrol(iface); /* from here on, an exit reads `connected` */
    ucs_pool_open(&iface->buffers, TCP_SKEW + TCP_BUFFER, NULL, NULL);
    ucs_pool_open(&iface->waiters, sizeof(tcp_waiter_t), NULL, NULL);
    ucs_pool_open(&iface->landings, sizeof(tcp_landing_t), NULL, NULL);

    ucs_status_t status = ucs_inbox_open(&iface->inbox, &iface->base.event_fd)
                              ? ucs_alarm_open(&iface->alarm, tcp_ring)
                              : ucs_fail_errno("tcp: cannot create an event descriptor");
    if (status == UCS_OK)
        *result = &iface->base;
    else
        tcp_iface_close(&iface->base);
    return status;
}

const uct_transport_t uct_tcp = {
    .name = "tcp",
    .reach = UCT_REACH_NETWORK,
    .md_open = tcp_md_open,
    .md_close = uct_md_free,
    .iface_open = tcp_iface_open,
    .listen = tcp_listen,
    .iface_close = tcp_iface_close,
    .poll = tcp_poll,
    .arm = tcp_arm,
    .connect = tcp_connect,
    .disconnect = tcp_disconnect,
    .reserve = tcp_reserve,
    .commit = tcp_commit,
    .commit_from = tcp_commit_from,
    .flush = tcp_flush,
    .put = tcp_put,
};
