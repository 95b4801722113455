/* The tcp transport's own objects.
 *
 * The helper thread makes connections (dial.c, answer.c), watches them (check.c) and ends them
 * (linger.c).
 * Once an endpoint has its socket, or never will, it is posted as news. From when the worker reads
 * that (poll.c), the worker alone moves its data (send.c, receive.c). */
#ifndef UCT_TCP_H
#define UCT_TCP_H

#include "ucs/clock.h"
#include "ucs/gate.h"
#include "ucs/inbox.h"
#include "ucs/log.h"
#include "ucs/pool.h"
#include "ucs/vigil.h"
#include "uct/tcp/wire.h"

#define TCP_BUFFER (TCP_MESSAGE_MAX + (128 << 10))
#define TCP_HOT 3

/* Some of AMD's processors copy at a fifth of the speed between offsets in two pages that differ by
 * less than 32 bytes. The kernel's buffers start a page, and long ones of malloc nearly do. So ours
 * start further in, and the user's data goes behind a filler of so many bytes. */
#define TCP_SKEW 2048
#define TCP_FILLER 160

typedef struct tcp_md {
    uct_md_t base;
    tcp_routes_t own;
    uint32_t pids; /* as in an address */
} tcp_md_t;

/* Bytes on their way. An empty one has no `data`: that goes back to the interface's pool. */
typedef struct tcp_buffer {
    char *data;
    uint32_t head, tail;
} tcp_buffer_t;

/* Data that is read straight into its place: a put's, or what follows a long message's head. */
typedef struct tcp_landing {
    tcp_frame_t frame;
    tcp_put_t head; /* or the message's */
    bool is_wanted; /* else it is dropped */
    size_t length, left, padding;
} tcp_landing_t;

typedef struct tcp_waiter {
    ucs_list_t link;
    uint64_t position; /* it is done when this many bytes are sent */
    uct_completion_t *completion;
} tcp_waiter_t;

/* An endpoint's part in nagle.c. */
typedef struct tcp_nagle {
    uint32_t run;   /* the number of the last in which it wrote */
    uint16_t most;  /* bytes of a write that can share a packet */
    uint8_t writes; /* in that run */
    bool was_long;  /* the run before */
    bool asks;      /* our frames want an acknowledgement */
    bool is_on;
    bool is_asked; /* by the peer's last frame */
} tcp_nagle_t;

typedef struct tcp_iface tcp_iface_t;

typedef struct tcp_ep {
    uct_ep_t base;
    tcp_iface_t *iface;
    int fd; /* -1 until the handshake is through */
    /* The worker has yet to read the news. Until then the helper may write to the socket, so
     * `fd`, `error`, `sent` and the head and tail of `out` change only under its lock. */
    bool settling;
    bool ended;
    bool is_hot;
    bool unwatched; /* the epoll set refused it */
    int error;      /* the errno that ended sending, or 0 */
    /* The socket took less than it was offered. The helper writes this too, so it lies where no
     * compiler loads it in one word with `settling`. */
    bool blocked;
    uint8_t burst_allowance; /* how many messages of a burst are never held */
    uint8_t short_reads;     /* how many more reads fetch little, since data may have a place */
    uint8_t interest;        /* its events in the interface's epoll set; 0 if it is not in it */

    tcp_buffer_t out;
    struct iovec bulk_out; /* the rest of a put, which goes after `out` */
    uint64_t given, sent;  /* bytes since the start */
    ucs_list_t waiters;    /* in the order of their positions */
    ucs_list_t link;       /* among the interface's news while it is settling, and then if due */
    uint64_t burst_time;   /* when the last message was given */
    uint32_t burst_poll;
    unsigned burst; /* messages since that poll */
    tcp_nagle_t nagle;

    tcp_buffer_t in;
    tcp_landing_t *landing; /* between two reads, NULL unless data is landing */
    uint32_t turn, streak; /* the interface's turn at its last data, and how often that came soon */

    uct_identity_t peer;
    uint64_t pair;

    /* Under the helper's lock. */
    ucs_list_t connected_link;
    struct tcp_dial *dial;
    bool incoming; /* the peer's, and no connect has claimed it: `accepted` is to hear of it */
    bool suspect;  /* the other side was silent at the last check */
    bool cut, has_died;
    pid_t pid; /* the peer's, if it is of this host and namespace; else 0 */
    ucs_vigil_t vigil;
} tcp_ep_t;

