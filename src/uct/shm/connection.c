/* How shm connections begin and end. */
#include "ucs/backlog.h"
#include "ucs/gate.h"
#include "ucs/log.h"
#include "ucs/system.h"
#include "ucs/unix.h"
#include "ucs/withhold.h"
#include "uct/shm/shm.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

static ucs_status_t watch(shm_iface_t *iface, int fd, shm_ep_t *ep)
{
    struct epoll_event event = { .events = EPOLLIN | EPOLLRDHUP, .data.ptr = ep };

    if (epoll_ctl(iface->base.event_fd, EPOLL_CTL_ADD, fd, &event))
        return ucs_fail_errno("cannot watch a shm socket");
    return UCS_OK;
}

/* Follows ucs_withhold_begin() and the call that made `*fd`, whose result is `status`. */
static ucs_status_t withhold(ucs_status_t status, int *fd)
{
    *fd = ucs_withhold(*fd);
    return status == UCS_OK && *fd < 0 ? UCS_ERR_NO_MEMORY : status;
}

/* Closing is not enough: the copy of a child that is just starting would keep it in the set. */
static void unwatch(shm_ep_t *ep)
{
    epoll_ctl(ep->iface->base.event_fd, EPOLL_CTL_DEL, ep->socket, NULL);
}

static void swap_places(shm_iface_t *iface, unsigned a, unsigned b)
{
    shm_ep_t *first = iface->eps[a], *second = iface->eps[b];

    iface->eps[first->index = b] = first;
    iface->eps[second->index = a] = second;
}

void shm_set_hot(shm_ep_t *ep, bool hot)
{
    shm_iface_t *iface = ep->iface;

    ep->heard = hot;
    if (hot && ep->index >= iface->hot)
        swap_places(iface, ep->index, iface->hot++);
    else if (!hot && ep->index < iface->hot)
        swap_places(iface, ep->index, --iface->hot);
}

static shm_ep_t *ep_create(shm_iface_t *iface, shm_state_t state)
{
    if (iface->count == iface->capacity) {
        shm_ep_t **eps = reallocarray(iface->eps, iface->capacity * 2 + 8, sizeof *eps);
        if (!eps)
            return NULL;
        iface->eps = eps;
        iface->capacity = iface->capacity * 2 + 8;
    }
    shm_ep_t *ep = malloc(sizeof *ep);
    if (!ep)
        return NULL;
    *ep = (shm_ep_t){ .base.transport = &uct_shm,
                      .state = state,
                      .index = iface->count,
                      .iface = iface,
                      .segment.fd = -1,
                      .socket = -1 };
    ucs_list_init(&ep->errands.open);
    ucs_list_init(&ep->errands.answered);
    ucs_list_init(&ep->errands.link);
    iface->eps[iface->count++] = ep;
    iface->patience = iface->untimed_polls = 0;
    iface->dialling += state == SHM_DIALLING;
    iface->answering += state == SHM_ANSWERING;
    return ep;
}

static void set_state(shm_ep_t *ep, shm_state_t state)
{
    ep->iface->dialling -= ep->state == SHM_DIALLING;
    ep->iface->answering -= ep->state == SHM_ANSWERING;
    ep->state = state;
}

static void peer_died(ucs_vigil_t *vigil)
{
    shutdown(ucs_container_of(vigil, shm_ep_t, vigil)->socket, SHUT_RDWR);
}

static void open_rings(shm_ep_t *ep, int side)
{
    shm_shared_t *shared = ep->segment.address;

    ep->mine = &shared->sides[side];
    ep->theirs = &shared->sides[!side];
    ep->writer = ring_writer(&shared->rings[side], &shared->laps[side]);
    ep->reader = ring_reader(&shared->rings[!side], &shared->laps[!side]);
    ucs_vigil_start(&ep->vigil, ep->pid, peer_died);
    set_state(ep, SHM_OPEN);
    shm_set_hot(ep, true);
}

static bool has_hung_up(const shm_ep_t *ep)
{
    struct pollfd socket = { .fd = ep->socket, .events = POLLRDHUP };
    return poll(&socket, 1, 0) > 0;
}

