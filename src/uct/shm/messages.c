/* The shm transport's data path: send, poll and sleep. */
#include "ucs/clock.h"
#include "ucs/log.h"
#include "ucs/unix.h"
#include "uct/shm/hints.h"

#include <poll.h>

enum {
    POLL_BUDGET = 32,     /* messages from one ring in one poll */
    COLD_PER_POLL = 4,    /* quiet rings read in one poll */
    LONG_RINGS = 16,      /* of one writer that go past their fork for speed alone */
    LEAST_STREAM = 64,    /* messages with no empty poll between them */
    HOT_READS = 1 << 16,  /* of many busy rings, after which they are sorted before the tick */
    STREAM_LEAD = 2500,   /* nanoseconds that a reader gives its writer */
    IDLE_PATIENCE = 1024, /* most empty polls in a row between looks at the sockets */
    UNTIMED_POLLS = 32    /* polls in quick succession between looks at the clock */
};

/* Follows a store that the peer may be waiting for. The exchange pairs with that in shm_arm():
 * either the peer sees that store, or we see it asleep. */
static __attribute__((noinline)) ucs_status_t wake_peer(shm_ep_t *ep)
{
    if (atomic_exchange(&ep->theirs->asleep, 0))
        ucs_unix_send(ep->socket, "", 1, -1);
    return UCS_OK;
}

bool shm_make_room(shm_ep_t *ep, size_t length)
{
    shm_iface_t *iface = ep->iface;
    const bool was_long = ep->writer.is_long;
    const bool may_stream = !iface->answers && (was_long || iface->long_rings < LONG_RINGS);
    const bool has_room =
        ep->state == SHM_OPEN && ring_make_room(&ep->writer, length, may_stream, iface->answers);

    iface->long_rings += ep->writer.is_long - was_long;
    shm_errands_collect(ep);
    return has_room;
}

/* A message behind half of a long copy is not handed over: if the kernel refuses the peer that
 * half, its ring stands still until we poll. */
static __attribute__((noinline)) void *reserve_at_limit(shm_ep_t *ep, size_t length)
{
    if (shm_make_room(ep, length) && !ep->errands.halves)
        return ring_body(&ep->writer);
    ep->errands.hold_up_a_message = ep->errands.halves;
    ep->writer.limit = 0;
    ep->blocked = true;
    return NULL;
}

static void *shm_reserve(uct_ep_t *base, size_t length)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    if (ucs_likely(ep->state == SHM_OPEN && ring_fits(&ep->writer, length)))
        return ring_body(&ep->writer);
    return reserve_at_limit(ep, length);
}

/* A record that straddles one more cache line than it must takes half as long again to arrive. So
 * where the peer is waiting, or it costs no room, the next long one is made to start a line. */
static __attribute__((noinline)) ucs_status_t commit_long(shm_ep_t *ep, unsigned id, size_t length)
{
    const void *record = (const void *)ring_mark(ep->writer.data, ep->writer.position);
    const size_t size = ring_after(0, length, false);
    const bool is_overwritten = ep->iface->overwrites ? length > UCS_LEAST_OVERWRITE
                                                      : ep->iface->bypasses && size > MAX_CACHED;
    const bool is_run = id % RING_STREAMING < SHM_ERRAND && extends_run(ep, size);

    ring_commit(&ep->writer, id | (is_run && has_long_to_run(ep) ? RING_STREAMING : 0), length,
                size == UCS_CACHE_LINE || ep->iface->answers || is_overwritten);
    ep->pads = ep->iface->answers;
    const bool is_prepared = note_answer(ep, record, size, is_overwritten);
    ep->iface->idle_polls = ep->iface->unanswered = ep->iface->answers = 0;
    if (!is_prepared && !(is_run && ring_wipe_ahead(&ep->writer, size)))
        (is_overwritten ? ring_claim_end : ring_claim_ahead)(&ep->writer, size);
    if (ep->iface->burst > 1 && size <= RING_CLAIM_AHEAD / 2)
        ring_claim_again(&ep->writer, size);
    return ep->peer_sleeps ? wake_peer(ep) : UCS_OK;
}

