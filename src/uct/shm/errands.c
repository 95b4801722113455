/* Errands: puts and gets of cma that are left to a peer which polls. A short one travels in the
 * ring, at a fraction of a system call's cost, and where the ring is quick so does a long one, in
 * pieces. Elsewhere the peer's kernel call copies half of it, beside ours, or in a stream every
 * other. If the peer leaves errands waiting, their sender recalls them and copies after all.
 *
 * Errands are numbered. Whichever side locks the count `taken` does the next ones. During a recall
 * the peer's ring stands still, so that no later message overtakes a put. */
#include "ucs/clock.h"
#include "uct/shm/shm.h"

enum {
    MOST_IN_RING = RING_MAX_MESSAGE - 64,
    MOST_PIECE = MOST_IN_RING / UCS_CACHE_LINE * UCS_CACHE_LINE,
    LEAST_LONE_SHARED = 32768,
    MOST_BY_TURNS = 131072,

    MAX_RUN = 16, /* errands that the peer does under one lock */
    /* Copies by the kernel, or pieces' worth of them, before the first errand and after each
     * recall. They bound the share of time that is lost in waiting for a peer which polls only now
     * and then. */
    PAUSE = 16,
    MOST_ALONE = 1 << 20, /* bytes between two looks at whether the peer has begun to poll */
    STREAM_TRIAL = 64     /* lone transfers between two looks at whether others follow */
};

#define PATIENCE (5 * UCS_USEC)

/* `most_lone` is for a kernel's call of so many nanoseconds. For each further one, a lone errand
 * pays for so many more bytes. */
#define QUICK_CALL 800
#define LONE_BYTE_RATE 8

/* Lengths are of a get, and of a put. A get's lines travel twice. */
typedef struct {
    size_t most_lone[2]; /* from here to LEAST_LONE_SHARED, an errand pays only in a stream */
    size_t most_in_pieces[2];
    bool waits_for_room; /* in a full ring, rather than have the kernel copy */
} limits_t;

static const limits_t *limits_of(const shm_ep_t *ep)
{
    static const limits_t slow = { { 512, 2048 }, { MOST_IN_RING, 18432 }, false };
    static const limits_t quick = { { SIZE_MAX, SIZE_MAX }, { SIZE_MAX, SIZE_MAX }, true };

    return ep->iface->overwrites ? &quick : &slow;
}

/* The data follows, or a half_t. All but a put with its data is answered here: a status in place of
 * the address, and then a zero region. For that put `passed` will do, which spares the line. */
typedef struct {
    _Atomic uint64_t region;
    uint64_t address;
} order_t;

typedef struct {
    uint64_t buffer, length;
} half_t;

typedef struct {
    ucs_list_t link;
    uct_completion_t *completion; /* or NULL */
    order_t *order;               /* NULL if the peer has no part in it */
    ucs_status_t status;
    uint8_t kind;
    uint64_t number;
    void *buffer;
    size_t length;
    uint64_t address;
} errand_t;

/* The bits of a record's id past SHM_ERRAND. */
enum { WRITES = 1, IS_HALF = 2, KINDS = 4 };

_Static_assert(SHM_ERRAND + KINDS <= RING_STREAMING, "a record's flags lie above its id");

static errand_t *errand_of(ucs_list_t *link)
{
    return ucs_container_of(link, errand_t, link);
}

/* --- The peer --- */

/* KINDS or more if it is no errand. */
static unsigned kind_of(const ring_record_t *record)
{
    const unsigned kind = record->id - SHM_ERRAND;
    const size_t size = record->length - sizeof(order_t);

    return (kind & IS_HALF ? size == sizeof(half_t) : size <= MOST_IN_RING) ? kind : KINDS;
}