bool shm_peer_is_alive(shm_ep_t *ep)
{
    uint64_t now = ucs_now_coarse();

    if (ep->state != SHM_OPEN || (ep->seen_alive != now && has_hung_up(ep)))
        return false;
    ep->seen_alive = now;
    return true;
}

/* Each side stores its flag and then loads the other's, in one total order. So either the
 * borrower sees `closed`, or the lender sees `borrowing` and waits. */
bool shm_borrow(uct_ep_t *base)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    if (ep->state != SHM_OPEN)
        return false;
    atomic_store(&ep->mine->borrowing, 1);
    return !atomic_load(&ep->theirs->closed);
}

bool shm_give_back(uct_ep_t *base)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    if (ep->state != SHM_OPEN)
        return false;
    bool kept = !atomic_load(&ep->theirs->closed);
    atomic_store(&ep->mine->borrowing, 0);
    return kept;
}

static void take_buffers_back(shm_ep_t *ep)
{
    uint64_t deadline = ucs_now() + UCT_BORROW_PATIENCE;

    atomic_store(&ep->mine->closed, 1);
    while ((atomic_load(&ep->theirs->borrowing) ||
            atomic_load(&ep->theirs->taken) & SHM_ERRANDS_LOCKED) &&
           !has_hung_up(ep) && ucs_now() < deadline)
        sched_yield();
}

void shm_disconnect(uct_ep_t *base)
{
    shm_ep_t *ep = (shm_ep_t *)base;
    shm_iface_t *iface = ep->iface;

    iface->last = iface->answered = NULL;
    iface->long_rings -= ep->writer.is_long;
    ucs_vigil_stop(&ep->vigil);
    shm_errands_forget(ep);
    if (ep->mine && iface->base.identity.pid == (uint32_t)getpid()) /* not in a forked child */
        take_buffers_back(ep);
    if (ep->socket >= 0) {
        unwatch(ep);
        shutdown(ep->socket, SHUT_RDWR); /* reaches the peer even if a child holds a copy */
        ucs_withheld_close(ep->socket);
    }
    set_state(ep, SHM_ENDED);
    shm_set_hot(ep, false);
    swap_places(iface, ep->index, --iface->count);
    ucs_segment_close(&ep->segment);
    free(ep);
}

void shm_end(shm_ep_t *ep, ucs_status_t why)
{
    if (ep->socket >= 0)
        unwatch(ep);
    set_state(ep, SHM_ENDED);
    shm_errands_report(ep);
    shm_errands_forget(ep);
    ep->iface->base.upcalls->ended(ep->base.owner, &ep->base, why);
}

/* Takes the steps that are left; UCS_ERR_NO_RESOURCE if one has to be tried again. */
static ucs_status_t dial(shm_ep_t *ep)
{
    shm_hello_t hello = { SHM_VERSION, ep->secret, ep->pair, ep->iface->base.identity };
    ucs_status_t status = UCS_OK;

    if (ep->socket < 0) {
        ucs_withhold_begin();
        status = withhold(ucs_unix_connect(ep->peer, &ep->socket, &ep->pid), &ep->socket);
    }
    if (status == UCS_OK)
        status = ucs_unix_send(ep->socket, &hello, sizeof hello, ep->segment.fd);
    if (status == UCS_ERR_CONNECTION_RESET) { /* taken for a stranger, if we were held up */
        ucs_socket_close(&ep->socket);
        return UCS_ERR_NO_RESOURCE;
    }
    if (status == UCS_OK)
        status = watch(ep->iface, ep->socket, ep);
    if (status != UCS_OK)
        return status;
    close(ep->segment.fd);
    ep->segment.fd = -1;
    open_rings(ep, 0);
    return UCS_OK;
}