UCS_INLINE ucs_status_t commit_short(shm_ep_t *ep, unsigned id, size_t length, bool is_padded)
{
    shm_iface_t *iface = ep->iface;

    ring_commit(&ep->writer, id, length, is_padded);
    iface->idle_polls = iface->unanswered = 0;
    iface->answers /= 2;
    ring_claim_ahead(&ep->writer, UCS_CACHE_LINE);
    if (iface->burst > 1)
        ring_claim_again(&ep->writer, UCS_CACHE_LINE);
    return ucs_unlikely(ep->peer_sleeps) ? wake_peer(ep) : UCS_OK;
}

static ucs_status_t shm_commit(uct_ep_t *base, unsigned id, size_t length)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    ep->iface->last = ep;
    ep->iface->caught_up = 0;
    if (++ep->iface->burst > LEAST_STREAM)
        id |= RING_STREAMING;
    if (length > RING_ALIGN - sizeof(uint64_t))
        return commit_long(ep, id, length);
    if (ucs_likely(!ep->pads))
        return commit_short(ep, id, length, false);
    ep->pads = false;
    return commit_short(ep, id, length, true);
}

static UCS_COLD unsigned refuse(shm_ep_t *ep)
{
    shm_end(ep, ucs_fail(UCS_ERR_IO_ERROR, "pid %d wrote a malformed shm record", (int)ep->pid));
    return 1;
}

/* An answer that the caller is spinning for goes back to it alone, since even a look at the next
 * record can miss the cache. */
static __attribute__((noinline)) unsigned drain(shm_ep_t *ep)
{
    shm_iface_t *iface = ep->iface;
    const uct_upcalls_t *upcalls = iface->base.upcalls;
    const size_t ahead = iface->unanswered >= POLL_BUDGET ? RING_READ_AHEAD : 0;
    unsigned budget = POLL_BUDGET, count = 0, flags = 0;
    ring_record_t record;

    if (!iface->unanswered && iface->idle_polls) {
        claim_for_reply(ep);
        stay_note_answer(&iface->stay, iface->idle_polls);
        budget = 1;
    }
    ep->heard = true;
    iface->answers = MOST_ANSWERS;
    for (; count < budget && ring_peek(&ep->reader, &record); count++) {
        flags = record.flags;
        iface->unanswered++;
        __builtin_prefetch((const char *)record.data + ahead);
        if (ucs_likely(record.length <= RING_MAX_MESSAGE && record.id < UCT_MESSAGE_IDS)) {
            ring_consume(&ep->reader, &record);
            if (!uct_deliver(upcalls, &ep->base, record.id, record.data, record.length))
                return refuse(ep);
        } else if (record.length == RING_TURN) {
            ring_turn(&ep->reader);
        } else {
            ucs_status_t status = shm_errands_serve(ep);
            if (status != UCS_OK)
                return status == UCS_ERR_NO_RESOURCE ? count : refuse(ep);
        }
        if (ring_credit(&ep->reader) && ep->peer_sleeps)
            wake_peer(ep);
    }
    iface->awaited.length = 0;
    if (budget == 1)
        expect_another(ep, ring_after(0, record.length, false));
    /* A lone message that its handler has answered is no stream. */
    if (flags & RING_STREAMING && count < POLL_BUDGET && (count > 1 || iface->unanswered))
        iface->caught_up = ucs_now();
    if (ucs_likely(count))
        return count;
    shm_end(ep, UCS_ERR_CONNECTION_RESET);
    return 1;
}

/* Whether drain() has a message to deliver, or the end to report. */
UCS_INLINE bool has_news(const shm_ep_t *ep)
{
    ring_record_t record;
    return ucs_likely(ep->state == SHM_OPEN) ? ring_peek(&ep->reader, &record)
                                             : ep->state == SHM_HUNG_UP;
}

