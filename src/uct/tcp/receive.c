/* Receiving. One read fetches many messages, and long data goes straight to its place. */
#include "uct/tcp/tcp.h"

#include <errno.h>

/* After data that had a place, more such data is likely to follow, and what is read ahead is
 * copied. So the read that ends it fetches only so much more. */
#define SHORT_READ 4096
/* And so many reads that wait for the next message take only a whole packet. If they left part of
 * one, Linux would acknowledge the later ones as they arrive, which within a machine is on the
 * sender's time. */
#define SHORT_READS 8
#define WAITING_READ 65536

UCS_INLINE bool is_landing(const tcp_ep_t *ep)
{
    return ep->landing->left | ep->landing->padding;
}

/* Where the next bytes go; nowhere if they are dropped. It is asked before each part, since the
 * memory may be gone by then. */
static struct iovec next_place(tcp_ep_t *ep)
{
    const uct_upcalls_t *upcalls = ep->iface->base.upcalls;
    tcp_landing_t *landing = ep->landing;
    size_t done = landing->length - landing->left;
    struct iovec run = { NULL, landing->left };
    if (!landing->is_wanted || !landing->left)
        return run;
    if (landing->frame.id == TCP_ID_PUT)
        run.iov_base = upcalls->locate(ep->base.owner, landing->head.id,
                                       landing->head.address + done, landing->left);
    else
        run = upcalls->landers[landing->frame.id]->place(ep->base.owner, &landing->head,
                                                         landing->length, done);
    landing->is_wanted = run.iov_base;
    if (!run.iov_base || run.iov_len > landing->left)
        run.iov_len = landing->left;
    return run;
}

/* Counts off up to `length` bytes of data and then of padding; returns how many. */
static size_t count_landed(tcp_ep_t *ep, size_t length)
{
    tcp_landing_t *landing = ep->landing;
    size_t data = ucs_min(length, landing->left);
    size_t padding = ucs_min(length - data, landing->padding);
    landing->left -= data;
    landing->padding -= padding;
    if (data && !landing->left && landing->frame.id != TCP_ID_PUT)
        ep->iface->base.upcalls->landers[landing->frame.id]->placed(ep->base.owner, &landing->head,
                                                                    landing->length);
    return data + padding;
}

/* Gives the landing its share of `length` bytes that were read ahead, and returns that. */
static size_t land(tcp_ep_t *ep, const char *data, size_t length)
{
    size_t done = 0;
    while (done < length && is_landing(ep)) {
        struct iovec run = next_place(ep);
        size_t part = ep->landing->left ? ucs_min(length - done, run.iov_len) : length - done;
        if (run.iov_base)
            ucs_copy(run.iov_base, data + done, part);
        done += count_landed(ep, part);
    }
    return done;
}

static bool start_put(tcp_ep_t *ep, const tcp_frame_t *frame)
{
    const tcp_put_t *put = (const tcp_put_t *)(frame + 1);
    if (frame->length < sizeof *put || frame->length - sizeof *put > put->length)
        return false;
    *ep->landing =
        (tcp_landing_t){ *frame, *put, ep->iface->base.upcalls->locate, put->length, put->length };
    land(ep, (const char *)(put + 1), frame->length - sizeof *put);
    if (ep->landing->left)
        ep->short_reads = SHORT_READS;
    return true;
}

/* For a frame that the buffer has only the start of. */
static bool start_message(tcp_ep_t *ep, const tcp_frame_t *frame)
{
    const uct_lander_t *lander =
        frame->id < UCT_MESSAGE_IDS ? ep->iface->base.upcalls->landers[frame->id] : NULL;
    size_t here = ep->in.tail - ep->in.head - sizeof *frame;
    if (!lander || here < lander->head_length || here + SHORT_READ > frame->length ||
        !lander->place(ep->base.owner, frame + 1, frame->length - lander->head_length, 0).iov_base)
        return false;
    size_t length = frame->length - lander->head_length;
    *ep->landing =
        (tcp_landing_t){ *frame, { 0 }, true, length, length, tcp_padding(frame->length) };
    memcpy(&ep->landing->head, frame + 1, lander->head_length);
    ep->in.head += sizeof *frame + lander->head_length;
    ep->short_reads = SHORT_READS;
    return true;
}

static UCS_COLD unsigned refuse(tcp_ep_t *ep, const tcp_frame_t *frame)
{
    ucs_log_error("tcp: pid %u sent a frame that makes no sense (kind %u, %u bytes); closing the "
                  "connection",
                  ep->peer.pid, frame->id, frame->length);
    tcp_ep_end(ep, UCS_ERR_IO_ERROR);
    return 1;
}

