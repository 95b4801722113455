/* The listening side of the handshake (see wire.h). */
#include "uct/tcp/tcp.h"

#include <stdlib.h>
#include <sys/epoll.h>

/* A connection that has been answered. It knew the knock, so it is a peer, and is waited for as
 * long as its host answers. */
typedef struct guest {
    ucs_watch_t watch;
    tcp_iface_t *iface;
    ucs_list_t link;
    tcp_hello_t hello;
    uint64_t proof;
    size_t received;
} guest_t;

static void guest_free(guest_t *guest)
{
    ucs_watch_close(&guest->watch);
    ucs_list_remove(&guest->link);
    free(guest);
}

static void guest_admit(guest_t *guest)
{
    tcp_ep_t *ep = tcp_dial_find(guest->iface, &guest->hello.from, guest->hello.pair);
    if (!ep) {
        ep = tcp_ep_new(guest->iface, &guest->hello.from, guest->hello.pair);
        if (!ep)
            return;
        ep->incoming = true;
    }
    ucs_watch_stop(&guest->watch);
    tcp_ep_settle(ep, guest->watch.fd);
    guest->watch.fd = -1;
    if (ep->incoming)
        tcp_check_process(ep, guest->hello.pids);
}

static void guest_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    guest_t *guest = ucs_container_of(watch, guest_t, watch);
    ucs_status_t status =
        ucs_socket_receive(watch->fd, &guest->proof, sizeof guest->proof, &guest->received);
    if (status == UCS_INPROGRESS)
        return;
    if (status == UCS_OK && guest->proof == guest->iface->secrets.proof)
        guest_admit(guest);
    guest_free(guest);
}

void tcp_answer(ucs_gate_t *gate, int fd, const void *greeting)
{
    tcp_iface_t *iface = gate->owner;
    const tcp_hello_t *hello = greeting;
    guest_t *guest = hello->knock == iface->secrets.knock ? malloc(sizeof *guest) : NULL;
    if (!guest) {
        ucs_socket_close(&fd);
        return;
    }
    *guest = (guest_t){ { .fd = fd, .ready = guest_ready }, iface, .hello = *hello };
    ucs_list_append(&iface->guests, &guest->link);
    size_t sent = 0;
    if (ucs_watch_start(&guest->watch, EPOLLIN) != UCS_OK ||
        ucs_socket_send(fd, &iface->secrets.answer, sizeof iface->secrets.answer, &sent) != UCS_OK)
        guest_free(guest);
}

bool tcp_answer_is_pending(const tcp_ep_t *ep)
{
    ucs_list_for_each (link, &ep->iface->guests) {
        const tcp_hello_t *hello = &ucs_container_of(link, guest_t, link)->hello;
        if (tcp_ep_joins(ep, &hello->from, hello->pair))
            return true;
    }
    return false;
}

void tcp_answer_stop(tcp_iface_t *iface)
{
    ucs_list_for_each_safe (link, &iface->guests)
        guest_free(ucs_container_of(link, guest_t, link));
}