/* An interface's writes since it last waited or paused. */
typedef struct tcp_run {
    uint64_t last_write;
    uint32_t number;
    unsigned lead; /* of writes over reads */
    unsigned count;
    tcp_ep_t *askers[8];
} tcp_run_t;

struct tcp_iface {
    uct_iface_t base;
    ucs_inbox_t inbox; /* endpoints that have settled */
    bool dozing;       /* long idle: the helper watches the epoll set in the worker's place */
    unsigned watched;  /* endpoints in the epoll set, which is `base.event_fd` */
    uint32_t polls;
    ucs_list_t due; /* endpoints with bytes to write, or completions to run, in the next poll */
    tcp_ep_t *hot[TCP_HOT]; /* read in every poll, without asking epoll */
    unsigned hots;
    uint32_t turn; /* counts the reads that brought data */
    uint64_t idle_polls, idle_since;
    tcp_run_t run;
    ucs_pool_t buffers, waiters, landings;

    /* Under the helper's lock. */
    ucs_list_t connected, dials, guests;
    ucs_list_t enrolled; /* among the interfaces of this process */
    ucs_watch_t doze;
    ucs_alarm_t alarm;
    uint64_t next_check;
    tcp_secrets_t secrets;
    ucs_gate_t gates[TCP_ROUTES];
};

UCS_INLINE tcp_iface_t *tcp_iface(uct_iface_t *iface)
{
    return ucs_container_of(iface, tcp_iface_t, base);
}

UCS_INLINE tcp_ep_t *tcp_ep(uct_ep_t *ep)
{
    return ucs_container_of(ep, tcp_ep_t, base);
}

UCS_INLINE const tcp_md_t *tcp_md(const tcp_iface_t *iface)
{
    return ucs_container_of(iface->base.md, tcp_md_t, base);
}

UCS_INLINE uint64_t tcp_timeout(const tcp_iface_t *iface)
{
    return iface->base.md->settings->tcp_timeout;
}

/* Gives it `data`, unless memory is short. */
UCS_INLINE bool tcp_buffer_acquire(tcp_buffer_t *buffer, tcp_iface_t *iface)
{
    char *object = buffer->data ? NULL : (char *)ucs_pool_get(&iface->buffers);
    if (object)
        buffer->data = object + TCP_SKEW;
    return buffer->data;
}

UCS_INLINE void tcp_buffer_release(tcp_buffer_t *buffer)
{
    if (buffer->data)
        ucs_pool_put(buffer->data - TCP_SKEW);
    *buffer = (tcp_buffer_t){ 0 };
}

/* Moves the bytes towards the front, by no more than `head`. */
UCS_INLINE void tcp_buffer_shift(tcp_buffer_t *buffer, size_t by)
{
    memmove(buffer->data, buffer->data + by, buffer->tail - by);
    buffer->head -= by;
    buffer->tail -= by;
}

/* --- ep.c --- */

ucs_status_t tcp_connect(uct_iface_t *iface, const uct_identity_t *peer, const void *address,
                         size_t address_length, uint64_t pair, uct_ep_t **ep);
void tcp_disconnect(uct_ep_t *ep);
tcp_ep_t *tcp_ep_new(tcp_iface_t *iface, const uct_identity_t *peer, uint64_t pair);
/* Whether a connection that `peer` makes with `pair` can serve as the endpoint's own. */
bool tcp_ep_joins(const tcp_ep_t *ep, const uct_identity_t *peer, uint64_t pair);
/* Ends the making of a connection, with its socket or with -1. Under the helper's lock. */
void tcp_ep_settle(tcp_ep_t *ep, int fd);
/* Stops all traffic, and tells the owner. Only from poll. */
void tcp_ep_end(tcp_ep_t *ep, ucs_status_t why);

