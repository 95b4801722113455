/* Collectives in one round, in which each rank gets all that it needs. */
#include "ucc/shm/costs.h"

enum { DONE, POSTED }; /* the request's state: bytes finished, and whether a round is open */

/* Each rank that sends posts all its input in its slot, and the others take their blocks there. */

/* The part of a sender's input that it posts. One of two ranks leaves out its own block. */
UCS_INLINE ucc_range_t posted_by(const ucc_call_t *call, const ucc_shm_t *shm, unsigned sender)
{
    if (call->kind & UCC_SCATTERS && shm->size > 2)
        return (ucc_range_t){ 0, call->bytes };
    if (sender == shm->rank)
        return ucc_block(&call->sent, !sender);
    return (ucc_range_t){ 0, ucc_block(&call->received, sender).length };
}

/* Only an all-reduce may have an input of several slots, of which `done` bytes are finished. */
UCS_INLINE size_t part_in_slot(const ucc_call_t *call, size_t length, size_t done)
{
    return call->kind == UCC_COLL_TYPE_ALLREDUCE ? ucs_min(length - done, UCC_SLOT_BYTES) : length;
}

UCS_INLINE size_t slot_bytes(const ucc_call_t *call, const ucc_shm_t *shm, unsigned sender,
                             size_t done)
{
    return call->kind & UCC_NO_DATA ? 0
                                    : part_in_slot(call, posted_by(call, shm, sender).length, done);
}

/* Where a sender's slot has this rank's block. */
UCS_INLINE const char *block_from(const ucc_call_t *call, const ucc_shm_t *shm, unsigned sender,
                                  size_t done)
{
    const char *data = ucc_shm_data(shm, shm->posted, sender, slot_bytes(call, shm, sender, done));
    if (!(call->kind & UCC_SCATTERS) || shm->size == 2)
        return data;
    return data + (call->sent.table ? call->sent.table[shm->rank].offset
                                    : shm->rank * call->received.length);
}

UCS_INLINE void board_take(const ucc_request_t *request, const ucc_call_t *call, size_t done)
{
    ucc_shm_t *shm = request->team->shm;
    /* No store can change a copy. */
    const ucc_shm_t view = { .rank = shm->rank,
                             .size = shm->size,
                             .posted = shm->posted,
                             .slots = shm->slots,
                             .bodies = shm->bodies,
                             .long_bodies = shm->long_bodies };
    size_t length = part_in_slot(call, ucc_block(&call->received, view.rank).length, done);
    if (call->kind & UCC_FROM_ROOT) {
        ucs_copy(call->dst, block_from(call, &view, call->root, 0), length);
        return;
    }
    /* So that the cache misses overlap. A block need not start a line. */
    bool is_far = view.size > 2 && slot_bytes(call, &view, view.rank, done) > UCC_NEAR_BYTES;
    size_t fetched =
        length + (call->kind & UCC_SCATTERS || length <= UCC_PAIRED_BYTES ? UCC_NEAR_BYTES : 0);
    for (unsigned i = 1; is_far && i < view.size; i++)
        ucs_cache_fetch(block_from(call, &view, ucc_shm_peer(&view, i), done), fetched);
    for (unsigned i = 1; i < view.size; i++) {
        unsigned rank = ucc_shm_peer(&view, i);
        ucc_range_t block = ucc_block(&call->received, rank);
        if (call->kind & UCC_REDUCES)
            shm->operands[rank] = block_from(call, &view, rank, done);
        else
            ucs_copy(ucc_at(call->dst, block.offset), block_from(call, &view, rank, 0),
                     block.length);
    }
    if (call->kind & UCC_REDUCES) {
        shm->operands[view.rank] =
            ucc_at(call->src, done + ucc_block(&call->sent, view.rank).offset);
        ucc_reduce(request->kernel, ucc_at(call->dst, done), shm->operands, view.size, length);
    }
}

