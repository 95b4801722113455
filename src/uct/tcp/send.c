/* Sending. A message is built in the endpoint's buffer, and written at once unless it is deep in
 * a burst: then it waits for the next poll, and shares a system call with those around it. */
#include "uct/tcp/tcp.h"

#include <errno.h>

#define BURST_DIRECT 4            /* messages of a burst that go out one by one */
#define BURST_PATIENT 64          /* the same, for a sender that polls once one is held */
#define BURST_LONG 12             /* after a burst of this length, only the next one's first does */
#define BURST_GAP (20 * UCS_USEC) /* a pause that ends a burst */
#define MERGE_MAX 126976          /* bytes beyond which merging saves nothing */
#define COPY_MAX 49152            /* shorter data is copied, so that it can be merged */

/* The endpoint ends where it is read, after the messages that are still to be delivered. */
static UCS_COLD void write_failed(tcp_ep_t *ep)
{
    ep->error = errno;
    if (errno == EFAULT)
        ucs_log_error("tcp: cannot send to pid %u: the buffer is not readable", ep->peer.pid);
    shutdown(ep->fd, SHUT_RDWR);
}

/* The parts stand for what `out` holds, and then for `bulk_out`. Returns how much was taken. */
static size_t write_parts(tcp_ep_t *ep, struct iovec *parts, size_t count)
{
    ssize_t length =
        count == 1 ? send(ep->fd, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                   : sendmsg(ep->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = count },
                             MSG_NOSIGNAL);
    if (ucs_unlikely(length < 0) && errno != EAGAIN && errno != EINTR)
        write_failed(ep);
    size_t taken = ucs_max(length, 0), held = ucs_min(taken, ep->out.tail - ep->out.head);
    ep->out.head += held;
    if (taken > held)
        ep->bulk_out = (struct iovec){ (char *)ep->bulk_out.iov_base + (taken - held),
                                       ep->bulk_out.iov_len - (taken - held) };
    ep->sent += taken;
    ep->blocked = ep->sent != ep->given && !ep->error;
    return taken;
}

void tcp_write(tcp_ep_t *ep)
{
    const tcp_buffer_t *out = &ep->out;
    if (ep->error || (out->head == out->tail && !ep->bulk_out.iov_len))
        return;
    struct iovec parts[] = { { out->data + out->head, out->tail - out->head }, ep->bulk_out };
    write_parts(ep, parts, parts[1].iov_len ? 2 : 1);
}

static ucs_status_t after_write(tcp_ep_t *ep, size_t offered, bool was_blocked)
{
    if (offered)
        tcp_nagle_note_write(ep, offered);
    tcp_stop_dozing(ep->iface); /* an answer is likely */
    if (ep->burst_poll == ep->iface->polls && ep->burst >= ep->burst_allowance)
        ep->burst_time = ucs_now(); /* a write is no pause */
    if (ucs_unlikely(ep->blocked != was_blocked))
        tcp_watch(ep);
    if (ep->sent != ep->given)
        return UCS_INPROGRESS;
    tcp_buffer_release(&ep->out);
    return UCS_OK;
}

static ucs_status_t write_and_watch(tcp_ep_t *ep)
{
    bool was_blocked = ep->blocked;
    size_t offered = ep->given - ep->sent;
    tcp_write(ep);
    return after_write(ep, offered, was_blocked);
}

static void make_due(tcp_ep_t *ep)
{
    if (!ucs_list_is_empty(&ep->link))
        return;
    ucs_list_append(&ep->iface->due, &ep->link);
    tcp_watch(ep);
}

static UCS_COLD bool make_room(tcp_ep_t *ep, size_t size)
{
    tcp_buffer_t *out = &ep->out;
    /* Moving no more than was written keeps the cost within one copy of each byte. Moving by
     * whole words keeps the next frame aligned. */
    if (!ep->settling && out->head >= out->tail - out->head)
        tcp_buffer_shift(out, out->head - out->head % 8);
    return out->tail + size <= TCP_BUFFER;
}

void *tcp_reserve(uct_ep_t *base, size_t length)
{
    tcp_ep_t *ep = tcp_ep(base);
    tcp_buffer_t *out = &ep->out;
    if (ucs_unlikely(ep->ended || (!ep->settling && ep->bulk_out.iov_len) ||
                     !tcp_buffer_acquire(out, ep->iface)))
        return NULL;
    size_t size = TCP_FILLER + tcp_frame_size(length);
    if (ucs_unlikely(out->tail + size > TCP_BUFFER) && !make_room(ep, size))
        return NULL;
    return out->data + out->tail + sizeof(tcp_frame_t);
}