/* --- dial.c, answer.c, check.c and linger.c: under the helper's lock, but for the last three ---
 */

ucs_status_t tcp_dial_start(tcp_ep_t *ep, const tcp_address_t *address);
void tcp_dial_stop(tcp_ep_t *ep);
/* As if every route had refused. */
void tcp_dial_give_up(tcp_ep_t *ep);
/* Our endpoint that is still dialling `peer` with `pair`, or NULL. */
tcp_ep_t *tcp_dial_find(tcp_iface_t *iface, const uct_identity_t *peer, uint64_t pair);
void tcp_dial_ring(tcp_iface_t *iface, uint64_t now);

void tcp_answer(ucs_gate_t *gate, int fd, const void *greeting);
/* Whether we have answered a connection that would join `ep`, and await its proof. */
bool tcp_answer_is_pending(const tcp_ep_t *ep);
void tcp_answer_stop(tcp_iface_t *iface);

/* Checks from now on that the other host of each connected endpoint still answers. */
void tcp_check_start(tcp_iface_t *iface);
void tcp_check_ring(tcp_iface_t *iface, uint64_t now);
/* Watches the process of the peer too, if its namespace `pids` is ours. */
void tcp_check_process(tcp_ep_t *ep, uint64_t pids);
/* Whether the other host has left what was sent unanswered for `time`. */
bool tcp_is_unanswered(int fd, uint64_t time);
/* The bytes in a queue of the socket, such as SIOCINQ. */
int tcp_queued(int fd, unsigned long queue);

/* Closes a connected socket so that all that was written to it still arrives. */
void tcp_linger(const tcp_ep_t *ep);
/* Has exit() release what the kernel holds for open endpoints. */
void tcp_linger_watch_exit(void);
/* These bracket the life of an interface. */
void tcp_linger_enrol(tcp_iface_t *iface);
void tcp_linger_finish(tcp_iface_t *iface);

/* --- poll.c --- */

unsigned tcp_poll(uct_iface_t *iface);
ucs_status_t tcp_arm(uct_iface_t *iface);
/* Brings the epoll set in line with the endpoint's state. */
void tcp_watch(tcp_ep_t *ep);
/* Has epoll watch the endpoint again, if it was hot. */
void tcp_cool(tcp_ep_t *ep);
void tcp_stop_dozing(tcp_iface_t *iface);

/* --- send.c --- */

void *tcp_reserve(uct_ep_t *ep, size_t length);
ucs_status_t tcp_commit(uct_ep_t *ep, unsigned id, size_t length);
ucs_status_t tcp_commit_from(uct_ep_t *ep, unsigned id, size_t length, const struct iovec *tail,
                             size_t runs);
ucs_status_t tcp_flush(uct_ep_t *ep, uct_completion_t *completion);
ucs_status_t tcp_put(uct_ep_t *ep, uct_transfer_t *transfer, uct_completion_t *completion);
/* Offers the socket all that is held. It touches nothing of the interface. */
void tcp_write(tcp_ep_t *ep);
/* Writes what is due, and runs the completions that it ends; returns the number of events. */
unsigned tcp_send_progress(tcp_ep_t *ep);
/* Forgets what is held, and its completions. */
void tcp_send_drop(tcp_ep_t *ep);

/* --- nagle.c --- */

void tcp_nagle_open(tcp_ep_t *ep);
/* After the socket was offered `length` bytes, and after a read that brought data. */
void tcp_nagle_note_write(tcp_ep_t *ep, size_t length);
void tcp_nagle_note_read(tcp_ep_t *ep, unsigned messages);
/* When the caller waits, or an endpoint stops: the kernel then holds nothing back. */
void tcp_nagle_end_run(tcp_iface_t *iface);

/* --- receive.c --- */

/* Reads once and delivers; returns the number of events. */
unsigned tcp_receive(tcp_ep_t *ep);

#endif