/* False if the kernel refuses, which leaves the errand to its sender. */
static bool carry_out(shm_ep_t *ep, const ring_record_t *record, unsigned kind)
{
    order_t *order = (order_t *)record->data;
    const uint64_t region = atomic_load_explicit(&order->region, memory_order_relaxed);
    void *place = (void *)__atomic_load_n(&order->address, __ATOMIC_RELAXED), *data = order + 1;
    const half_t half =
        kind & IS_HALF ? *(volatile half_t *)data : (half_t){ 0, record->length - sizeof *order };
    const bool writes = kind & WRITES;
    ucs_status_t status = ep->iface->base.upcalls->admit(ep->base.owner, region, (uintptr_t)place,
                                                         half.length, writes);

    if (status == UCS_OK && !kind && half.length >= UCS_CACHE_LINE)
        ucs_copy_for_reader(data, place, half.length);
    else if (status == UCS_OK && !(kind & IS_HALF))
        uct_copy_once(writes ? place : data, writes ? data : place, half.length);
    else if (status == UCS_OK && atomic_load(&ep->theirs->closed)) /* as in shm_borrow() */
        status = UCS_ERR_CONNECTION_RESET;
    else if (status == UCS_OK)
        status =
            cma_copy(ep, &(uct_transfer_t){ place, half.length, .address = half.buffer }, !writes);

    if (status == UCS_ERR_UNSUPPORTED && kind & IS_HALF) {
        atomic_store(&ep->mine->is_refused, 1);
        return false;
    }
    if (kind != WRITES || status != UCS_OK) {
        order->address = -status;
        /* Publishes the answer to the acquire load in is_answered(). */
        atomic_store_explicit(&order->region, 0, memory_order_release);
    }
    return true;
}

static bool is_piece(unsigned kind, size_t length)
{
    return !(kind & IS_HALF) && length > MOST_IN_RING / 2;
}

static void pass(shm_ep_t *ep, const ring_record_t *record)
{
    ring_consume(&ep->reader, record);
    ep->errands.seen += SHM_ERRAND_STEP;
}

/* Under the lock. A half goes alone, so that the sender may recall the rest meanwhile, and so does
 * a piece, so that the sender has room for the next. */
static ucs_status_t run(shm_ep_t *ep, ring_record_t record, unsigned kind)
{
    unsigned left = kind & IS_HALF || is_piece(kind, record.length) ? 1 : MAX_RUN;

    do {
        if (!carry_out(ep, &record, kind))
            return UCS_ERR_NO_RESOURCE;
        pass(ep, &record);
    } while (--left && ring_peek(&ep->reader, &record) && (kind = kind_of(&record)) < IS_HALF);
    return UCS_OK;
}

ucs_status_t shm_errands_serve(shm_ep_t *ep)
{
    ucs_status_t status = UCS_OK;
    ring_record_t record;
    const unsigned kind = ring_peek(&ep->reader, &record) ? kind_of(&record) : KINDS;
    /* Acquires what the sender's recall has copied. */
    uint64_t taken = atomic_load_explicit(&ep->mine->taken, memory_order_acquire);

    if (kind >= KINDS || !(ep->iface->base.identity.transports & UCS_BIT(UCT_CMA)))
        return UCS_ERR_IO_ERROR;
    if (taken == ep->errands.seen && !(kind & IS_HALF && atomic_load(&ep->mine->is_refused)) &&
        atomic_compare_exchange_strong(&ep->mine->taken, &taken, taken | SHM_ERRANDS_LOCKED)) {
        status = run(ep, record, kind);
        atomic_store_explicit(&ep->mine->taken, ep->errands.seen, memory_order_release);
    } else if (taken > (ep->errands.seen | SHM_ERRANDS_LOCKED) || ep->state != SHM_OPEN) {
        pass(ep, &record);
    } else {
        return UCS_ERR_NO_RESOURCE;
    }
    /* Publishes the puts to the acquire load in is_answered(). */
    atomic_store_explicit(&ep->mine->passed, ep->errands.seen, memory_order_release);
    return status;
}

/* --- The sender --- */

void shm_errands_open(shm_iface_t *iface)
{
    ucs_list_init(&iface->with_errands);
    ucs_pool_open(&iface->errands, sizeof(errand_t), NULL, NULL);
}