/* Opens the rings that the hello brings; UCS_ERR_NO_RESOURCE if it has not come. */
static ucs_status_t take_hello(shm_ep_t *ep, shm_hello_t *hello)
{
    int fd = -1;

    ucs_status_t status = ucs_unix_receive(ep->socket, hello, sizeof *hello, &fd);
    if (status != UCS_OK)
        return status;
    if (hello->version != SHM_VERSION || hello->secret != ep->iface->secret || fd < 0) {
        ucs_log_debug("shm: dropped pid %d, which lacks this worker's address", (int)ep->pid);
        ucs_socket_close(&fd);
        return UCS_ERR_REJECTED;
    }
    status = ucs_segment_map(&ep->segment, fd);
    if (status == UCS_OK && ep->segment.size < sizeof(shm_shared_t))
        status = ucs_fail(UCS_ERR_UNSUPPORTED, "pid %d connected with another version of shm",
                          (int)ep->pid);
    if (status == UCS_OK) {
        ep->peer = hello->from.worker;
        ep->peer_sleeps = hello->from.sleeps;
        open_rings(ep, 1);
    }
    return status;
}

static void answer(shm_ep_t *ep)
{
    uct_iface_t *iface = &ep->iface->base;
    shm_hello_t hello;

    ucs_status_t status = take_hello(ep, &hello);
    if (status == UCS_ERR_NO_RESOURCE)
        return;
    if (status == UCS_OK)
        status = iface->upcalls->accepted(iface->owner, &ep->base, &hello.from, hello.pair);
    if (status != UCS_OK)
        shm_disconnect(&ep->base);
}

/* Without a descriptor the connection waits, and with it the messages that it has brought. */
static bool accept_one(shm_iface_t *iface, int *fd, pid_t *pid)
{
    if (ucs_now_coarse() < iface->next_accept)
        return false;
    ucs_withhold_begin();
    ucs_status_t status = withhold(ucs_unix_accept(iface->listener, fd, pid), fd);
    if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
        iface->next_accept = ucs_now_coarse() + UCS_BACKLOG_PAUSE;
    return status == UCS_OK;
}

/* Only a poll may answer, since that makes an upcall. */
static void accept_all(shm_iface_t *iface, bool answers)
{
    int fd;
    pid_t pid;

    while (accept_one(iface, &fd, &pid)) {
        shm_ep_t *ep = ep_create(iface, SHM_ANSWERING);
        if (!ep) {
            ucs_withheld_close(fd);
            return;
        }
        ep->socket = fd;
        ep->pid = pid;
        ep->seen_alive = ucs_now_coarse();
        if (watch(iface, fd, ep) != UCS_OK)
            shm_disconnect(&ep->base);
        else if (answers)
            answer(ep);
    }
}

/* A peer that has gone may have left a connection with this pair, and messages in it. */
static ucs_status_t claim(shm_iface_t *iface, uint64_t peer, uint64_t pair, uct_ep_t **result)
{
    shm_hello_t hello;

    accept_all(iface, false);
    for (unsigned i = 0; iface->answering && i < iface->count; i++) {
        shm_ep_t *ep = iface->eps[i];
        if (ep->state == SHM_ANSWERING && ucs_unix_peek(ep->socket, &hello, sizeof hello) &&
            hello.from.worker == peer && hello.pair == pair && take_hello(ep, &hello) == UCS_OK) {
            *result = &ep->base;
            return UCS_OK;
        }
    }
    return UCS_ERR_UNREACHABLE;
}

ucs_status_t shm_connect(uct_iface_t *base, const uct_identity_t *peer, const void *address,
                         size_t address_length, uint64_t pair, uct_ep_t **result)
{
    shm_iface_t *iface = (shm_iface_t *)base;

    if (address_length != sizeof iface->secret)
        return ucs_fail(UCS_ERR_INVALID_ADDR, "shm: the peer's address is damaged");
    shm_ep_t *ep = ep_create(iface, SHM_DIALLING);
    if (!ep)
        return UCS_ERR_NO_MEMORY;
    ep->peer = peer->worker;
    memcpy(&ep->secret, address, address_length);
    ep->pair = pair;
    ep->peer_sleeps = peer->sleeps;

    ucs_status_t status = ucs_segment_create(&ep->segment, sizeof(shm_shared_t), NULL);
    if (status == UCS_OK)
        status = dial(ep);
    if (status == UCS_OK || status == UCS_ERR_NO_RESOURCE) {
        *result = &ep->base;
        return UCS_OK;
    }
    shm_disconnect(&ep->base);
    return status == UCS_ERR_UNREACHABLE ? claim(iface, peer->worker, pair, result) : status;
}

