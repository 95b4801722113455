/* The memory that a team's ranks share, and the things that algorithms do with it.
 *
 * Rounds. Each rank posts a round in a slot that only it writes, with its call's signature and up
 * to UCC_SLOT_BYTES of data, and waits until all have posted it. A rank may have two rounds open;
 * it waits for them in order, and is done with a round's data before it posts again.
 * In a call with a root it may wait for fewer ranks, or none, and so run some rounds ahead. Its
 * data may then have up to ucc_shm_rooted_bytes().
 *
 * boxes.h and stages.h have the ways for what does not fit a slot. */
#ifndef UCC_SHM_SHM_H
#define UCC_SHM_SHM_H

#include "ucc/context.h"
#include "ucs/share.h"

#define UCC_SLOTS 32
#define UCC_SLOT_BYTES 1024
#define UCC_LONG_SLOT_BYTES (4096 + UCS_CACHE_LINE)
#define UCC_NEAR_BYTES 40 /* so much arrives in the same cache line as the round */
#define UCC_PAIRED_BYTES                                                                           \
    (UCC_NEAR_BYTES + UCS_CACHE_LINE) /* and so much with the line next to it */
#define UCC_BOX_SETS 2
#define UCC_REGIONS 16
#define UCC_REGION_BYTES (64 << 10) /* at least */
#define UCC_RELAY_BYTES (256 << 10)
#define UCC_SCRATCH_BYTES (1 << 20) /* the context's */

/* Writes of up to this many bytes reach a reader sooner if they are pushed out of the core. */
#define UCC_OFFER_BYTES 1024

typedef struct ucc_slot {
    uint64_t stamp; /* the low half of the round, and above it that of the team's trail */
    ucc_signature_t signature;
    char data[UCC_PAIRED_BYTES];  /* more than that lies in the slot's body instead */
    char gap[2 * UCS_CACHE_LINE]; /* processors fetch the lines around one that is read */
} ucc_slot_t;

typedef struct ucc_body {
    char data[UCC_SLOT_BYTES];
    char gap[UCS_CACHE_LINE];
} ucc_body_t;

/* These lie apart, so that a team of short calls never touches their pages. */
typedef struct ucc_long_body {
    char data[UCC_LONG_SLOT_BYTES];
    char gap[UCS_CACHE_LINE];
} ucc_long_body_t;

/* Only its rank writes it. */
typedef struct ucc_presence {
    uint32_t left;         /* it has failed or destroyed the team */
    uint32_t reaching;     /* it is copying from or to the others' own buffers */
    uint64_t kernel_round; /* it wants the GPU kernel for the call that begins with this round */
    uint64_t watched_at;   /* when it last looked out for deaths during a wait; see watch.c */
    uint64_t cpu;          /* on which it last waited on a crowded host, plus one */
    char gap[2 * UCS_CACHE_LINE - 32];
    uint64_t staged;       /* how many pieces it has put in its stage */
    ucc_signature_t empty; /* its last call of no bytes, which takes no round */
    uint64_t empties;      /* how many such calls it has made */
    char other_gap[2 * UCS_CACHE_LINE - 32];
} ucc_presence_t;

#define UCC_TURNS 8
#define UCC_PAGE_TABLE_BYTES (2 << 20) /* of a process lie under one of the kernel's locks */

/* Until when others will be pinning the pages of one of a rank's tables. Any rank writes it. */
typedef struct ucc_turn {
    uint64_t taken_until;
    char gap[2 * UCS_CACHE_LINE - 8];
} ucc_turn_t;

typedef struct ucc_piece {
    uint64_t address, length, writes;
} ucc_piece_t;

/* What one rank tells one other. Only the first writes it. */
typedef struct ucc_pair {
    uint64_t taken;           /* it is done with so many of the other's staged pieces */
    uint64_t offered, copied; /* the last rounds in which it offered a block, and copied one */
    uint64_t address, length; /* of that offer */
    char gap[UCS_CACHE_LINE - 40];
    uint64_t asked, served; /* how many pieces it has asked the other to relay, and has relayed */
    ucc_piece_t piece;      /* the last that it asked for */
    char other_gap[UCS_CACHE_LINE - 40];
} ucc_pair_t;

