/* Collectives with no staging: the kernel copies between the ranks' own buffers.
 *
 * To move a block, one rank offers its end of it, and the other copies. A root's peers
 * copy, though the root takes a share of the work.
 *
 * To reduce, a rank reads its part of the others' inputs, reduces it, and writes the result to
 * those that need it. */
#include "ucc/shm/costs.h"

/* Moves. */

#define CACHED_BLOCK (512 << 10) /* stays in a core's cache, with its copy */
#define PUSHED_BLOCK (256 << 10)
#define SERVED 4 /* a root of many ranks copies for one in so many */

enum { STEP, COPIED, AWAITED }; /* the request's state; the last two count peers */
enum { START, WITHOUT_OFFERS, WITH_OFFERS, COPYING };

typedef struct {
    char *address;
    size_t length;
    ucc_range_t part; /* what is copied of it */
} block_t;

UCS_INLINE size_t least_of(const ucc_request_t *request)
{
    return request->team->shm->direct_from[__builtin_ctz(request->call.kind)];
}

/* Whether a rank's copies go to the others, rather than come from them. */
static bool pushes(const ucc_request_t *request, unsigned rank)
{
    const ucc_call_t *call = &request->call;
    if (call->kind & UCC_ROOTED)
        return (rank == call->root) == !!(call->kind & UCC_FROM_ROOT);
    /* The one block of an allgather then stays in its owner's cache. But the owner of a longer one
     * would have more to copy than the others. */
    return call->kind == UCC_COLL_TYPE_ALLGATHER &&
           call->bytes >= (size_t)PUSHED_BLOCK * request->team->size;
}

/* How much of a peer's block the root copies. Among two ranks it has time left after its own block.
 * Among more, the others wait for their turns with its pages, while it needs none with theirs. */
static size_t root_share(const ucc_request_t *request, unsigned peer, size_t length)
{
    unsigned ranks = request->team->size;
    if (request->call.kind == UCC_COLL_TYPE_BCAST)
        return ucs_min(ucc_slice_bytes(length, ranks), length);
    if (ranks == 2)
        return length / (length <= CACHED_BLOCK ? 3 : 6) / UCS_CACHE_LINE * UCS_CACHE_LINE;
    bool serves = (peer + ranks - request->call.root) % ranks % SERVED == 0;
    return serves && length * ranks <= UCC_PAGE_TABLE_BYTES ? length : 0;
}

/* This rank's end of the block that `copier` copies from or to `owner`; empty if there is none. */
static block_t end_of(const ucc_request_t *request, unsigned copier, unsigned owner)
{
    const ucc_call_t *call = &request->call;
    bool copies = copier == request->team->rank, sent = copies == pushes(request, copier);
    unsigned peer = copies ? owner : copier;
    ucc_range_t block = sent ? ucc_call_sent(call, peer) : ucc_call_received(call, peer);
    ucc_range_t part = { 0, block.length };
    if (block.length < least_of(request))
        return (block_t){ 0 };
    if (call->kind & UCC_ROOTED && copier == call->root) {
        part.length = root_share(request, owner, block.length);
    } else if (call->kind & UCC_ROOTED) {
        part.offset = root_share(request, copier, block.length);
        part.length -= part.offset;
    }
    return (block_t){ ucc_at(sent ? call->src : call->dst, block.offset),
                      part.length ? block.length : 0, part };
}

/* The round that follows publishes the offers. */
static void offer_blocks(const ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    for (unsigned i = 1; i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        block_t block = end_of(request, peer, shm->rank);
        if (!block.length)
            continue;
        ucc_pair_t *pair = ucc_shm_pair(shm, shm->rank, peer);
        pair->address = (uintptr_t)block.address;
        pair->length = block.length;
        __atomic_store_n(&pair->offered, shm->posted + 1, __ATOMIC_RELEASE);
    }
}