/* Keeps the cost of a poll from growing with the peers that are quiet. */
static __attribute__((noinline)) void warm_some(shm_iface_t *iface)
{
    for (unsigned left = ucs_min(iface->count - iface->hot, COLD_PER_POLL); left; left--) {
        if (++iface->cursor >= iface->count || iface->cursor < iface->hot)
            iface->cursor = iface->hot;
        if (has_news(iface->eps[iface->cursor]))
            shm_set_hot(iface->eps[iface->cursor], true);
    }
}

UCS_INLINE unsigned poll_rings(shm_iface_t *iface)
{
    unsigned events = 0;

    if (iface->count > iface->hot)
        warm_some(iface);
    for (unsigned i = 0; i < iface->hot; i++)
        if (has_news(iface->eps[i]))
            events += drain(iface->eps[i]);
    return events;
}

/* Rings that have brought nothing since the last time count as quiet. */
static UCS_COLD void cool(shm_iface_t *iface)
{
    for (unsigned i = iface->hot; i-- > 0;) {
        if (!iface->eps[i]->heard)
            shm_set_hot(iface->eps[i], false);
        else
            iface->eps[i]->heard = false;
    }
    iface->hot_reads = 0;
}

static UCS_COLD unsigned attend(shm_iface_t *iface, uint64_t now)
{
    if (iface->tick && iface->tick != now)
        cool(iface);
    iface->tick = now;
    iface->answered = NULL;
    iface->awaited.length = 0;

    unsigned events = shm_attend_sockets(iface);
    return events ? events + poll_rings(iface) : 0;
}

/* The sockets cost a system call, so they are looked at once a tick, and oftener while idle. The
 * clock is read in every poll only as long as polls are ticks apart. Peers tend to connect at the
 * same time, so after each new connection the looks start close together. */
static __attribute__((noinline)) unsigned keep_time(shm_iface_t *iface)
{
    uint64_t now = ucs_now_coarse();
    bool has_ticked = now != iface->tick;

    iface->hot_reads += iface->hot > COLD_PER_POLL ? iface->hot * UNTIMED_POLLS : 0;
    if (iface->hot_reads > HOT_READS)
        cool(iface);
    iface->untimed_polls = has_ticked ? 0 : ucs_min(iface->patience / 4, UNTIMED_POLLS);
    if (!has_ticked && iface->idle_polls < iface->patience)
        return 0;
    iface->patience = ucs_min(iface->patience + iface->patience / 2 + 1, IDLE_PATIENCE);
    iface->idle_polls = !!iface->idle_polls;
    return attend(iface, now);
}

UCS_INLINE void idle(shm_iface_t *iface)
{
    iface->burst = 0;
    claim_while_idle(iface);
    /* Without a busy ring it is one of several things that the caller polls. */
    if (iface->idle_polls > 1 && iface->hot)
        ucs_cpu_relax();
    ucs_cache_fetch(iface->awaited.address, iface->awaited.length);
}

UCS_INLINE unsigned poll_once(shm_iface_t *iface)
{
    unsigned events = poll_rings(iface);

    if (ucs_unlikely(!ucs_list_is_empty(&iface->with_errands)))
        events += shm_errands_poll(iface);
    iface->idle_polls = events ? 0 : iface->idle_polls + 1;
    if (!events)
        idle(iface);
    if (ucs_unlikely(!iface->untimed_polls--))
        events += keep_time(iface);
    return events;
}

/* Polls the busy rings alone, and so sees an answer sooner than a caller's loop would. It starts
 * late: no answer can be there yet, and a look would take back the line that the peer has claimed
 * for it. */
UCS_INLINE unsigned watch(shm_iface_t *iface)
{
    ucs_cpu_relax();
    if (!iface->overwrites)
        ucs_cpu_relax();
    for (; iface->idle_polls <= STAY_WATCH_POLLS; iface->idle_polls++, idle(iface))
        for (unsigned i = 0; i < iface->hot; i++)
            if (has_news(iface->eps[i])) {
                const unsigned events = drain(iface->eps[i]);
                iface->idle_polls = 0;
                return events;
            }
    stay_watch_in_vain(&iface->stay);
    return 0;
}