/* The running call of ucc_shm_stage(). */
typedef struct ucc_letter {
    uint64_t first; /* the number of its first staged piece */
    size_t limit;
    size_t prefix, stride;
    size_t pieces, written; /* of this rank's letter */
    size_t expected, read;  /* pieces of the longest that it receives */
    size_t copied;          /* bytes of its own block */
    unsigned cells;
    bool sends, receives, streams;
} ucc_letter_t;

typedef enum { UCC_DIRECT_UNTRIED, UCC_DIRECT_WORKS, UCC_DIRECT_DENIED } ucc_direct_t;

typedef struct ucc_shm {
    unsigned rank, size;
    uint64_t posted;              /* the last round; they count from 1 */
    uint64_t settled;             /* all ranks are known to have posted it */
    uint32_t last_length;         /* of the data in the slot of the last call */
    ucc_slot_t *next;             /* this rank's, of the round after `posted` */
    ucc_slot_t *slots;            /* [UCC_SLOTS][size] */
    ucc_body_t *bodies;           /* [size][UCC_SLOTS] */
    ucc_long_body_t *long_bodies; /* the same, of two ranks only */
    bool is_quick_pair;           /* two ranks, of which the first ucs_cpu_overwrites_quickly() */
    ucc_presence_t *presence;
    ucc_pair_t *pairs; /* [size][size] */
    ucc_turn_t *turns; /* [size][UCC_TURNS] */
    char *stages;      /* [size][UCC_REGIONS] */
    char *boxes;       /* [UCC_BOX_SETS][size][size] */
    char *relays;      /* [size]: each rank's room for the piece that it has asked for */
    size_t box_bytes, region_bytes;
    bool swapped[UCC_BOX_SETS];
    const void **operands; /* room for one for each rank */
    /* Results of this size would only wipe the caches, if they are moved and if reduced. */
    size_t stream_from, reduced_stream_from;
    size_t claim_bytes;    /* boxes up to this size are best claimed before they are read */
    size_t claim_stride;   /* and cells of a stage before they are written */
    size_t prefetch_bytes; /* a slot's data up to this size is fetched while polling */
    ucc_direct_t direct;   /* the same on all ranks */
    struct {
        uint64_t round;
        size_t done;
    } exchange;
    struct {
        size_t done, longest; /* bytes of a block; `done` are handed over */
        size_t total;         /* of all that this rank sends, if they are uneven */
        bool streams;
    } swap;
    struct {
        unsigned phase, peers;
        bool failed;
        char target; /* for the others to try */
    } probe;
    struct {
        size_t done;
        bool waits;
        char *scratch; /* in place of the context's, which cannot be kept during a wait */
    } relay;

    size_t direct_from[UCC_KINDS]; /* the least block that the kernel copies */
    ucc_letter_t letter;
    uint64_t staged; /* pieces, ever */
    struct {
        uint64_t taken; /* of this rank's pieces, as last seen */
        size_t mapped;  /* bytes of each of its regions */
    } * others;
    unsigned readers[UCC_REGIONS]; /* who reads what each region holds */

    ucs_import_t memory; /* rank 0 has made its segment */
    struct ucc_invitation *invitations;
} ucc_shm_t;

extern const ucc_algorithm_t ucc_shm_board, ucc_shm_swap, ucc_shm_slices, ucc_shm_direct,
    ucc_shm_staged, ucc_shm_timed, ucc_shm_tree, ucc_shm_empty;

/* Sets the sizes that all ranks agree on. The estimates read nothing else of a team's `shm`. */
void ucc_shm_set_sizes(ucc_shm_t *shm, const ucc_team_t *team);

/* The work of a team's first request. It sets the team's `shm` if all ranks can map it. */
ucc_status_t ucc_shm_join(ucc_request_t *request);

/* For a team that has come into use: its ranks would all fault on each page of slots at once. */
void ucc_shm_map_slots(const ucc_team_t *team);

/* ucc_exchange(), for a team that has `shm`. */
ucc_status_t ucc_shm_exchange(ucc_request_t *request, const void *mine, void *all, size_t size);

/* The work of shm_staged, for which it uses the request's `phase`. It leaves out the blocks between
 * two ranks that have `limit` bytes or more. */
ucc_status_t ucc_shm_stage(ucc_request_t *request, size_t limit);

/* An all-to-all of uneven blocks through boxes. It leaves out those of `limit` bytes or more, which
 * is at least a cache line less than a box holds; unless it sets `swap.longest`, on all ranks. */