static void enlist(shm_ep_t *ep, errand_t *errand)
{
    if (ucs_list_is_empty(&ep->errands.link))
        ucs_list_append(&ep->iface->with_errands, &ep->errands.link);
    ucs_list_append(&ep->errands.open, &errand->link);
}

/* A peer has polled since the last recall once it has passed those records. */
static bool peer_polls(shm_ep_t *ep)
{
    if (ep->errands.copies < PAUSE)
        return false;
    if (ep->errands.recalled &&
        atomic_load_explicit(&ep->theirs->passed, memory_order_relaxed) < ep->errands.recalled)
        return false;
    ep->errands.recalled = 0;
    return true;
}

static bool pays(shm_ep_t *ep, size_t length, bool writes)
{
    const bool is_stream = !ucs_list_is_empty(&ep->errands.open);
    const size_t most = limits_of(ep)->most_lone[writes];

    if (length <= most || length >= LEAST_LONE_SHARED ||
        (double)(length - most) <= (cma_call_time() - QUICK_CALL) * LONE_BYTE_RATE)
        return true;
    if (is_stream)
        ep->errands.lone = 0;
    return is_stream || ep->errands.lone++ % STREAM_TRIAL == 0;
}

/* NULL if there is no room. */
static errand_t *post(shm_ep_t *ep, const uct_transfer_t *transfer, unsigned kind)
{
    const size_t size = sizeof(order_t) + (kind & IS_HALF ? sizeof(half_t) : transfer->length);
    order_t *order =
        ring_fits(&ep->writer, size) || shm_make_room(ep, size) ? ring_body(&ep->writer) : NULL;
    errand_t *errand = order ? ucs_pool_get(&ep->iface->errands) : NULL;

    if (ep->errands.halves || (errand && kind & IS_HALF))
        ep->writer.limit = 0; /* so that reserve looks at them */
    if (!errand)
        return NULL;
    if (kind & IS_HALF)
        *(half_t *)(order + 1) = (half_t){ (uintptr_t)transfer->buffer, transfer->length };
    else if (kind & WRITES)
        uct_copy_to_message(order + 1, transfer->buffer, transfer->length);
    atomic_store_explicit(&order->region, transfer->id, memory_order_relaxed);
    order->address = transfer->address;
    uct_shm.commit(&ep->base, SHM_ERRAND + kind, size);

    *errand = (errand_t){ .order = order,
                          .kind = kind,
                          .number = ep->errands.posted,
                          .buffer = transfer->buffer,
                          .length = transfer->length,
                          .address = transfer->address };
    ep->errands.posted += SHM_ERRAND_STEP;
    ep->errands.halves += !!(kind & IS_HALF);
    enlist(ep, errand);
    return errand;
}

static ucs_status_t end_with(errand_t *errand, uct_completion_t *completion)
{
    errand->completion = completion;
    return UCS_INPROGRESS;
}

/* Copies what the errand leaves of a transfer. If that fails, the caller is told to try again, and
 * learns why once the peer is done. */
static ucs_status_t copy_rest(shm_ep_t *ep, errand_t *errand, const uct_transfer_t *rest,
                              bool writes, uct_completion_t *completion)
{
    if (!rest->length || cma_copy(ep, rest, writes) == UCS_OK)
        return end_with(errand, completion);
    ep->errands.has_failed = true;
    return UCS_ERR_NO_RESOURCE;
}

static size_t to_middle(const uct_transfer_t *transfer)
{
    return ucs_align_up(transfer->address + transfer->length / 2, UCS_CACHE_LINE) -
           transfer->address;
}

static uct_transfer_t cut_front(uct_transfer_t *transfer, size_t length)
{
    uct_transfer_t front = *transfer;

    front.length = length;
    transfer->buffer = (char *)transfer->buffer + length;
    transfer->address += length;
    transfer->length -= length;
    return front;
}

/* The last two pieces are about equal. A full ring is worth waiting for while it holds errands,
 * since those are either done or recalled. */