/* Delivers every whole frame in the buffer, and returns their number. */
static unsigned deliver(tcp_ep_t *ep)
{
    const uct_upcalls_t *upcalls = ep->iface->base.upcalls;
    tcp_buffer_t *in = &ep->in;
    for (unsigned count = 0;; count++) {
        if (ucs_unlikely(is_landing(ep)))
            in->head += land(ep, in->data + in->head, in->tail - in->head);
        if (in->tail - in->head < sizeof(tcp_frame_t))
            return count;
        /* A put's data, or a read that ended within padding, has shifted what follows. */
        if (ucs_unlikely(in->head % 8))
            tcp_buffer_shift(in, in->head);
        const tcp_frame_t *frame = (const tcp_frame_t *)(in->data + in->head);
        if (ucs_unlikely(frame->length > TCP_MESSAGE_MAX))
            return refuse(ep, frame);
        ep->nagle.is_asked = frame->wants_ack;
        if (in->tail - in->head < tcp_frame_size(frame->length)) {
            if (start_message(ep, frame))
                continue;
            return count;
        }
        in->head += tcp_frame_size(frame->length);
        if (!uct_deliver(upcalls, &ep->base, frame->id, frame + 1, frame->length) &&
            !(frame->id == TCP_ID_PUT ? start_put(ep, frame) : frame->id == TCP_ID_FILLER))
            return refuse(ep, frame);
    }
}

/* The buffer is empty during a landing. */
static ssize_t read_in_place(tcp_ep_t *ep, struct iovec run)
{
    uint64_t padding;
    ep->in.head = ep->in.tail = 0;
    struct iovec parts[] = { run, { &padding, ep->landing->padding }, { ep->in.data, SHORT_READ } };
    struct msghdr message = { .msg_iov = parts,
                              .msg_iovlen = run.iov_len < ep->landing->left ? 1 : 3 };
    ssize_t length = recvmsg(ep->fd, &message, 0);
    if (length > 0)
        ep->in.tail = length - count_landed(ep, length);
    return length;
}

static ssize_t read_ahead(tcp_ep_t *ep)
{
    tcp_buffer_t *in = &ep->in;
    if (in->head + tcp_frame_size(TCP_MESSAGE_MAX) > TCP_BUFFER)
        tcp_buffer_shift(in, in->head);
    bool is_short = ep->short_reads && !in->tail;
    ssize_t length =
        recv(ep->fd, in->data + in->tail, is_short ? WAITING_READ : TCP_BUFFER - in->tail, 0);
    if (length > 0) {
        in->tail += length;
        ep->short_reads -= is_short;
    }
    return length;
}

static UCS_COLD unsigned read_failed(tcp_ep_t *ep, int error)
{
    if (error == EFAULT)
        ucs_log_error("tcp: cannot receive from pid %u: the buffer is not writable", ep->peer.pid);
    tcp_ep_end(ep, ucs_socket_status(error));
    return 1;
}

static bool acquire_landing(tcp_ep_t *ep)
{
    if (!ep->landing && (ep->landing = ucs_pool_get(&ep->iface->landings)))
        *ep->landing = (tcp_landing_t){ 0 };
    return ep->landing;
}

unsigned tcp_receive(tcp_ep_t *ep)
{
    tcp_buffer_t *in = &ep->in;
    if (ucs_unlikely(!tcp_buffer_acquire(in, ep->iface) || !acquire_landing(ep))) {
        tcp_ep_end(ep, ucs_fail(UCS_ERR_NO_MEMORY, "tcp: no memory for a receive buffer"));
        return 1;
    }

    /* A message that has begun may have got a place since. No frame is whole, so none ends here. */
    if (in->tail)
        deliver(ep);
    unsigned events = 0;
    struct iovec run = next_place(ep);
    ssize_t length = run.iov_base ? read_in_place(ep, run) : read_ahead(ep);
    if (length > 0) {
        events = deliver(ep);
        events += !events;
    } else if (ucs_unlikely(length == 0 || (errno != EAGAIN && errno != EINTR))) {
        events = read_failed(ep, length ? errno : ep->error);
    }
    if (in->head == in->tail)
        tcp_buffer_release(in);
    if (!is_landing(ep)) {
        ucs_pool_put(ep->landing);
        ep->landing = NULL;
    }
    return events;
}