UCS_INLINE void append(tcp_ep_t *ep, unsigned id, size_t length)
{
    tcp_frame_t *frame = (tcp_frame_t *)(ep->out.data + ep->out.tail);
    *frame = (tcp_frame_t){ length, id, ep->nagle.asks };
    /* The buffer has held other peers' data. */
    for (size_t at = length; at % 8; at++)
        ((char *)(frame + 1))[at] = 0;
    ep->out.tail += tcp_frame_size(length);
    ep->given += tcp_frame_size(length);
}

/* For a frame that the user's memory follows, of which `head` bytes are written. */
static void append_apart(tcp_ep_t *ep, unsigned id, size_t head, size_t length)
{
    char *body = ep->out.data + ep->out.tail + sizeof(tcp_frame_t);
    memmove(body + TCP_FILLER, body, head);
    memset(body, 0, TCP_FILLER - sizeof(tcp_frame_t));
    append(ep, TCP_ID_FILLER, TCP_FILLER - sizeof(tcp_frame_t));
    append(ep, id, length);
}

/* A burst is what is sent between two polls without a pause. */
UCS_INLINE bool should_hold(tcp_ep_t *ep)
{
    if (ep->burst_poll != ep->iface->polls) {
        ep->burst_poll = ep->iface->polls;
        unsigned was = ep->burst_allowance;
        ep->burst_allowance = ep->burst == was + 1 ? ucs_min(was * BURST_DIRECT, BURST_PATIENT)
                              : ep->burst >= ucs_max(was, BURST_LONG) ? 1
                                                                      : BURST_DIRECT;
        ep->burst = 0;
    }
    if (++ep->burst <= ep->burst_allowance || ep->given - ep->sent >= MERGE_MAX)
        return false;
    uint64_t last = ep->burst_time;
    ep->burst_time = ucs_now();
    return ep->burst_time - last < BURST_GAP;
}

static ucs_status_t submit(tcp_ep_t *ep)
{
    if (ucs_unlikely(ep->blocked))
        return UCS_INPROGRESS;
    if (should_hold(ep)) {
        make_due(ep);
        return UCS_INPROGRESS;
    }
    return write_and_watch(ep);
}

static UCS_COLD ucs_status_t commit_while_settling(tcp_ep_t *ep, unsigned id, size_t length)
{
    ucs_helper_lock();
    append(ep, id, length);
    if (ep->fd >= 0)
        tcp_write(ep);
    ucs_status_t status = ep->sent == ep->given ? UCS_OK : UCS_INPROGRESS;
    ucs_helper_unlock();
    return status;
}

ucs_status_t tcp_commit(uct_ep_t *base, unsigned id, size_t length)
{
    tcp_ep_t *ep = tcp_ep(base);
    if (ucs_unlikely(ep->settling))
        return commit_while_settling(ep, id, length);
    append(ep, id, length);
    return submit(ep);
}

/* Copies a tail to its room, but for the bytes that are `gone` already. */
static void keep_tail(char *room, const struct iovec *tail, size_t runs, size_t gone)
{
    for (const struct iovec *run = tail; run < tail + runs; room += run++->iov_len) {
        size_t skip = ucs_min(gone, run->iov_len);
        ucs_copy(room + skip, (const char *)run->iov_base + skip, run->iov_len - skip);
        gone -= skip;
    }
}

ucs_status_t tcp_commit_from(uct_ep_t *base, unsigned id, size_t length, const struct iovec *tail,
                             size_t runs)
{
    tcp_ep_t *ep = tcp_ep(base);
    tcp_buffer_t *out = &ep->out;
    char *room = out->data + out->tail + sizeof(tcp_frame_t) + length;
    struct iovec parts[1 + UCT_TAIL_RUNS + 1];
    size_t total = length;
    for (size_t i = 0; i < runs; i++)
        total += (parts[1 + i] = tail[i]).iov_len;
    if (ep->settling || ep->blocked || ep->error) {
        keep_tail(room, tail, runs, 0);
        return tcp_commit(base, id, total);
    }
    if (!runs) {
        append(ep, id, length);
        return UCS_INPROGRESS;
    }
    if (total <= MERGE_MAX / 2 && should_hold(ep)) {
        keep_tail(room, tail, runs, 0);
        append(ep, id, total);
        make_due(ep);
        return UCS_INPROGRESS;
    }
    append_apart(ep, id, length, total);
    room += TCP_FILLER;
    parts[0] = (struct iovec){ out->data + out->head, room - (out->data + out->head) };
    parts[1 + runs] = (struct iovec){ room + (total - length), tcp_padding(total) };
    size_t taken = write_parts(ep, parts, runs + 2);
    if (ep->blocked)
        keep_tail(room, tail, runs, taken - ucs_min(taken, parts->iov_len));
    return after_write(ep, total, false);
}