ucc_status_t ucc_shm_swap_uneven(ucc_request_t *request, size_t limit);

/* Sets `direct`, and makes the context's `scratch`. A system may forbid copies between processes,
 * so all ranks try one. */
ucc_status_t ucc_shm_probe(ucc_request_t *request);

/* Copies from or to another rank's own memory. If the kernel has come to refuse that, the rank is
 * asked to relay the bytes: call again, with the same arguments, while UCC_INPROGRESS. */
ucc_status_t ucc_shm_reach(ucc_request_t *request, unsigned peer, bool writes, char *local,
                           uint64_t remote, size_t length);

/* What a peer may write, or else read, of this rank's buffers. */
typedef uct_region_t (*ucc_exposed_t)(const ucc_request_t *request, unsigned peer, bool writes);

/* The other side of that, for a rank that waits. It gives UCC_INPROGRESS unless it fails. */
ucc_status_t ucc_shm_relay(ucc_request_t *request, ucc_exposed_t exposed);

/* An algorithm's `stop`: this rank has left, so another that is copying soon ends. */
bool ucc_shm_is_out_of_reach(ucc_request_t *request);

/* Fails the request, since a rank's slot shows that it has made another call. */
ucc_status_t ucc_shm_disagrees(ucc_request_t *request, uint64_t round, unsigned rank)
    __attribute__((cold));

/* Fails a request whose awaited rank has made a call of no bytes in its place. That rank has waited
 * for no one, and may never make progress again. */
void ucc_shm_check_empties(ucc_request_t *request) __attribute__((cold));

/* Waits until no rank is more than a few rounds behind. */
ucc_status_t ucc_shm_catch_up(ucc_request_t *request);

/* Notes this rank's CPU. Whether the last round lacks ranks, and none that was last seen there. */
bool ucc_shm_awaits_other_cpus(const ucc_shm_t *shm);

/* Sequentially consistent, as is `reaching`: either a rank sees that this one has left before it
 * reaches for its buffers, or this one sees it reaching. */
UCS_INLINE void ucc_shm_leave(ucc_shm_t *shm)
{
    __atomic_store_n(&shm->presence[shm->rank].left, 1, __ATOMIC_SEQ_CST);
}

UCS_INLINE bool ucc_shm_has_left(const ucc_shm_t *shm, unsigned rank)
{
    return __atomic_load_n(&shm->presence[rank].left, __ATOMIC_SEQ_CST);
}

/* Between the dies of a quick pair, a stage takes twice as long as a long body. */
UCS_INLINE size_t ucc_shm_rooted_bytes(const ucc_shm_t *shm)
{
    return shm->is_quick_pair ? UCC_LONG_SLOT_BYTES : UCC_SLOT_BYTES;
}

/* Whether both lines of a slot change hands side by side, as those of a short answer do in a ring.
 * The far one is then claimed only just before the flag's. */
UCS_INLINE bool ucc_shm_goes_abreast(const ucc_shm_t *shm, const ucc_call_t *call, size_t length)
{
    return shm->is_quick_pair && !(call->kind & UCC_ROOTED) && length <= UCC_PAIRED_BYTES;
}

/* The other ranks for i = 1 to size - 1, in an order that is each rank's own. */
UCS_INLINE unsigned ucc_shm_peer(const ucc_shm_t *shm, unsigned i)
{
    return shm->rank + i < shm->size ? shm->rank + i : shm->rank + i - shm->size;
}

/* The ranks that send to one that receives, for i up to ucc_shm_senders(). */
UCS_INLINE unsigned ucc_shm_senders(const ucc_shm_t *shm, const ucc_call_t *call)
{
    return call->kind & UCC_FROM_ROOT ? 1 : shm->size - 1;
}

UCS_INLINE unsigned ucc_shm_sender(const ucc_shm_t *shm, const ucc_call_t *call, unsigned i)
{
    return call->kind & UCC_FROM_ROOT ? call->root : ucc_shm_peer(shm, i + 1);
}

UCS_INLINE ucc_slot_t *ucc_shm_slot(const ucc_shm_t *shm, uint64_t round, unsigned rank)
{
    return &shm->slots[round % UCC_SLOTS * shm->size + rank];
}

/* A processor reads on past the end of a body. Next to it lies one that is some rounds old, since
 * another rank's, or a coming one, would be taken from its writer. */
