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

/* Each rank hands every other its block, in a box. */
static uint64_t swap_put(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    const ucc_shm_t *shm = request->team->shm;
    size_t done = shm->swap.done;
    for (unsigned i = 1; i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        ucc_range_t part = boxed(shm, &call->sent, peer, done);
        ucc_shm_fill(ucc_shm_box(shm, 0, peer), ucc_at(call->src, part.offset), part.length,
                     part.length * (shm->size - 1));
    }
    uint64_t round = ucc_shm_post(request, NULL, 0);
    ucc_range_t own = boxed(shm, &call->received, shm->rank, done);
    if (!call->in_place && !(call->kind & (UCC_REDUCES | UCC_PAIRWISE)))
        ucc_shm_deliver(request, ucc_at(call->dst, own.offset),
                        ucc_at(call->src, boxed(shm, &call->sent, shm->rank, done).offset),
                        own.length, shm->swap.streams);
    return round;
}

static void swap_take(const ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    size_t done = shm->swap.done;
    ucc_range_t own = boxed(shm, &call->sent, shm->rank, done);
    ucc_shm_take_operands(shm, 0, ucc_at(call->src, own.offset), own.length,
                          call->kind & UCC_REDUCES);
    if (call->kind & UCC_REDUCES) {
        ucc_reduce(request->kernel, ucc_at(call->dst, done), shm->operands, shm->size, own.length);
        return;
    }
    for (unsigned i = 1; i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        ucc_range_t part = boxed(shm, &call->received, peer, done);
        ucc_shm_deliver(request, ucc_at(call->dst, part.offset), shm->operands[peer], part.length,
                        shm->swap.streams);
    }
    if (shm->swap.streams)
        ucc_stream_fence();
}

/* It ends with `done` and `round` at 0, as the next call needs them. */
static ucc_status_t swap_all(ucc_request_t *request, ucc_shm_t *shm)
{
    do {
        if (!shm->swap.round)
            shm->swap.round = swap_put(request);
        ucc_status_t status = ucc_shm_test_and_swap(request, shm->swap.round, 0);
        if (status != UCC_OK)
            return status;
        swap_take(request);
        shm->swap.round = 0;
        shm->swap.done += shm->box_bytes;
    } while (shm->swap.done < shm->swap.longest);
    shm->swap.done = 0;
    return UCC_OK;
}

static ucc_status_t swap_progress(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    if (!shm->swap.round) {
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

/* A box starts with the length of its block. */
static void put_short_blocks(ucc_request_t *request, const ucc_shm_t *shm, size_t limit)
{
    const ucc_call_t *call = &request->call;
    ucc_range_t own = ucc_call_received(call, shm->rank);
    load_t load = { 0, own.length };
    for (unsigned i = 1; i < shm->size; i++) {
        ucc_range_t block = ucc_call_sent(call, ucc_shm_peer(shm, i));
        char *box = ucc_shm_box(shm, 0, ucc_shm_peer(shm, i));
        size_t length = block.length >= limit ? 0 : block.length;
        memcpy(box, &block.length, sizeof block.length);
        ucs_copy(box + sizeof block.length, ucc_at(call->src, block.offset), length);
        if (length * (shm->size - 1) <= UCC_OFFER_BYTES)
            ucs_cache_offer(box, sizeof block.length + length);
        load = (load_t){ ucs_max(load.longest, block.length), load.total + block.length };
    }
    ucc_shm_post(request, &load, sizeof load);
    bool streams = ucc_shm_streams(shm, load.total);
    ucc_shm_deliver(request, ucc_at(call->dst, own.offset),
                    ucc_at(call->src, ucc_call_sent(call, shm->rank).offset), own.length, streams);
    if (streams)
        ucc_stream_fence();
}

static ucc_status_t take_short_blocks(ucc_request_t *request, const ucc_shm_t *shm, size_t limit)
{
    const ucc_call_t *call = &request->call;
    ucc_status_t status = ucc_shm_test_and_swap(request, shm->posted, 0);
    for (unsigned i = 1; status == UCC_OK && i < shm->size; i++) {
        size_t length = sizeof length + ucc_call_received(call, ucc_shm_peer(shm, i)).length;
        ucs_cache_claim(ucc_shm_box(shm, 0, ucc_shm_peer(shm, i)),
                        length <= shm->claim_bytes ? length : 1);
    }
    for (unsigned i = 1; status == UCC_OK && i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        const char *box = ucc_shm_box(shm, 0, peer);
        size_t length;
        memcpy(&length, box, sizeof length);
        status = ucc_request_check_block(request, peer, length);
        if (status == UCC_OK && length < limit)
            ucs_copy(ucc_at(call->dst, ucc_call_received(call, peer).offset), box + sizeof length,
                     length);
    }
    return status;
}

/* Now all ranks know enough to weigh the long blocks, for which each round of boxes lasts as
 * long as its fullest. */
static void weigh_long_blocks(const ucc_team_t *team, ucc_shm_t *shm, size_t limit)
{
    load_t all = { 0 };
    for (unsigned rank = 0; rank < shm->size; rank++) {
        load_t load;
        memcpy(&load, ucc_shm_data(shm, shm->posted, rank, sizeof load), sizeof load);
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
    return ucc_chunks(block, team->shm->box_bytes) * costs->round + (team->size - 1) * box;
}

const ucc_algorithm_t ucc_shm_swap = { .name = "shm_swap",
                                       .collectives = UCC_ALL_KINDS &
                                                      ~(UCC_ROOTED | UCC_PAIRWISE | UCC_NO_DATA),
                                       .memories = UCC_HOST_MEMORY,
                                       .cost = swap_cost,
                                       .progress = swap_progress,
                                       .is_timed = true };