/* Takes over `waiter`, which is needed only if `status` says that bytes are held. */
static ucs_status_t wait_if_held(tcp_ep_t *ep, ucs_status_t status, tcp_waiter_t *waiter,
                                 uct_completion_t *completion)
{
    if (status == UCS_INPROGRESS) {
        *waiter = (tcp_waiter_t){ .position = ep->given, .completion = completion };
        ucs_list_append(&ep->waiters, &waiter->link);
    } else {
        ucs_pool_put(waiter);
    }
    return status;
}

static bool holds_bytes(const tcp_ep_t *ep)
{
    if (!ep->settling)
        return ep->sent != ep->given;
    ucs_helper_lock();
    bool holds = ep->sent != ep->given;
    ucs_helper_unlock();
    return holds;
}

ucs_status_t tcp_flush(uct_ep_t *base, uct_completion_t *completion)
{
    tcp_ep_t *ep = tcp_ep(base);
    if (!holds_bytes(ep))
        return UCS_OK;
    if (ep->ended)
        return UCS_ERR_CONNECTION_RESET;
    tcp_waiter_t *waiter = ucs_pool_get(&ep->iface->waiters);
    return waiter ? wait_if_held(ep, UCS_INPROGRESS, waiter, completion) : UCS_ERR_NO_MEMORY;
}

/* Writes the frame that is reserved, and then the user's buffer. */
static ucs_status_t put_in_place(tcp_ep_t *ep, const uct_transfer_t *transfer)
{
    append_apart(ep, TCP_ID_PUT, sizeof(tcp_put_t), sizeof(tcp_put_t));
    ep->bulk_out = (struct iovec){ transfer->buffer, transfer->length };
    ep->given += transfer->length;
    return ep->blocked ? UCS_INPROGRESS : write_and_watch(ep);
}

ucs_status_t tcp_put(uct_ep_t *base, uct_transfer_t *transfer, uct_completion_t *completion)
{
    tcp_ep_t *ep = tcp_ep(base);
    if (ep->ended)
        return UCS_ERR_CONNECTION_RESET;
    bool copied = transfer->length <= COPY_MAX;
    size_t length = sizeof(tcp_put_t) + (copied ? transfer->length : 0);
    tcp_put_t *put = copied || !ep->settling ? tcp_reserve(base, length) : NULL;
    if (!put)
        return UCS_ERR_NO_RESOURCE;
    tcp_waiter_t *waiter = ucs_pool_get(&ep->iface->waiters);
    if (!waiter)
        return UCS_ERR_NO_MEMORY;

    *put = (tcp_put_t){ transfer->id, transfer->address, transfer->length };
    ucs_copy(put + 1, transfer->buffer, length - sizeof *put);
    ucs_status_t status =
        copied ? tcp_commit(base, TCP_ID_PUT, length) : put_in_place(ep, transfer);
    return wait_if_held(ep, status, waiter, completion);
}

unsigned tcp_send_progress(tcp_ep_t *ep)
{
    uint64_t before = ep->sent;
    ucs_list_detach(&ep->link);
    write_and_watch(ep);
    tcp_watch(ep);
    unsigned events = ep->sent != before;
    /* A completion that sends may add waiters, and even write their bytes: they run next time. */
    for (uint64_t sent = ep->sent; !ucs_list_is_empty(&ep->waiters); events++) {
        tcp_waiter_t *waiter = ucs_list_first(&ep->waiters, tcp_waiter_t, link);
        if (waiter->position > sent)
            break;
        uct_completion_t *completion = waiter->completion;
        ucs_list_remove(&waiter->link);
        ucs_pool_put(waiter);
        completion->done(completion, UCS_OK);
    }
    return events;
}

void tcp_send_drop(tcp_ep_t *ep)
{
    ucs_list_detach(&ep->link);
    ucs_list_for_each_safe (link, &ep->waiters)
        ucs_pool_put(ucs_container_of(link, tcp_waiter_t, link));
    ucs_list_init(&ep->waiters);
    tcp_buffer_release(&ep->out);
    ep->bulk_out.iov_len = 0;
}