UCS_INLINE char *ucc_shm_body(const ucc_shm_t *shm, uint64_t round, unsigned rank, size_t length)
{
    const size_t index = (size_t)rank * UCC_SLOTS + -round * 11 % UCC_SLOTS;
    return length <= UCC_SLOT_BYTES ? shm->bodies[index].data : shm->long_bodies[index].data;
}

/* Where a rank's `length` bytes of a round are. */
UCS_INLINE char *ucc_shm_data(const ucc_shm_t *shm, uint64_t round, unsigned rank, size_t length)
{
    return length <= UCC_PAIRED_BYTES ? ucc_shm_slot(shm, round, rank)->data
                                      : ucc_shm_body(shm, round, rank, length);
}

/* Those of them that lie beyond the round's own cache line. */
UCS_INLINE uct_region_t ucc_shm_far(const ucc_shm_t *shm, uint64_t round, unsigned rank,
                                    size_t length)
{
    size_t near = length <= UCC_PAIRED_BYTES ? ucs_min(length, UCC_NEAR_BYTES) : 0;
    return (uct_region_t){ ucc_shm_data(shm, round, rank, length) + near, length - near };
}

UCS_INLINE void ucc_shm_fetch_far(const ucc_shm_t *shm, uint64_t round, unsigned rank,
                                  size_t length)
{
    if (length <= UCC_NEAR_BYTES)
        return;
    uct_region_t far = ucc_shm_far(shm, round, rank, length);
    ucs_cache_fetch(far.address, far.length);
}

/* Posts the next round, whose data is in place, and returns its number. */
UCS_INLINE uint64_t ucc_shm_publish(ucc_request_t *request)
{
    ucc_shm_t *shm = request->team->shm;
    uint64_t round = ++shm->posted;
    ucc_slot_t *slot = shm->next;
    shm->next = ucc_shm_slot(shm, round + 1, shm->rank);
    ucc_signature_copy(&slot->signature, &request->signature);
    /* Publishes the data, the boxes and the stage to ucc_shm_has_posted(). */
    __atomic_store_n(&slot->stamp, request->team->trail << 32 | (uint32_t)round, __ATOMIC_RELEASE);
    request->context->idle_polls = 0;
    return round;
}

/* Whether a sender pushes its lines out of its core. That takes time, which a root of many senders
 * saves, but which a stream of calls between two ranks does not have. */
UCS_INLINE bool ucc_shm_offers(const ucc_shm_t *shm, const ucc_call_t *call, size_t length)
{
    if (shm->size > 2)
        return call->kind & UCC_TO_ROOT;
    return length <= (call->kind & UCC_ROOTED ? UCC_OFFER_BYTES / 4 : UCC_OFFER_BYTES);
}

/* Writes from one of a slot's near bytes on. Those who poll take the flag's line back at once, so
 * all stores to it come last. */
UCS_INLINE void ucc_slot_write(ucc_slot_t *slot, size_t at, const void *data, size_t length)
{
    size_t near = UCC_NEAR_BYTES - at;
    if (length <= near) {
        ucs_copy(slot->data + at, data, length);
        return;
    }
    ucs_copy(slot->data + UCC_NEAR_BYTES, ucc_at(data, near), length - near);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    memcpy(slot->data + at, data, near);
}

/* ucc_shm_publish(), once `length` bytes of data are written. */
UCS_INLINE uint64_t ucc_shm_seal(ucc_request_t *request, size_t length)
{
    const ucc_shm_t *shm = request->team->shm;
    if (length > UCC_NEAR_BYTES && ucc_shm_offers(shm, &request->call, length)) {
        uct_region_t far = ucc_shm_far(shm, shm->posted + 1, shm->rank, length);
        ucs_cache_offer(far.address, far.length);
    }
    return ucc_shm_publish(request);
}

UCS_INLINE uint64_t ucc_shm_post(ucc_request_t *request, const void *data, size_t length)
{
    const ucc_shm_t *shm = request->team->shm;
    if (length <= UCC_PAIRED_BYTES)
        ucc_slot_write(shm->next, 0, data, length);
    else
        memcpy(ucc_shm_body(shm, shm->posted + 1, shm->rank, length), data, length);
    return ucc_shm_seal(request, length);
}

UCS_INLINE void ucc_shm_claim_far(const ucc_shm_t *shm, unsigned ahead, size_t length)
{
    if (length <= UCC_NEAR_BYTES)
        return;
    uct_region_t far = ucc_shm_far(shm, shm->posted + ahead, shm->rank, length);
    ucs_cache_claim(far.address, far.length);
}

