/* Errands: short puts and gets of cma that the peer's poll does, at a fraction of a system call's
 * cost. Each travels as a record of the ring. If the peer leaves them waiting, their sender recalls
 * them and has the kernel copy after all.
 *
 * Errands are numbered. Whichever side locks the count `taken` does the next ones. During a recall
 * the peer's ring stands still, so that no later message overtakes a put. */
#include "ucs/clock.h"
#include "uct/shm/shm.h"

enum {
    MAX_LENGTH = 4096, /* past this, a second copy costs more than the call */
    LOCKED = 1,        /* the low bit of `taken` */
    STEP = 2,          /* between the numbers of errands */
    MAX_RUN = 16,      /* that the peer does under one lock */
    /* Copies by the kernel before the first errand and after each recall. They bound the share of
     * time that is lost in waiting for a peer which polls only now and then. */
    PAUSE = 16
};

#define PATIENCE (5 * UCS_USEC)

/* The data follows. A get or a refusal is answered here: a status in place of the address, and then
 * a zero region. A put is answered by `passed` alone, which leaves its line in both caches. */
typedef struct {
    _Atomic uint64_t region;
    uint64_t address;
} order_t;

typedef struct {
    ucs_list_t link;
    uct_completion_t *completion;
    order_t *order; /* NULL if the peer has no part in it */
    ucs_status_t status;
    bool writes;
    uint64_t number;
    uct_transfer_t transfer;
} errand_t;

static errand_t *errand_of(ucs_list_t *link)
{
    return ucs_container_of(link, errand_t, link);
}

/* --- The peer --- */

static bool is_errand(const ring_record_t *record)
{
    return (record->id == SHM_ERRAND_PUT || record->id == SHM_ERRAND_GET) &&
           record->length - sizeof(order_t) <= MAX_LENGTH;
}

static void carry_out(shm_ep_t *ep, const ring_record_t *record)
{
    order_t *order = (order_t *)record->data;
    const size_t length = record->length - sizeof *order;
    const bool writes = record->id == SHM_ERRAND_PUT;
    const uint64_t region = atomic_load_explicit(&order->region, memory_order_relaxed);
    void *place = (void *)__atomic_load_n(&order->address, __ATOMIC_RELAXED), *data = order + 1;
    ucs_status_t status =
        ep->iface->base.upcalls->admit(ep->base.owner, region, (uintptr_t)place, length, writes);

    if (status == UCS_OK)
        uct_copy_once(writes ? place : data, writes ? data : place, length);
    if (writes && status == UCS_OK)
        return;
    order->address = -status;
    /* Publishes the answer to the acquire load in is_answered(). */
    atomic_store_explicit(&order->region, 0, memory_order_release);
}

ucs_status_t shm_errands_serve(shm_ep_t *ep)
{
    ring_record_t record;
    uint64_t taken = ep->errands.seen;
    unsigned left = MAX_RUN;

    if (!ring_peek(&ep->reader, &record) || !is_errand(&record))
        return UCS_ERR_IO_ERROR;
    /* A failure acquires what the sender's recall has copied. */
    bool is_ours = atomic_compare_exchange_strong(&ep->mine->taken, &taken, taken | LOCKED);
    if (taken & LOCKED && ep->state == SHM_OPEN)
        return UCS_ERR_NO_RESOURCE;
    do {
        if (is_ours)
            carry_out(ep, &record);
        ring_consume(&ep->reader, &record);
        ep->errands.seen += STEP;
    } while (is_ours && --left && ring_peek(&ep->reader, &record) && is_errand(&record));
    if (is_ours)
        atomic_store_explicit(&ep->mine->taken, ep->errands.seen, memory_order_release);
    /* Publishes the puts to the acquire load in is_answered(). */
    atomic_store_explicit(&ep->mine->passed, ep->errands.seen, memory_order_release);
    return UCS_OK;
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
    if (ep->errands.copies < PAUSE) {
        ep->errands.copies++;
        return false;
    }
    if (ep->errands.recalled &&
        atomic_load_explicit(&ep->theirs->passed, memory_order_relaxed) < ep->errands.recalled)
        return false;
    ep->errands.recalled = 0;
    return true;
}

bool shm_errand_post(shm_ep_t *ep, const uct_transfer_t *transfer, bool writes,
                     uct_completion_t *completion)
{
    if (transfer->length > MAX_LENGTH || transfer->is_lent || !transfer->id || ep->peer_sleeps ||
        ep->state != SHM_OPEN || !peer_polls(ep))
        return false;

    const size_t size = sizeof(order_t) + transfer->length;
    order_t *order = uct_shm.reserve(&ep->base, size);
    errand_t *errand = order ? ucs_pool_get(&ep->iface->errands) : NULL;
    if (!errand)
        return false;
    if (writes)
        ucs_copy(order + 1, transfer->buffer, transfer->length);
    atomic_store_explicit(&order->region, transfer->id, memory_order_relaxed);
    order->address = transfer->address;
    uct_shm.commit(&ep->base, writes ? SHM_ERRAND_PUT : SHM_ERRAND_GET, size);

    *errand = (errand_t){ .completion = completion,
                          .order = order,
                          .writes = writes,
                          .number = ep->errands.posted,
                          .transfer = *transfer };
    ep->errands.posted += STEP;
    enlist(ep, errand);
    return true;
}

/* It waits as an errand with nothing to do. */
ucs_status_t shm_settle(uct_ep_t *base, uct_completion_t *completion)
{
    shm_ep_t *ep = (shm_ep_t *)base;

    if (ucs_list_is_empty(&ep->errands.open) && ucs_list_is_empty(&ep->errands.answered))
        return UCS_OK;
    errand_t *errand = ucs_pool_get(&ep->iface->errands);
    if (!errand)
        return UCS_ERR_NO_MEMORY;
    *errand = (errand_t){ .completion = completion };
    enlist(ep, errand);
    return UCS_INPROGRESS;
}

static bool is_answered(const shm_ep_t *ep, const errand_t *errand)
{
    return errand->writes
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
            if (!errand->writes && errand->status == UCS_OK)
                ucs_copy(errand->transfer.buffer, order + 1, errand->transfer.length);
        }
        ucs_list_move(&ep->errands.answered, link);
        ep->errands.deadline = 0;
    }
}

/* Where the kernel refuses, the errands stay the peer's. */
static UCS_COLD void recall(shm_ep_t *ep)
{
    uint64_t taken = atomic_fetch_or(&ep->theirs->taken, LOCKED);

    ep->errands.deadline = 0;
    if (taken & LOCKED) /* the peer is at work */
        return;
    ucs_list_for_each (link, &ep->errands.open) {
        errand_t *errand = errand_of(link);
        if (!errand->order || errand->number < taken)
            continue;
        ep->errands.copies = 0;
        ucs_status_t status = cma_copy(ep, &errand->transfer, errand->writes);
        if (status == UCS_ERR_UNSUPPORTED)
            break;
        errand->status = status;
        errand->order = NULL;
        ep->errands.recalled = taken = errand->number + STEP;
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
        }
        if (ucs_list_is_empty(&ep->errands.open))
            ucs_list_detach(link);
        events += reported;
    }
    return events;
}

void shm_errands_forget(shm_ep_t *ep)
{
    ucs_list_t *const lists[] = { &ep->errands.open, &ep->errands.answered };

    for (size_t i = 0; i < ucs_static_array_size(lists); i++) {
        ucs_list_for_each_safe (link, lists[i])
            ucs_pool_put(errand_of(link));
        ucs_list_init(lists[i]);
    }
    ucs_list_detach(&ep->errands.link);
}