/* The socket of an open connection brings a wake-up, or the end. */
static void listen_to(shm_ep_t *ep)
{
    char bell;
    ucs_status_t status = ucs_unix_receive(ep->socket, &bell, 1, NULL);

    if (status != UCS_OK && status != UCS_ERR_NO_RESOURCE)
        set_state(ep, SHM_HUNG_UP);
    shm_set_hot(ep, true);
}

static unsigned dial_again(shm_iface_t *iface)
{
    unsigned events = 0;

    for (unsigned i = 0; iface->dialling && i < iface->count; i++) {
        shm_ep_t *ep = iface->eps[i];
        ucs_status_t status = ep->state == SHM_DIALLING ? dial(ep) : UCS_ERR_NO_RESOURCE;
        if (status == UCS_ERR_NO_RESOURCE)
            continue;
        if (status != UCS_OK)
            shm_end(ep, status == UCS_ERR_UNREACHABLE ? UCS_ERR_CONNECTION_RESET : status);
        events++;
    }
    return events;
}

static void drop_silent(shm_iface_t *iface)
{
    uint64_t patience = ucs_gate_patience(iface->base.md->settings->tcp_timeout);
    shm_hello_t hello;

    for (unsigned i = iface->count; iface->answering && i-- > 0;) {
        shm_ep_t *ep = iface->eps[i];
        if (ep->state == SHM_ANSWERING && ucs_now_coarse() - ep->seen_alive > patience &&
            !ucs_unix_peek(ep->socket, &hello, sizeof hello))
            shm_disconnect(&ep->base);
    }
}

unsigned shm_attend_sockets(shm_iface_t *iface)
{
    struct epoll_event events[64];
    int count = epoll_wait(iface->base.event_fd, events, ucs_static_array_size(events), 0);

    for (int i = 0; i < count; i++) {
        shm_ep_t *ep = events[i].data.ptr;
        if (!ep)
            accept_all(iface, true);
        else if (ep->state == SHM_ANSWERING)
            answer(ep);
        else
            listen_to(ep);
    }
    drop_silent(iface);
    return ucs_max(count, 0) + dial_again(iface);
}

void shm_iface_close(uct_iface_t *base)
{
    shm_iface_t *iface = (shm_iface_t *)base;

    for (unsigned i = iface->count; i-- > 0;)
        shm_disconnect(&iface->eps[i]->base);
    if (iface->listener >= 0)
        ucs_withheld_close(iface->listener);
    if (iface->base.event_fd >= 0)
        close(iface->base.event_fd);
    ucs_pool_close(&iface->errands);
    free(iface->eps);
    free(iface);
}

ucs_status_t shm_iface_open(const uct_iface_t *base, uct_iface_t **result)
{
    shm_iface_t *iface = malloc(sizeof *iface);
    if (!iface)
        return UCS_ERR_NO_MEMORY;
    *iface = (shm_iface_t){ .base = *base, .listener = -1, .secret = ucs_random() };
    iface->overwrites = base->md->overwrites;
    iface->bypasses = base->md->bypasses;
    iface->has_mesh = ucs_cpu_has_mesh();
    shm_errands_open(iface);
    iface->base.address_length = sizeof iface->secret;
    memcpy(iface->base.address, &iface->secret, sizeof iface->secret);
    iface->base.event_fd = epoll_create1(EPOLL_CLOEXEC);

    ucs_status_t status = UCS_OK;
    if (iface->base.event_fd < 0) {
        status = ucs_fail_errno("cannot make an epoll set for shm");
    } else {
        ucs_withhold_begin();
        status =
            withhold(ucs_unix_listen(base->identity.worker, &iface->listener), &iface->listener);
    }
    if (status == UCS_OK)
        status = watch(iface, iface->listener, NULL);
    if (status != UCS_OK) {
        shm_iface_close(&iface->base);
        return status;
    }
    *result = &iface->base;
    return UCS_OK;
}