/* The next call is likely to be like this one, or like the one before. A call with a root may end
 * sooner than a line comes, so it looks further ahead. */
UCS_INLINE void ucc_shm_claim_ahead(ucc_shm_t *shm, const ucc_call_t *call, size_t length)
{
    if (ucc_shm_goes_abreast(shm, call, length))
        ucc_shm_claim_far(shm, 1, length);
    ucs_cache_claim(shm->next, 1);
    if (ucs_unlikely(shm->last_length != length)) {
        ucc_shm_claim_far(shm, 1, shm->last_length);
        shm->last_length = length;
    }
    ucc_shm_claim_far(shm, 1, length);
    if (call->kind & UCC_ROOTED) {
        ucc_shm_claim_far(shm, 2, length);
        ucs_cache_claim(ucc_shm_slot(shm, shm->posted + 3, shm->rank), 1);
    }
}

UCS_INLINE bool ucc_shm_has_posted(const ucc_slot_t *slot, uint64_t round)
{
    return (uint32_t)__atomic_load_n(&slot->stamp, __ATOMIC_ACQUIRE) == (uint32_t)round;
}

/* Saves a few lines the second trip that would follow the flag's. With more lines or readers, it
 * would rather take them from their writer too early. */
UCS_INLINE void ucc_shm_fetch_with_flag(const ucc_shm_t *shm, uint64_t round, unsigned sender,
                                        size_t length)
{
    if (length <= shm->prefetch_bytes)
        ucc_shm_fetch_far(shm, round, sender, length);
}

/* Short calls of two ranks end sooner than a line comes. A sender that has posted the round after
 * next will have posted a further one by the time it is fetched; or two, unless it has a root's
 * work to do. */
UCS_INLINE void ucc_shm_fetch_in_pair(const ucc_shm_t *shm, const ucc_call_t *call, size_t length)
{
    unsigned sender = !shm->rank;
    uint64_t sure = shm->posted + 2, likely = sure + (call->kind & UCC_TO_ROOT ? 2 : 1);
    if (!ucc_shm_has_posted(ucc_shm_slot(shm, sure, sender), sure))
        return;
    __builtin_prefetch(ucc_shm_slot(shm, likely, sender));
    ucc_shm_fetch_far(shm, length <= UCC_PAIRED_BYTES ? likely : sure, sender, length);
}

/* For a rank that received without waiting, so that its senders may be calls ahead. After a long
 * one, it returns the slot of the next round if its only sender has posted that for a call of the
 * same kind; or else NULL. Fetching what is yet to be written would take it from its writer, and a
 * root of many readers cannot afford that. */
UCS_INLINE const ucc_slot_t *ucc_shm_fetch_ahead(const ucc_shm_t *shm, const ucc_call_t *call,
                                                 size_t length)
{
    if (shm->size == 2 && length <= UCC_SLOT_BYTES / 2) {
        ucc_shm_fetch_in_pair(shm, call, length);
        return NULL;
    }
    if (call->kind & UCC_TO_ROOT && shm->size > 2) {
        for (unsigned rank = 0; rank < shm->size; rank++) {
            __builtin_prefetch(ucc_shm_slot(shm, shm->posted + 2, rank));
            if (length <= UCC_SLOT_BYTES && rank != shm->rank)
                ucc_shm_fetch_far(shm, shm->posted + 2, rank, ucs_min(length, 4 * UCS_CACHE_LINE));
        }
        return NULL;
    }
    unsigned sender = ucc_shm_sender(shm, call, 0);
    const ucc_slot_t *slot = ucc_shm_slot(shm, shm->posted + 1, sender);
    __builtin_prefetch(slot);
    if (length <= UCC_NEAR_BYTES || !ucc_shm_has_posted(slot, shm->posted + 1) ||
        slot->signature.kind != __builtin_ctz(call->kind))
        return NULL;
    if (length <= ucc_shm_rooted_bytes(shm))
        ucc_shm_fetch_far(shm, shm->posted + 1, sender, length);
    return slot;
}

/* Comes before a round that may not be tested for all ranks, until it gives UCC_OK. A slot is free
 * once all have posted the second round after its last. This keeps three of them free: one for that
 * round, and two for whatever follows. */
