/* Collectives without a root, in which each pair of ranks trades blocks in its boxes. */
#include "ucc/shm/boxes.h"
#include "ucc/shm/costs.h"

/* What a box holds of a block, once `done` bytes of each have passed. */
UCS_INLINE ucc_range_t boxed(const ucc_shm_t *shm, const ucc_blocks_t *blocks, unsigned rank,
                             size_t done)
{
    ucc_range_t block = ucc_block(blocks, rank);
    done = ucs_min(done, block.length);
    return (ucc_range_t){ block.offset + done, ucs_min(block.length - done, shm->box_bytes) };
}

/* Takes out of each box what the last round brought, and hands the peer its next part in it. */
UCS_INLINE void trade(ucc_request_t *request, ucc_shm_t *shm, bool takes, bool puts)
{
    const ucc_call_t *call = &request->call;
    size_t done = shm->swap.done, last = done - shm->box_bytes;
    bool reduces = call->kind & UCC_REDUCES;
    if (takes) {
        ucc_range_t own = boxed(shm, &call->sent, shm->rank, last);
        ucc_shm_take_operands(shm, 0, ucc_at(call->src, own.offset), own.length);
        if (reduces)
            ucc_reduce(request->kernel, ucc_at(call->dst, last), shm->operands, shm->size,
                       own.length);
    }
    for (unsigned i = 1; (puts || !reduces) && i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        ucc_range_t none = { 0 };
        ucc_range_t out = takes && !reduces ? boxed(shm, &call->received, peer, last) : none;
        ucc_range_t in = puts ? boxed(shm, &call->sent, peer, done) : none;
        ucc_shm_trade(request, ucc_shm_box(shm, 0, peer), ucc_at(call->dst, out.offset), out.length,
                      ucc_at(call->src, in.offset), in.length, in.length * (shm->size - 1),
                      shm->swap.streams);
    }
    if (!puts)
        return;
    ucc_shm_publish(request);
    ucc_range_t own = boxed(shm, &call->received, shm->rank, done);
    if (!call->in_place && !(call->kind & (UCC_REDUCES | UCC_PAIRWISE)))
        ucc_shm_deliver(request, ucc_at(call->dst, own.offset),
                        ucc_at(call->src, boxed(shm, &call->sent, shm->rank, done).offset),
                        own.length, shm->swap.streams);
    shm->swap.done += shm->box_bytes;
}

/* It ends with `done` at 0, as the next call needs it. */
static ucc_status_t swap_all(ucc_request_t *request, ucc_shm_t *shm)
{
    if (!shm->swap.done)
        trade(request, shm, false, true);
    ucc_status_t status;
    while ((status = ucc_shm_test_and_swap(request, shm->posted, 0)) == UCC_OK &&
           shm->swap.done < shm->swap.longest)
        trade(request, shm, true, true);
    if (status == UCC_OK) {
        trade(request, shm, true, false);
        shm->swap.done = 0;
    }
    if (shm->swap.streams)
        ucs_stream_fence();
    return status;
}

static ucc_status_t swap_progress(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    if (!shm->swap.done) {
        shm->swap.longest = ucc_blocks_longest(
            call->kind & UCC_SCATTERS ? &call->sent : &call->received, shm->size);
        shm->swap.streams = ucc_shm_streams(shm, call->bytes) && !ucc_call_trades_in_place(call);
    }
    return swap_all(request, shm);
}

/* What a rank sends, as it tells the others in the first round of an uneven all-to-all. */
typedef struct {
    uint64_t longest, total;
} load_t;

UCS_INLINE load_t load_of(const ucc_shm_t *shm, unsigned rank)
{
    load_t load;
    memcpy(&load, ucc_shm_slot(shm, shm->posted, rank)->data, sizeof load);
    return load;
}

/* Between two ranks, `longest` is the block's length, and a short one goes in the slot. */
UCS_INLINE bool is_in_slot(const ucc_shm_t *shm, size_t length)
{
    return shm->size == 2 && sizeof(load_t) + length <= UCC_PAIRED_BYTES;
}

/* A box starts with the length of its block. */
static void put_short_blocks(ucc_request_t *request, ucc_shm_t *shm, size_t limit)
{
    const ucc_call_t *call = &request->call;
    load_t load = { 0, ucc_block(&call->received, shm->rank).length };
    for (unsigned i = 1; i < shm->size; i++) {
        ucc_range_t block = ucc_block(&call->sent, ucc_shm_peer(shm, i));
        load = (load_t){ ucs_max(load.longest, block.length), load.total + block.length };
        if (is_in_slot(shm, block.length)) {
            ucc_slot_write(shm->next, sizeof load, ucc_at(call->src, block.offset), block.length);
            break;
        }
        char *box = ucc_shm_box(shm, 0, ucc_shm_peer(shm, i));
        size_t length = block.length >= limit ? 0 : block.length;
        memcpy(box, &block.length, sizeof block.length);
        ucs_copy(box + sizeof block.length, ucc_at(call->src, block.offset), length);
        if (length * (shm->size - 1) <= UCC_OFFER_BYTES)
            ucs_cache_offer(box, sizeof block.length + length);
    }
    ucc_shm_post(request, &load, sizeof load);
    ucc_shm_copy_own(request, call);
    shm->swap.longest = load.longest;
    shm->swap.total = load.total;
}

