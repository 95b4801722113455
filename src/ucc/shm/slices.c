/* All-reduce and reduce in two rounds, through boxes. A chunk of the buffer has one slice for each
 * rank. In a reduce, results go to the root alone.
 *
 *   trade:  put each other rank's slice of the input in the box for it         (round, swap)
 *   reduce: reduce the own slice from the boxes, and put the result in them    (round, swap)
 *   trade:  copy the others' results out, and put in the slices of a later chunk
 *
 * Two chunks are under way, one in each set of boxes, so that a rank has work while a round
 * travels: the turns are trade 0, trade 1, reduce 0, reduce 1, trade 2, trade 3, ... */
#include "ucc/shm/boxes.h"

/* The result is still in the first cache when it is copied to the boxes. */
#define TILE 4096

typedef struct {
    const char *src;
    char *dst;
    size_t length, slice_bytes;
} chunk_t;

/* Empty past either end of the buffer. */
static chunk_t chunk_at(const ucc_call_t *call, const ucc_shm_t *shm, size_t index)
{
    size_t whole = shm->box_bytes * shm->size;
    ucc_range_t range = ucc_slice(call->bytes, whole, index);
    return (chunk_t){ ucc_at(call->src, range.offset), ucc_at(call->dst, range.offset),
                      range.length, ucc_slice_bytes(range.length, shm->size) };
}

/* Whether results go past the caches. In place, their lines have just been read, and are cheap to
 * write where they are. */
static bool streams(const ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    return call->bytes >= request->team->shm->reduced_stream_from && !call->in_place;
}

static void trade(const ucc_request_t *request, size_t index)
{
    const ucc_shm_t *shm = request->team->shm;
    chunk_t next = chunk_at(&request->call, shm, index), last = { 0 };
    if (index >= UCC_BOX_SETS && ucc_call_flows(&request->call, shm->rank, shm->rank))
        last = chunk_at(&request->call, shm, index - UCC_BOX_SETS);
    for (unsigned i = 1; i < shm->size; i++) {
        unsigned peer = ucc_shm_peer(shm, i);
        char *box = ucc_shm_box(shm, index % UCC_BOX_SETS, peer);
        ucc_range_t out = ucc_slice(last.length, last.slice_bytes, peer);
        ucc_range_t in = ucc_slice(next.length, next.slice_bytes, peer);
        if (out.length <= shm->claim_bytes)
            ucs_cache_claim(box, out.length);
        ucc_shm_trade(request, box, ucc_at(last.dst, out.offset), out.length,
                      ucc_at(next.src, in.offset), in.length, next.length, streams(request));
    }
}

/* Reduces a tile of the boxes, and puts it wherever it is needed. */
static void reduce_tile(const ucc_request_t *request, unsigned set, char *dst, ucc_range_t tile,
                        size_t total)
{
    const ucc_call_t *call = &request->call;
    const ucc_shm_t *shm = request->team->shm;
    bool to_all = call->kind == UCC_COLL_TYPE_ALLREDUCE, keeps = to_all || shm->rank == call->root;
    char *result = ucc_shm_box(shm, set, keeps ? ucc_shm_peer(shm, 1) : call->root) + tile.offset;
    if (keeps && !to_all && !streams(request))
        result = dst;
    ucc_reduce(request->kernel, result, shm->operands, shm->size, tile.length);
    for (unsigned i = 2; to_all && i < shm->size; i++)
        ucc_shm_fill(ucc_shm_box(shm, set, ucc_shm_peer(shm, i)) + tile.offset, result, tile.length,
                     total);
    if (keeps && streams(request))
        request->context->stream(dst, result, NULL, tile.length);
    else if (to_all)
        memcpy(dst, result, tile.length);
    if (total <= UCC_OFFER_BYTES)
        ucs_cache_offer(result, tile.length);
}

static void reduce(const ucc_request_t *request, size_t index)
{
    ucc_shm_t *shm = request->team->shm;
    unsigned set = index % UCC_BOX_SETS;
    chunk_t chunk = chunk_at(&request->call, shm, index);
    ucc_range_t own = ucc_slice(chunk.length, chunk.slice_bytes, shm->rank);
    ucc_shm_take_operands(shm, set, ucc_at(chunk.src, own.offset), own.length);
    for (size_t at = 0, length; at < own.length; at += length) {
        length = ucs_min(TILE, own.length - at);
        reduce_tile(request, set, ucc_at(chunk.dst, own.offset + at), (ucc_range_t){ at, length },
                    chunk.length);
        for (unsigned rank = 0; rank < shm->size; rank++)
            shm->operands[rank] = ucc_at(shm->operands[rank], length);
    }
}

static size_t count_chunks(const ucc_call_t *call, const ucc_shm_t *shm)
{
    return (size_t)ucc_chunks(call->bytes, shm->box_bytes * shm->size);
}

static ucc_status_t slices_progress(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    uint64_t *turn = &request->state[0], *rounds = &request->state[1]; /* each set's open one */
    size_t chunks = count_chunks(&request->call, shm);
    ucc_status_t status = UCC_OK;
    for (size_t index; (index = *turn / 4 * 2 + *turn % 2) < chunks + UCC_BOX_SETS; ++*turn) {
        unsigned set = index % UCC_BOX_SETS;
        bool reduces = *turn & 2;
        if (index >= chunks && (reduces || !rounds[set]))
            continue;
        if (rounds[set] && (status = ucc_shm_test_and_swap(request, rounds[set], set)) != UCC_OK)
            break;
        if (reduces)
            reduce(request, index);
        else
            trade(request, index);
        rounds[set] = index < chunks ? ucc_shm_publish(request) : 0;
    }
    if (streams(request))
        ucs_stream_fence();
    return status;
}

static double slices_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    if (!team->shm)
        return INFINITY;
    double handed = 2.0 * call->bytes * (team->size - 1) / team->size;
    /* Other ways let the senders of a reduce run ahead. */
    size_t rounds = count_chunks(call, team->shm) + (call->kind & UCC_ROOTED ? 2 : 1);
    return rounds * costs->round + handed * costs->handed_byte;
}

const ucc_algorithm_t ucc_shm_slices = { .name = "shm_slices",
                                         .collectives =
                                             UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE,
                                         .memories = UCC_HOST_MEMORY,
                                         .cost = slices_cost,
                                         .progress = slices_progress,
                                         .is_timed = true };