static ucc_status_t copy_block(ucc_request_t *request, unsigned owner, block_t block)
{
    const ucc_shm_t *shm = request->team->shm;
    const ucc_pair_t *offer = ucc_shm_pair(shm, owner, shm->rank);
    __builtin_prefetch(offer);
    ucc_status_t status = ucc_shm_test_rank(request, shm->posted, owner);
    if (status != UCC_OK)
        return status;
    /* A root that expects another length fails the team when it reads this rank's letter. */
    request->awaited = owner;
    if (__atomic_load_n(&offer->offered, __ATOMIC_ACQUIRE) != shm->posted ||
        offer->length != block.length)
        return UCC_INPROGRESS;

    status =
        ucc_shm_reach(request, owner, pushes(request, shm->rank), block.address + block.part.offset,
                      offer->address + block.part.offset, block.part.length);
    if (status == UCC_OK) /* pairs with the load in finish_moves() */
        __atomic_store_n(&ucc_shm_pair(shm, shm->rank, owner)->copied, shm->posted,
                         __ATOMIC_RELEASE);
    return status;
}

static ucc_status_t finish_moves(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    for (uint64_t *i = &request->state[COPIED]; *i + 1 < shm->size; ++*i) {
        unsigned peer = ucc_shm_peer(shm, *i + 1);
        block_t block = end_of(request, shm->rank, peer);
        ucc_status_t status = block.length ? copy_block(request, peer, block) : UCC_OK;
        if (status != UCC_OK)
            return status;
    }
    for (uint64_t *i = &request->state[AWAITED]; *i + 1 < shm->size; ++*i) {
        unsigned peer = request->awaited = ucc_shm_peer(shm, *i + 1);
        if (end_of(request, peer, shm->rank).length &&
            __atomic_load_n(&ucc_shm_pair(shm, peer, shm->rank)->copied, __ATOMIC_ACQUIRE) !=
                shm->posted)
            return UCC_INPROGRESS;
    }
    return UCC_OK;
}

static uct_region_t exposed_block(const ucc_request_t *request, unsigned peer, bool writes)
{
    block_t block = end_of(request, peer, request->team->rank);
    return (uct_region_t){ block.address, writes == pushes(request, peer) ? block.length : 0 };
}

/* One round carries the signatures, the lengths, and the blocks that are too short. */
UCS_INLINE ucc_status_t move_short(ucc_request_t *request)
{
    if (request->call.kind == UCC_COLL_TYPE_ALLTOALLV)
        return ucc_shm_swap_uneven(request, least_of(request));
    return ucc_shm_stage(request, least_of(request));
}

static __attribute__((noinline)) ucc_status_t move_all(ucc_request_t *request)
{
    ucc_status_t status;
    if (request->state[STEP] == WITH_OFFERS) {
        if (!request->phase)
            offer_blocks(request);
        if ((status = move_short(request)) != UCC_OK)
            return status;
        if (request->call.kind == UCC_COLL_TYPE_ALLTOALLV && request->team->shm->swap.longest)
            return UCC_OK; /* the boxes have carried the long blocks too */
        request->state[STEP] = COPYING;
    }
    status = finish_moves(request);
    return status == UCC_INPROGRESS ? ucc_shm_relay(request, exposed_block) : status;
}

UCS_INLINE ucc_status_t move(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    uint64_t *step = &request->state[STEP];
    if (*step == START)
        *step = ucc_blocks_longest(&call->sent, request->team->size) < least_of(request) &&
                        ucc_blocks_longest(&call->received, request->team->size) < least_of(request)
                    ? WITHOUT_OFFERS
                    : WITH_OFFERS;
    if (*step != WITHOUT_OFFERS)
        return move_all(request);
    /* Its later posts need not measure the blocks again. A trace names what was chosen. */
    if (call->kind & UCC_ROOTED && request->algorithm == &ucc_shm_direct && request->is_plain)
        request->algorithm = &ucc_shm_staged;
    return move_short(request);
}

/* Reductions. */

/* The request's state: two rounds, the bytes of the own part that are done, and the copies of the
 * next tile that are. */
enum { FIRST_ROUND, LAST_ROUND, REDUCED, TILE_COPIES };

typedef struct {
    uint64_t src, dst;
} buffers_t;

