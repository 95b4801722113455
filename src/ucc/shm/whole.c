/* Collectives in one round, in which each rank gets all that it needs. */
#include "ucc/shm/costs.h"

enum { DONE, ROUND }; /* the request's state: bytes finished, and the open round or 0 */

/* Each rank that sends posts all its input in its slot, and the others take their blocks there. */

UCS_INLINE size_t input_bytes(const ucc_call_t *call)
{
    return call->kind & UCC_SCATTERS ? call->bytes
                                     : ucs_max(call->sent.length, call->received.length);
}

/* Only an all-reduce may have an input of several slots, of which `done` bytes are finished. */
UCS_INLINE void board_take(const ucc_request_t *request, const ucc_call_t *call, size_t done,
                           size_t posted)
{
    ucc_shm_t *shm = request->team->shm;
    size_t length = ucs_min(call->received.length, posted);
    size_t offset = ucc_slot_offset(posted) + (call->kind & UCC_SCATTERS ? shm->rank * length : 0);
    const ucc_slot_t *slots = ucc_shm_slot(shm, shm->posted, 0);
    unsigned own = shm->rank, size = shm->size;
    if (call->kind & UCC_FROM_ROOT) {
        ucs_copy(call->dst, slots[call->root].data + offset, length);
        return;
    }
    /* So that the cache misses overlap. */
    for (unsigned rank = 0; size > 2 && posted > UCC_NEAR_BYTES && rank < size; rank++)
        ucc_prefetch(slots[rank].data + offset, length + UCC_NEAR_BYTES);
    for (unsigned rank = 0; rank < size; rank++) {
        if (call->kind & UCC_REDUCES)
            shm->operands[rank] = slots[rank].data + offset;
        else if (rank != own)
            ucs_copy(ucc_at(call->dst, rank * length), slots[rank].data + offset, length);
    }
    if (call->kind & UCC_REDUCES) {
        shm->operands[own] = ucc_at(call->src, done + offset - ucc_slot_offset(posted));
        ucc_reduce(request->kernel, ucc_at(call->dst, done), shm->operands, size, length);
    }
}

UCS_INLINE ucc_status_t board_with_root(ucc_request_t *request, const ucc_call_t *call)
{
    ucc_shm_t *shm = request->team->shm;
    bool from_root = call->kind & UCC_FROM_ROOT, is_root = shm->rank == call->root;
    bool waited = request->state[ROUND];
    size_t length = input_bytes(call), posted = from_root == is_root ? length : 0;
    ucc_status_t status;
    if (!waited) {
        if ((status = ucc_shm_run_ahead(request)) != UCC_OK)
            return status;
        request->state[ROUND] = ucc_shm_post(request, call->src, posted);
        if (is_root && call->kind & (UCC_GATHERS | UCC_SCATTERS))
            ucc_call_copy_own(call, shm->rank);
    }
    if (from_root != is_root) {
        ucc_shm_fetch_with_flag(shm, shm->posted, from_root ? call->root : ucc_shm_peer(shm, 1),
                                length);
        status = from_root ? ucc_shm_test_rank(request, shm->posted, call->root)
                           : ucc_shm_test(request, shm->posted);
        if (status != UCC_OK)
            return status;
        board_take(request, call, 0, length);
        if (!waited)
            ucc_shm_fetch_ahead(shm, call, length);
    }
    ucc_shm_claim_ahead(shm, call, posted);
    return UCC_OK;
}

UCS_INLINE ucc_status_t board(ucc_request_t *request, ucc_call_t call)
{
    ucc_shm_t *shm = request->team->shm;
    uint64_t *state = request->state;
    if (call.kind & UCC_ROOTED)
        return board_with_root(request, &call);
    size_t bytes = call.kind & UCC_NO_DATA ? 0 : input_bytes(&call);
    do {
        size_t length = ucs_min(bytes - state[DONE], UCC_SLOT_BYTES);
        if (!state[ROUND]) {
            state[ROUND] = ucc_shm_post(request, ucc_at(call.src, state[DONE]), length);
            if (call.kind & UCC_GATHERS)
                ucc_call_copy_own(&call, shm->rank);
        }
        ucc_shm_fetch_with_flag(shm, state[ROUND], ucc_shm_peer(shm, 1), length);
        ucc_status_t status = ucc_shm_test(request, state[ROUND]);
        if (status != UCC_OK)
            return status;
        ucc_shm_claim_ahead(shm, &call, length);
        if (length)
            board_take(request, &call, state[DONE], length);
        state[ROUND] = 0;
        state[DONE] += length;
    } while (state[DONE] < bytes);
    return UCC_OK;
}

static ucc_status_t board_progress(ucc_request_t *request)
{
    switch (request->call.kind) {
    case UCC_COLL_TYPE_ALLREDUCE:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_ALLREDUCE));
    case UCC_COLL_TYPE_BARRIER:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_BARRIER));
    case UCC_COLL_TYPE_BCAST:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_BCAST));
    case UCC_COLL_TYPE_GATHER:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_GATHER));
    case UCC_COLL_TYPE_REDUCE:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_REDUCE));
    case UCC_COLL_TYPE_SCATTER:
        return board(request, ucc_call_as(&request->call, UCC_COLL_TYPE_SCATTER));
    default:
        return board(request, request->call);
    }
}

static double board_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_costs_t *costs = &team->costs;
    double block = ucc_shm_block_bytes(team, call);
    double input = call->kind & UCC_SCATTERS ? call->bytes : block;
    if (!team->shm || (input > UCC_SLOT_BYTES && call->kind != UCC_COLL_TYPE_ALLREDUCE))
        return INFINITY;
    if (call->kind & UCC_ROOTED || input <= UCC_NEAR_BYTES)
        return costs->round;
    return ucc_chunks(input, UCC_SLOT_BYTES) * costs->round + input * costs->posted_byte +
           ((team->size - 1) * block + ucc_shm_crowd_bytes(team)) * costs->read_byte;
}

const ucc_algorithm_t ucc_shm_board = { "shm_board", UCC_ALL_KINDS & ~UCC_VARIES, UCC_HOST_MEMORY,
                                        board_cost, board_progress };