static ucs_status_t post_piece(shm_ep_t *ep, uct_transfer_t *transfer, bool writes,
                               uct_completion_t *completion)
{
    uct_transfer_t piece = *transfer;

    if (piece.length > MOST_IN_RING)
        piece.length = ucs_min(to_middle(transfer), MOST_PIECE);
    errand_t *errand = post(ep, &piece, writes);
    if (errand) {
        transfer->length = piece.length;
        return end_with(errand, completion);
    }
    return limits_of(ep)->waits_for_room && !ucs_list_is_empty(&ep->errands.open)
               ? UCS_ERR_NO_RESOURCE
               : cma_copy(ep, transfer, writes);
}

/* We copy the first `ours` bytes, and the peer's kernel call the others. */
static ucs_status_t share(shm_ep_t *ep, const uct_transfer_t *whole, size_t ours, bool writes,
                          uct_completion_t *completion)
{
    uct_transfer_t theirs = *whole;
    const uct_transfer_t front = cut_front(&theirs, ours);
    errand_t *errand = ep->errands.hold_up_a_message || atomic_load(&ep->theirs->is_refused)
                           ? NULL
                           : post(ep, &theirs, IS_HALF | writes);

    return errand ? copy_rest(ep, errand, &front, writes, completion) : cma_copy(ep, whole, writes);
}

/* In a stream, whole transfers by turns take half as many system calls as halves do. But two cores
 * that work on the same bytes are slower than one. */
static bool takes_turns(shm_ep_t *ep, const uct_transfer_t *transfer)
{
    if (transfer->length > MOST_BY_TURNS || ucs_list_is_empty(&ep->errands.open))
        return false;
    const errand_t *last = errand_of(ep->errands.open.prev);
    return last->address - transfer->address >= transfer->length &&
           transfer->address - last->address >= last->length;
}

static ucs_status_t copy_alone(shm_ep_t *ep, uct_transfer_t *transfer, bool writes)
{
    transfer->length = ucs_min(transfer->length, MOST_ALONE);
    ep->errands.copies = ucs_min(ep->errands.copies + 1 + transfer->length / MOST_PIECE, PAUSE);
    return cma_copy(ep, transfer, writes);
}

ucs_status_t shm_errand_or_copy(shm_ep_t *ep, uct_transfer_t *transfer, bool writes,
                                uct_completion_t *completion)
{
    if (ep->errands.has_failed && !ucs_list_is_empty(&ep->errands.open))
        return UCS_ERR_NO_RESOURCE;
    if (transfer->is_lent || !transfer->id || transfer->memory.type != UCS_MEMORY_TYPE_HOST ||
        ep->peer_sleeps || ep->state != SHM_OPEN || ep->errands.has_failed)
        return cma_copy(ep, transfer, writes);
    if (!peer_polls(ep) || !pays(ep, transfer->length, writes))
        return copy_alone(ep, transfer, writes);
    if (transfer->length <= limits_of(ep)->most_in_pieces[writes])
        return post_piece(ep, transfer, writes, completion);
    if (!takes_turns(ep, transfer))
        return share(ep, transfer, to_middle(transfer), writes, completion);
    shm_errands_collect(ep); /* the peer should have one in hand, and one to go on with */
    return ep->errands.halves < 2 ? share(ep, transfer, 0, writes, completion)
                                  : cma_copy(ep, transfer, writes);
}

/* It waits as an errand with nothing to do. */
ucs_status_t shm_settle(uct_ep_t *base, uct_completion_t *completion)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    if (ucs_list_is_empty(&ep->errands.open) && ucs_list_is_empty(&ep->errands.answered))
        return ep->errands.are_lost ? UCS_ERR_CONNECTION_RESET : UCS_OK;
    errand_t *errand = ucs_pool_get(&ep->iface->errands);
    if (!errand)
        return UCS_ERR_NO_MEMORY;
    *errand = (errand_t){ .completion = completion };
    enlist(ep, errand);
    return UCS_INPROGRESS;
}

static bool is_answered(const shm_ep_t *ep, const errand_t *errand)
{
    return errand->kind == WRITES
               ? atomic_load_explicit(&ep->theirs->passed, memory_order_acquire) > errand->number
               : !atomic_load_explicit(&errand->order->region, memory_order_acquire);
}