UCS_INLINE ucc_status_t ucc_shm_run_ahead(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    return shm->posted + 5 > shm->settled + UCC_SLOTS ? ucc_shm_catch_up(request) : UCC_OK;
}

UCS_INLINE bool ucc_shm_agrees(const ucc_request_t *request, const ucc_slot_t *slot)
{
    return slot->stamp >> 32 == (uint32_t)request->team->trail &&
           ucc_signatures_agree(&slot->signature, &request->signature);
}

/* UCC_OK once all ranks have posted the round for the same call. */
UCS_INLINE ucc_status_t ucc_shm_test(ucc_request_t *request, uint64_t round)
{
    ucc_shm_t *shm = request->team->shm;
    const ucc_slot_t *slots = ucc_shm_slot(shm, round, 0);
    int late = request->awaited;
    /* Polling them all would keep taking lines from ranks that are about to write them. */
    if (late >= 0 && !ucc_shm_has_posted(&slots[late], round))
        return UCC_INPROGRESS;
    /* It looks at all, even after a late one, so that their cache misses overlap. */
    late = -1;
    for (unsigned rank = 0; rank < shm->size; rank++)
        if (rank != shm->rank && !ucc_shm_has_posted(&slots[rank], round))
            late = rank;
    request->awaited = late;
    if (late >= 0)
        return UCC_INPROGRESS;
    for (unsigned rank = 0; rank < shm->size; rank++)
        if (rank != shm->rank && ucs_unlikely(!ucc_shm_agrees(request, &slots[rank])))
            return ucc_shm_disagrees(request, round, rank);
    shm->settled = round;
    return UCC_OK;
}

/* The same for one rank. */
UCS_INLINE ucc_status_t ucc_shm_test_rank(ucc_request_t *request, uint64_t round, unsigned rank)
{
    ucc_shm_t *shm = request->team->shm;
    const ucc_slot_t *slot = ucc_shm_slot(shm, round, rank);
    request->awaited = rank;
    if (!ucc_shm_has_posted(slot, round))
        return UCC_INPROGRESS;
    if (shm->size == 2)
        shm->settled = round;
    return ucs_likely(ucc_shm_agrees(request, slot)) ? UCC_OK
                                                     : ucc_shm_disagrees(request, round, rank);
}

/* The same for the last round, and the ranks that send to this one, which receives. */
UCS_INLINE ucc_status_t ucc_shm_test_senders(ucc_request_t *request, const ucc_call_t *call)
{
    const ucc_shm_t *shm = request->team->shm;
    if (ucc_shm_senders(shm, call) == 1)
        return ucc_shm_test_rank(request, shm->posted, ucc_shm_sender(shm, call, 0));
    return ucc_shm_test(request, shm->posted);
}

UCS_INLINE ucc_pair_t *ucc_shm_pair(const ucc_shm_t *shm, unsigned writer, unsigned reader)
{
    return &shm->pairs[(size_t)writer * shm->size + reader];
}

/* Boxes and regions lie a little more than their size apart, to spread over the sets of a cache. */
#define UCC_BOX_GAP (5 * UCS_CACHE_LINE)

/* A result that `streams` goes past the caches, and needs ucs_stream_fence(). */
UCS_INLINE void ucc_shm_deliver(const ucc_request_t *request, char *to, const void *from,
                                size_t length, bool streams)
{
    if (streams && length)
        request->context->stream(to, (void *)from, NULL, length);
    else
        ucs_copy_steadily(to, from, length);
}

/* Whether results of so many bytes would only wipe the caches, in a call that moves them. */
UCS_INLINE bool ucc_shm_streams(const ucc_shm_t *shm, size_t bytes)
{
    return bytes >= shm->stream_from;
}

/* ucc_call_copy_own(), for a block that may be long. */
UCS_INLINE void ucc_shm_copy_own(const ucc_request_t *request, const ucc_call_t *call)
{
    const ucc_shm_t *shm = request->team->shm;
    ucc_range_t own = ucc_block(&call->received, shm->rank);
    bool streams = ucc_shm_streams(shm, own.length * (call->kind & UCC_GATHERS ? shm->size : 1));
    ucc_shm_deliver(request, ucc_at(call->dst, own.offset),
                    ucc_at(call->src, ucc_block(&call->sent, shm->rank).offset),
                    call->in_place ? 0 : own.length, streams);
    if (streams)
        ucs_stream_fence();
}

#endif
