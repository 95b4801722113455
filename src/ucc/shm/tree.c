/* A reduce among many ranks, a level of the tree in each round, so that the root reads a few ranks
 * in place of all.
 *
 * At each level, a group has up to four parts, which were the groups of the level below. One rank
 * combines their values: the root, or else the group's first. The others go on to their next call.
 * A value lies in its holder's slot, or else in one piece of its stage. */
#include "ucc/shm/costs.h"
#include "ucc/shm/stages.h"

#define PARTS 4

/* The request's state. The first is the ranks in a part, less one; the last is an address. */
enum { WIDTH, POSTED, VALUE };

/* The rank that has the value of the `width` ranks from `first` on. */
UCS_INLINE unsigned holder_of(const ucc_call_t *call, unsigned first, unsigned width)
{
    return call->root - first < width ? call->root : first;
}

UCS_INLINE void hand_over(ucc_request_t *request, const char *value, unsigned reader)
{
    ucc_shm_t *shm = request->team->shm;
    size_t bytes = request->call.bytes;
    uint64_t piece = shm->staged;
    if (bytes <= UCC_SLOT_BYTES) {
        ucc_shm_post(request, value, bytes);
        return;
    }
    char *region = ucc_shm_piece(shm, shm->rank, piece, bytes);
    if (value != region)
        memcpy(region, value, bytes);
    ucc_shm_add_piece(shm, reader);
    ucc_shm_post(request, &piece, sizeof piece);
}

UCS_INLINE uint64_t piece_of(const ucc_shm_t *shm, unsigned rank)
{
    uint64_t piece;
    memcpy(&piece, ucc_shm_slot(shm, shm->posted, rank)->data, sizeof piece);
    return piece;
}

/* Waits for the other parts of the group that starts at `first`, and adds them to the value. */
UCS_INLINE ucc_status_t combine(ucc_request_t *request, unsigned first, unsigned width,
                                const char **value)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    unsigned holders[PARTS], parts = 0;
    for (; parts < PARTS && first < shm->size; first += width) {
        holders[parts] = holder_of(call, first, width);
        __builtin_prefetch(ucc_shm_slot(shm, shm->posted, holders[parts++]));
    }
    bool is_staged = call->bytes > UCC_SLOT_BYTES;
    const void *operands[PARTS];
    for (unsigned i = 0; i < parts; i++) {
        unsigned rank = holders[i];
        operands[i] = *value;
        if (rank == shm->rank)
            continue;
        ucc_status_t status = ucc_shm_test_rank(request, shm->posted, rank);
        if (status != UCC_OK)
            return status;
        operands[i] = is_staged ? ucc_shm_piece(shm, rank, piece_of(shm, rank), call->bytes)
                                : ucc_shm_data(shm, shm->posted, rank, call->bytes);
        ucs_cache_fetch(operands[i], ucs_min(call->bytes, 4 * UCS_CACHE_LINE));
    }
    if (parts == 1)
        return UCC_OK;
    char *result = shm->rank == call->root
                       ? call->dst
                       : ucc_shm_piece(shm, shm->rank, shm->staged, is_staged ? call->bytes : 0);
    ucc_reduce(request->kernel, result, operands, parts, call->bytes);
    for (unsigned i = 0; is_staged && i < parts; i++)
        if (holders[i] != shm->rank)
            ucc_shm_release_piece(shm, holders[i], piece_of(shm, holders[i]));
    *value = result;
    return UCC_OK;
}

static unsigned count_levels(unsigned ranks)
{
    return (ucc_levels(ranks) + 1) / 2;
}

/* The next calls are likely to be like this one. */
UCS_INLINE void claim_ahead(const ucc_shm_t *shm, size_t bytes)
{
    unsigned ahead = 2 * count_levels(shm->size);
    ucs_cache_claim(ucc_shm_slot(shm, shm->posted + ahead, shm->rank), 1);
    if (bytes <= UCC_SLOT_BYTES)
        ucc_shm_claim_far(shm, ahead, bytes);
    else
        ucs_cache_claim(ucc_shm_region(shm, shm->rank, shm->staged), bytes);
}

static ucc_status_t tree_progress(ucc_request_t *request)
{
    const ucc_call_t *call = &request->call;
    ucc_shm_t *shm = request->team->shm;
    uint64_t *state = request->state;
    const char *value = state[VALUE] ? (const char *)state[VALUE] : call->src;
    ucc_status_t status;
    if (!state[WIDTH] && !state[POSTED] && shm->rank != call->root && !ucc_shm_has_room(request))
        return UCC_INPROGRESS;
    for (unsigned width = state[WIDTH] + 1; width < shm->size; width *= PARTS) {
        unsigned group = shm->rank & -(PARTS * width);
        unsigned reader = holder_of(call, group, PARTS * width);
        bool sends = reader != shm->rank && holder_of(call, shm->rank & -width, width) == shm->rank;
        if (!state[POSTED]) {
            if ((status = ucc_shm_run_ahead(request)) != UCC_OK)
                return status;
            if (sends) {
                hand_over(request, value, reader);
                claim_ahead(shm, call->bytes);
            } else {
                ucc_shm_publish(request);
            }
            state[POSTED] = true;
        }
        if (reader == shm->rank && (status = combine(request, group, width, &value)) != UCC_OK)
            return status;
        state[WIDTH] = PARTS * width - 1;
        state[POSTED] = false;
        state[VALUE] = (uintptr_t)value;
    }
    if (shm->rank == call->root) /* every rank's value has come this far */
        shm->settled = shm->posted + 1 - count_levels(shm->size);
    ucc_shm_claim_ahead(shm, call, 0);
    return UCC_OK;
}

static double tree_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    const ucc_kernel_t *kernel =
        ucc_kernel_find(team->context->kernels, call->datatype >> UCC_DATATYPE_SHIFT, call->op);
    /* The values of a kernel that widens would have to stay wide. */
    if (!team->shm || !kernel || kernel->widen || call->bytes > UCC_REGION_BYTES)
        return INFINITY;
    unsigned levels = count_levels(team->size), reads = 0;
    for (unsigned parts = team->size; parts > 1; parts = (parts + PARTS - 1) / PARTS)
        reads += ucs_min(parts, PARTS) - 1;
    double surplus = ucc_shm_surplus_time(team, call, reads);
    if (levels == 1)
        return 2 * team->costs.round + surplus + ucc_shm_collect_time(team, call->bytes);
    return (1 + (levels - 1) / 5.0) * team->costs.round + surplus +
           0.5 * reads * call->bytes * team->costs.read_byte;
}

const ucc_algorithm_t ucc_shm_tree = { "shm_tree", UCC_COLL_TYPE_REDUCE, UCC_HOST_MEMORY, tree_cost,
                                       tree_progress };