UCS_INLINE ucc_status_t board(ucc_request_t *request, ucc_call_t call)
{
    ucc_shm_t *shm = request->team->shm;
    bool waited = request->state[POSTED], sends = ucc_call_sends(&call, shm->rank);
    bool receives = ucc_call_receives(&call, shm->rank);
    ucc_status_t status;
    for (size_t done = call.kind == UCC_COLL_TYPE_ALLREDUCE ? request->state[DONE] : 0;;) {
        size_t length = sends ? slot_bytes(&call, shm, shm->rank, done) : 0;
        if (!waited) {
            if (call.kind & UCC_ROOTED && (status = ucc_shm_run_ahead(request)) != UCC_OK)
                return status;
            ucc_shm_post(request, ucc_at(call.src, done + posted_by(&call, shm, shm->rank).offset),
                         length);
            request->state[POSTED] = true;
            /* While it waits anyway. */
            if (!(call.kind & UCC_ROOTED) && !ucc_shm_goes_abreast(shm, &call, length))
                ucc_shm_claim_far(shm, 1, length);
            if (!(call.kind & UCC_REDUCES) && call.kind & (UCC_GATHERS | UCC_SCATTERS) &&
                ucc_call_flows(&call, shm->rank, shm->rank))
                ucc_call_copy_own(&call, shm->rank);
        }
        if (receives) {
            unsigned first = ucc_shm_sender(shm, &call, 0);
            size_t coming = slot_bytes(&call, shm, first, done);
            ucc_shm_fetch_with_flag(shm, shm->posted, first, coming);
            if ((status = ucc_shm_test_senders(request, &call)) != UCC_OK)
                return status;
            if (!(call.kind & UCC_NO_DATA))
                board_take(request, &call, done);
            if (!waited && call.kind & UCC_ROOTED)
                ucc_shm_fetch_ahead(shm, &call, coming);
        }
        ucc_shm_claim_ahead(shm, &call, length);
        if (call.kind != UCC_COLL_TYPE_ALLREDUCE || (done += length) == call.bytes)
            return UCC_OK;
        request->state[DONE] = done;
        request->state[POSTED] = waited = false;
    }
}

static ucc_status_t board_progress(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    switch (call->kind) {
    case UCC_COLL_TYPE_ALLGATHER:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_ALLGATHER));
    case UCC_COLL_TYPE_ALLREDUCE:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_ALLREDUCE));
    case UCC_COLL_TYPE_ALLTOALL:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_ALLTOALL));
    case UCC_COLL_TYPE_BARRIER:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_BARRIER));
    case UCC_COLL_TYPE_BCAST:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_BCAST));
    case UCC_COLL_TYPE_GATHER:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_GATHER));
    case UCC_COLL_TYPE_REDUCE:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_REDUCE));
    case UCC_COLL_TYPE_SCATTER:
        return board(request, ucc_call_as(call, UCC_COLL_TYPE_SCATTER));
    default:
        return board(request, *call);
    }
}

static double board_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    double block = ucc_shm_block_bytes(team, call);
    double input = call->kind & UCC_SCATTERS && team->size > 2 ? call->bytes : block;
    /* One of uneven blocks may be all there is. Those of a part need not lie end to end. */
    if (!team->shm ||
        (call->kind & UCC_VARIES && (call->bytes > UCC_SLOT_BYTES || team->is_part)) ||
        (input > (call->kind & UCC_ROOTED ? ucc_shm_rooted_bytes(team->shm) : UCC_SLOT_BYTES) &&
         call->kind != UCC_COLL_TYPE_ALLREDUCE))
        return INFINITY;
    double surplus = ucc_shm_surplus_time(team, call, team->size - 1);
    if (call->kind & UCC_TO_ROOT)
        return costs->round + surplus + ucc_shm_collect_time(team, block);
    if (call->kind & UCC_ROOTED || input <= UCC_NEAR_BYTES ||
        ucc_shm_goes_abreast(team->shm, call, input))
        return costs->round + surplus;
    return ucc_chunks(input, UCC_SLOT_BYTES) * costs->round + surplus + input * costs->posted_byte +
           ((team->size - 1) * block + ucc_shm_crowd_bytes(team)) * costs->read_byte;
}

const ucc_algorithm_t ucc_shm_board = { "shm_board", UCC_ALL_KINDS & ~UCC_PAIRWISE, UCC_HOST_MEMORY,
                                        board_cost, board_progress };

/* A call of no bytes takes no round. A rank that disagrees waits for one, and so finds this rank's
 * next call in its place, or this one's note; or else the trails differ from then on. */
static ucc_status_t empty_progress(ucc_request_t *request)
{
    const ucc_shm_t *shm = request->team->shm;
    ucc_presence_t *own = &shm->presence[shm->rank];
    ucc_signature_copy(&own->empty, &request->signature);
    /* Pairs with ucc_shm_check_empties(). */
    __atomic_store_n(&own->empties, own->empties + 1, __ATOMIC_RELEASE);
    return UCC_OK;
}

/* The hierarchy may have a part's ranks meet by such a call. */
static double empty_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return team->shm && !team->is_part && !call->bytes ? 1 : INFINITY;
}

const ucc_algorithm_t ucc_shm_empty = { "shm_empty", UCC_ALL_KINDS & ~(UCC_NO_DATA | UCC_PAIRWISE),
                                        UCC_HOST_MEMORY, empty_cost, empty_progress };