/* One tile of each rank's input stays in the second cache. */
static size_t tile_bytes(unsigned ranks)
{
    return UCC_SCRATCH_BYTES / ranks / UCS_CACHE_LINE * UCS_CACHE_LINE;
}

static buffers_t buffers_of(const ucc_request_t *request, unsigned rank)
{
    buffers_t buffers;
    memcpy(&buffers,
           ucc_shm_data(request->team->shm, request->state[FIRST_ROUND], rank, sizeof buffers),
           sizeof buffers);
    return buffers;
}

/* `tile` is of the inputs, and its result belongs `place` bytes into the outputs. */
static ucc_status_t reduce_tile(ucc_request_t *request, ucc_range_t tile, size_t place)
{
    ucc_shm_t *shm = request->team->shm;
    const ucc_call_t *call = &request->call;
    char *scratch = shm->relay.scratch ? shm->relay.scratch : request->context->scratch;
    char *result = ucc_call_flows(call, shm->rank, shm->rank) ? ucc_at(call->dst, place) : scratch;
    uint64_t *copies = &request->state[TILE_COPIES], peers = shm->size - 1;
    ucc_status_t status;
    shm->operands[shm->rank] = ucc_at(call->src, tile.offset);
    while (*copies < peers) {
        unsigned i = *copies + 1, peer = ucc_shm_peer(shm, i);
        /* The output has room for one operand, unless it holds the input. */
        char *room = i == 1 && !call->in_place ? result : scratch + i * tile_bytes(shm->size);
        shm->operands[peer] = room;
        status = ucc_shm_reach(request, peer, false, room,
                               buffers_of(request, peer).src + tile.offset, tile.length);
        if (status != UCC_OK)
            return status;
        if (++*copies == peers)
            ucc_reduce(request->kernel, result, shm->operands, shm->size, tile.length);
    }
    for (; !(call->kind & UCC_SCATTERS) && *copies < 2 * peers; ++*copies) {
        unsigned peer = ucc_shm_peer(shm, *copies - peers + 1);
        if (ucc_call_flows(call, shm->rank, peer) &&
            (status = ucc_shm_reach(request, peer, true, result,
                                    buffers_of(request, peer).dst + place, tile.length)) != UCC_OK)
            return status;
    }
    *copies = 0;
    return UCC_OK;
}

static ucc_status_t reduce_part(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    const ucc_shm_t *shm = request->team->shm;
    bool scatters = call->kind & UCC_SCATTERS;
    ucc_range_t own =
        scatters ? ucc_call_sent(call, shm->rank)
                 : ucc_slice(call->bytes, ucc_slice_bytes(call->bytes, shm->size), shm->rank);
    size_t most = tile_bytes(shm->size);
    for (uint64_t *at = &request->state[REDUCED]; *at < own.length; *at += most) {
        ucc_range_t tile = { own.offset + *at, ucs_min(most, own.length - *at) };
        ucc_status_t status = reduce_tile(request, tile, scatters ? *at : tile.offset);
        if (status != UCC_OK)
            return status;
    }
    return UCC_OK;
}

static uct_region_t exposed_buffer(const ucc_request_t *request, unsigned peer, bool writes)
{
    const ucc_call_t *call = &request->call;
    bool gets = !(call->kind & UCC_SCATTERS) && ucc_call_flows(call, peer, request->team->rank);
    return (uct_region_t){ writes ? call->dst : (void *)call->src,
                           !writes || gets ? call->bytes : 0 };
}

static ucc_status_t reduce_between_rounds(ucc_request_t *request)
{
    uint64_t *state = request->state;
    if (!state[FIRST_ROUND]) {
        buffers_t mine = { (uintptr_t)request->call.src, (uintptr_t)request->call.dst };
        state[FIRST_ROUND] = ucc_shm_post(request, &mine, sizeof mine);
    }
    if (!state[LAST_ROUND]) {
        ucc_status_t status = ucc_shm_test(request, state[FIRST_ROUND]);
        if (status == UCC_OK)
            status = reduce_part(request);
        if (status != UCC_OK)
            return status;
        state[LAST_ROUND] = ucc_shm_publish(request);
    }
    return ucc_shm_test(request, state[LAST_ROUND]);
}