static __attribute__((noinline)) unsigned stay_for_answer(shm_iface_t *iface)
{
    const unsigned seen = stay_watches(&iface->stay) ? watch(iface) : 0;

    if (seen || !stay_is_due(&iface->stay))
        return seen;

    uint64_t now = ucs_now();
    for (const uint64_t deadline = stay_deadline(&iface->stay, now); now < deadline;
         now = ucs_now()) {
        const unsigned events = poll_once(iface);
        if (events)
            return events;
    }
    stay_give_up(&iface->stay);
    return 0;
}

/* A reader on the heels of a stream takes each line from the writer just before it is written,
 * which slows the writer and so keeps the reader there. The pause counts as an empty poll, or two
 * sides that both paused would find no ring empty, and pass for streams ever after. */
static __attribute__((noinline)) void fall_back(shm_iface_t *iface)
{
    while (ucs_now() - iface->caught_up < STREAM_LEAD)
        ucs_cpu_relax();
    iface->caught_up = iface->burst = 0;
}

static unsigned shm_poll(uct_iface_t *base)
{
    shm_iface_t *iface = (shm_iface_t *)base;

    if (ucs_unlikely(iface->caught_up))
        fall_back(iface);
    if (ucs_unlikely(iface->stay.left_at))
        stay_learn(&iface->stay, ucs_now());
    const unsigned events = poll_once(iface);
    if (events >= POLL_BUDGET) /* some ring may hold more */
        iface->caught_up = 0;
    if (!events && iface->idle_polls == 1 && !iface->unanswered && iface->hot)
        return stay_for_answer(iface);
    return events;
}

static bool has_room_again(shm_ep_t *ep)
{
    bool has_room = ep->state == SHM_OPEN && ep->blocked && ring_refresh(&ep->writer);

    ep->blocked &= !has_room;
    return has_room;
}

static ucs_status_t shm_glance(uct_iface_t *base)
{
    shm_iface_t *iface = (shm_iface_t *)base;

    warm_some(iface);
    for (unsigned i = 0; i < iface->hot; i++)
        if (has_news(iface->eps[i]) || has_room_again(iface->eps[i]))
            return UCS_ERR_BUSY;
    return ucs_list_is_empty(&iface->with_errands) ? UCS_OK : UCS_ERR_BUSY;
}

static ucs_status_t shm_arm(uct_iface_t *base)
{
    shm_iface_t *iface = (shm_iface_t *)base;
    struct pollfd sockets = { .fd = base->event_fd, .events = POLLIN };
    bool busy =
        iface->dialling || !ucs_list_is_empty(&iface->with_errands) || poll(&sockets, 1, 0) != 0;

    iface->tick = iface->untimed_polls = 0;
    for (unsigned i = 0; i < iface->count && !busy; i++) {
        shm_ep_t *ep = iface->eps[i];
        if (ep->state == SHM_OPEN)
            atomic_exchange(&ep->mine->asleep, 1);
        busy = has_room_again(ep);
        if (has_news(ep)) {
            shm_set_hot(ep, true);
            busy = true;
        }
    }
    return busy ? UCS_ERR_BUSY : UCS_OK;
}

const uct_transport_t uct_shm = {
    .name = "shm",
    .reach = UCT_REACH_HOST,
    .md_open = shm_md_open,
    .md_close = uct_md_free,
    .reg = shm_reg,
    .dereg = shm_dereg,
    .attach = shm_attach,
    .detach = shm_detach,
    .iface_open = shm_iface_open,
    .iface_close = shm_iface_close,
    .poll = shm_poll,
    .arm = shm_arm,
    .glance = shm_glance,
    .connect = shm_connect,
    .disconnect = shm_disconnect,
    .reserve = shm_reserve,
    .commit = shm_commit,
    .settle = shm_settle,
    .borrow = shm_borrow,
    .give_back = shm_give_back,
};