static ucc_status_t take_short_blocks(ucc_request_t *request, const ucc_shm_t *shm, size_t limit)
{
    const ucc_call_t *call = &request->call;
    size_t expected = ucc_block(&call->received, ucc_shm_peer(shm, 1)).length;
    if (is_in_slot(shm, expected))
        ucc_shm_fetch_with_flag(shm, shm->posted, !shm->rank, sizeof(load_t) + expected);
    ucc_status_t status = ucc_shm_test_and_swap(request, shm->posted, 0);
    for (unsigned i = 1; status == UCC_OK && !is_in_slot(shm, expected) && i < shm->size; i++) {
        size_t length = sizeof length + ucc_block(&call->received, ucc_shm_peer(shm, i)).length;
        ucs_cache_claim(ucc_shm_box(shm, 0, ucc_shm_peer(shm, i)),
                        length <= shm->claim_bytes ? length : 1);
    }
    for (unsigned i = 1; status == UCC_OK && i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        const char *data = ucc_shm_slot(shm, shm->posted, peer)->data + sizeof(load_t);
        size_t length = load_of(shm, peer).longest;
        if (!is_in_slot(shm, length)) {
            data = ucc_shm_box(shm, 0, peer) + sizeof length;
            memcpy(&length, data - sizeof length, sizeof length);
        }
        ucc_range_t block = ucc_block(&call->received, peer);
        if (ucs_unlikely(length != block.length))
            status = ucc_request_check_block(request, peer, length);
        else if (length < limit)
            ucs_copy(ucc_at(call->dst, block.offset), data, length);
    }
    return status;
}

/* Now all ranks know enough to weigh the long blocks, for which each round of boxes lasts as
 * long as its fullest. */
static void weigh_long_blocks(const ucc_team_t *team, ucc_shm_t *shm, size_t limit)
{
    load_t all = { shm->swap.longest, shm->swap.total }; /* the own slot is in another's cache */
    for (unsigned i = 1; i < shm->size; i++) {
        load_t load = load_of(shm, ucc_shm_peer(shm, i));
        all = (load_t){ ucs_max(all.longest, load.longest), all.total + load.total };
    }
    shm->swap.longest = 0;
    if (all.longest < limit)
        return;
    ucc_call_t mean = { .kind = UCC_COLL_TYPE_ALLTOALL, .bytes = all.total / team->size };
    ucc_call_t most = { .kind = UCC_COLL_TYPE_ALLTOALL,
                        .bytes = (mean.bytes + all.longest * shm->size) / 2 };
    if (ucc_shm_swap.cost(team, &most) < ucc_shm_direct.cost(team, &mean))
        shm->swap.longest = all.longest;
    shm->swap.streams = ucc_shm_streams(shm, mean.bytes);
}

ucc_status_t ucc_shm_swap_uneven(ucc_request_t *request, size_t limit)
{
    enum { PUT, TAKE, SWAP };
    ucc_shm_t *shm = request->team->shm;
    if (request->phase == PUT) {
        put_short_blocks(request, shm, limit);
        request->phase = TAKE;
    }
    if (request->phase == TAKE) {
        ucc_status_t status = take_short_blocks(request, shm, limit);
        if (status != UCC_OK)
            return status;
        size_t noted = is_in_slot(shm, shm->swap.longest) ? shm->swap.longest : 0;
        ucc_shm_claim_ahead(shm, &request->call, sizeof(load_t) + noted);
        weigh_long_blocks(request->team, shm, limit);
        request->phase = SWAP;
    }
    return shm->swap.longest ? swap_all(request, shm) : UCC_OK;
}

static double swap_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    if (!team->shm)
        return INFINITY;
    /* An all-reduce copies and reduces whole inputs, where slices would do half of that at most. */
    double block = ucc_shm_block_bytes(team, call);
    double box = (block + UCS_CACHE_LINE) * costs->handed_byte * 1.1;
    return ucc_chunks(block, team->shm->box_bytes) * costs->round + (team->size - 1) * box +
           ucc_shm_surplus_time(team, call, team->size - 1);
}

const ucc_algorithm_t ucc_shm_swap = { .name = "shm_swap",
                                       .collectives = UCC_ALL_KINDS &
                                                      ~(UCC_ROOTED | UCC_PAIRWISE | UCC_NO_DATA),
                                       .memories = UCC_HOST_MEMORY,
                                       .cost = swap_cost,
                                       .progress = swap_progress,
                                       .is_timed = true };