void shm_errands_collect(shm_ep_t *ep)
{
    ucs_list_for_each_safe (link, &ep->errands.open) {
        errand_t *errand = errand_of(link);
        const order_t *order = errand->order;

        if (order && !is_answered(ep, errand))
            return;
        if (order && !atomic_load_explicit(&order->region, memory_order_relaxed)) {
            errand->status = -(int)ucs_min(order->address, (uint64_t)-UCS_ERR_LAST);
            if (!errand->kind && errand->status == UCS_OK)
                ucs_copy(errand->buffer, order + 1, errand->length);
        }
        ep->errands.halves -= !!(errand->kind & IS_HALF);
        ucs_list_move(&ep->errands.answered, link);
        ep->errands.deadline = 0;
    }
}

/* Where the kernel refuses, the errands stay the peer's if that can do them. Pieces go one in each
 * poll, since the peer may be back soon, and would do the rest several times as fast. */
static UCS_COLD void recall(shm_ep_t *ep)
{
    uint64_t taken = atomic_fetch_or(&ep->theirs->taken, SHM_ERRANDS_LOCKED);

    ep->errands.deadline = 0;
    if (taken & SHM_ERRANDS_LOCKED) /* the peer is at work */
        return;
    ucs_list_for_each (link, &ep->errands.open) {
        errand_t *errand = errand_of(link);
        if (!errand->order || errand->number < taken)
            continue;
        ep->errands.copies = 0;
        ucs_status_t status = cma_copy(
            ep, &(uct_transfer_t){ errand->buffer, errand->length, .address = errand->address },
            errand->kind & WRITES);
        if (status == UCS_ERR_UNSUPPORTED &&
            !(errand->kind & IS_HALF && atomic_load(&ep->theirs->is_refused)))
            break;
        errand->status = status;
        errand->order = NULL;
        ep->errands.recalled = taken = errand->number + SHM_ERRAND_STEP;
        if (is_piece(errand->kind, errand->length))
            break;
    }
    atomic_store(&ep->theirs->taken, taken);
}

unsigned shm_errands_report(shm_ep_t *ep)
{
    unsigned count = 0;

    for (shm_errands_collect(ep); !ucs_list_is_empty(&ep->errands.answered); count++) {
        errand_t *errand = errand_of(ep->errands.answered.next);
        uct_completion_t *completion = errand->completion;
        const ucs_status_t status = errand->status;

        ucs_list_remove(&errand->link);
        ucs_pool_put(errand);
        if (completion)
            completion->done(completion, status);
    }
    return count;
}

unsigned shm_errands_poll(shm_iface_t *iface)
{
    unsigned events = 0;

    ucs_list_for_each_safe (link, &iface->with_errands) {
        shm_ep_t *ep = ucs_container_of(link, shm_ep_t, errands.link);
        unsigned reported = shm_errands_report(ep);

        if (!reported && !ep->errands.deadline) {
            ep->errands.deadline = ucs_now() + PATIENCE;
        } else if (!reported && ucs_now() > ep->errands.deadline) {
            recall(ep);
            reported = shm_errands_report(ep);
            /* What is left is overdue too, unless the peer answers any. */
            ep->errands.deadline = reported && !ucs_list_is_empty(&ep->errands.open);
        }
        ep->errands.hold_up_a_message &= ep->errands.halves > 0;
        if (ucs_list_is_empty(&ep->errands.open))
            ucs_list_detach(link);
        events += reported;
    }
    return events;
}

void shm_errands_forget(shm_ep_t *ep)
{
    ucs_list_t *const lists[] = { &ep->errands.open, &ep->errands.answered };

    ep->errands.are_lost |= !ucs_list_is_empty(&ep->errands.open);
    for (size_t i = 0; i < ucs_static_array_size(lists); i++) {
        ucs_list_for_each_safe (link, lists[i])
            ucs_pool_put(errand_of(link));
        ucs_list_init(lists[i]);
    }
    ucs_list_detach(&ep->errands.link);
}