static __attribute__((noinline)) ucc_status_t reduce(ucc_request_t *request)
{
    ucc_status_t status = reduce_between_rounds(request);
    return status == UCC_INPROGRESS ? ucc_shm_relay(request, exposed_buffer) : status;
}

/* Both. */

/* Only its two ranks know a pairwise block, so they choose: the kernel copies it from the length at
 * which the kernel would be chosen if all blocks had it. */
static size_t least_to_copy(const ucc_team_t *team, unsigned kind)
{
    const ucc_algorithm_t *other = kind & UCC_ROOTED ? &ucc_shm_staged : &ucc_shm_swap;
    size_t most = kind & UCC_ROOTED ? 1ul << 30 : team->shm->box_bytes - UCS_CACHE_LINE;
    ucc_call_t even = { .kind = kind >> 1 }; /* each V form follows its even one */
    for (size_t length = UCC_SLOT_BYTES; length < most; length += length / 4) {
        even.bytes = length * team->size;
        if (ucc_shm_direct.cost(team, &even) < other->cost(team, &even))
            return length;
    }
    return most;
}

static UCS_COLD ucc_status_t first_call(ucc_request_t *request)
{
    ucc_status_t status = ucc_shm_probe(request);
    if (status != UCC_OK)
        return status;
    for (unsigned i = 0; i < UCC_KINDS; i++)
        request->team->shm->direct_from[i] =
            1u << i & UCC_PAIRWISE ? least_to_copy(request->team, 1u << i) : 1;
    return ucc_shm_direct.progress(request);
}

static ucc_status_t direct_progress(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    unsigned kind = request->call.kind;
    if (ucs_likely(shm->direct == UCC_DIRECT_WORKS))
        return kind & UCC_REDUCES ? reduce(request) : move(request);
    if (shm->direct == UCC_DIRECT_UNTRIED)
        return first_call(request);
    return (kind & ucc_shm_slices.collectives ? ucc_shm_slices : ucc_shm_staged).progress(request);
}

static double direct_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    unsigned kind = call->kind, peers = team->size - 1;
    if (!team->shm || !tile_bytes(team->size) || ucc_call_trades_in_place(call))
        return INFINITY;
    if (kind & UCC_PAIRWISE)
        return costs->round / 2; /* it stages what is better staged */

    /* The copies of the busiest rank. */
    double copies = peers, length = (double)call->bytes / team->size, bytes = peers * length;
    double byte = costs->direct_byte * (peers == 1            ? 1
                                        : kind & UCC_REDUCES  ? 1.85
                                        : kind & UCC_SCATTERS ? 1.25
                                                              : 1.5);
    if (kind & (UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_SCATTER)) {
        double turns = fmin(peers * (1 - 1.0 / SERVED), UCC_PAGE_TABLE_BYTES / (length + 1));
        double wait = peers == 1 ? 0 : turns * ucc_shm_turn_time(team, length);
        return 2 * costs->round + wait + costs->direct_call +
               length * costs->direct_byte * (peers == 1 ? 0.7 : 1.25);
    }
    /* Past the caches, staging saves these a trip to memory. */
    if (call->bytes > costs->cache && (kind & UCC_REDUCES || peers > 1))
        byte *= 2;
    if (kind == UCC_COLL_TYPE_BCAST && peers > 1)
        bytes *= team->size;
    if (kind & (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE)) {
        copies *= 2;
        bytes += length * (kind == UCC_COLL_TYPE_REDUCE ? 1 : peers);
    }
    if (kind & UCC_REDUCES)
        copies *= 1 + floor(length / tile_bytes(team->size));
    return 2 * costs->round + copies * costs->direct_call + bytes * byte;
}

const ucc_algorithm_t ucc_shm_direct = { .name = "shm_direct",
                                         .collectives = UCC_ALL_KINDS & ~UCC_NO_DATA,
                                         .memories = UCC_HOST_MEMORY,
                                         .cost = direct_cost,
                                         .progress = direct_progress,
                                         .stop = ucc_shm_is_out_of_reach,
                                         .is_timed = true };
