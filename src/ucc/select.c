#include "ucc/select.h"

#include "ucc/context.h"
#include "ucc/detour.h"
#include "ucc/gpu/gpu.h"
#include "ucc/names.h"
#include "ucc/shm/shm.h"
#include "ucc/steps/steps.h"
#include "ucs/log.h"

static double alone_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    (void)call;
    return team->size == 1 ? 0 : INFINITY;
}

static ucc_status_t alone_progress(ucc_request_t *request)
{
    ucc_call_copy_own(&request->call, 0);
    return UCC_OK;
}

static const ucc_algorithm_t alone = { "self", UCC_ALL_KINDS, UCC_HOST_MEMORY, alone_cost,
                                       alone_progress };

/* Rows are numbered for UCC_TUNE, so a new one goes last. */
const ucc_algorithm_t *const ucc_algorithms[] = {
    &alone,           &ucc_shm_board,  &ucc_shm_swap,   &ucc_shm_slices, &ucc_shm_direct,
    &ucc_ucp_slices,  &ucc_gpu_host,   &ucc_gpu_kernel, &ucc_shm_staged, &ucc_shm_timed,
    &ucc_ucp_ring,    &ucc_ucp_direct, &ucc_ucp_tree,   &ucc_ucp_bruck,  &ucc_ucp_doubling,
    &ucc_ucp_halving, &ucc_hierarchy,  &ucc_carriers,   &ucc_shm_tree,   &ucc_shm_empty,
    &ucc_lanes,
};

const unsigned ucc_algorithm_count = sizeof ucc_algorithms / sizeof *ucc_algorithms;
_Static_assert(ucs_static_array_size(ucc_algorithms) <= UCC_MOST_ALGORITHMS, "raise the limit");

uint64_t ucc_offered_collectives(void)
{
    uint64_t collectives = 0;
    for (unsigned row = 0; row < ucc_algorithm_count; row++)
        collectives |= ucc_algorithms[row]->collectives;
    return collectives;
}

static bool serves(const ucc_algorithm_t *algorithm, const ucc_call_t *call)
{
    return algorithm->collectives & call->kind && algorithm->memories >> call->memory & 1;
}

static bool allows_any(const ucc_team_t *team, const ucc_call_t *call)
{
    for (unsigned row = 0; row < ucc_algorithm_count; row++)
        if (serves(ucc_algorithms[row], call) &&
            ucc_tune_score(team->context->tune, row, call, team->size))
            return true;
    return false;
}

unsigned ucc_select_score(const ucc_team_t *team, unsigned row, const ucc_call_t *call)
{
    const ucc_tune_t *tune = team->context->tune;
    if (!tune)
        return UCC_SCORE_DEFAULT;
    /* A forbidden row is the last resort of a stage of the hierarchy, which cannot be declined; and
     * of a late team, whose ranks must decline alike whether or not they have joined yet. */
    unsigned score = ucc_tune_score(tune, row, call, team->size);
    bool was_late = team->is_late || team->spent < 0;
    return score ? score : team->is_part || (was_late && allows_any(team, call));
}

int ucc_select_anew(const ucc_team_t *team, const ucc_call_t *call)
{
    int best = -1;
    unsigned best_score = 1;
    double best_cost = INFINITY;
    for (unsigned row = 0; row < ucc_algorithm_count; row++) {
        const ucc_algorithm_t *algorithm = ucc_algorithms[row];
        if (!serves(algorithm, call))
            continue;
        unsigned score = ucc_select_score(team, row, call);
        double cost = score < best_score ? INFINITY : algorithm->cost(team, call);
        if (cost < (score > best_score ? INFINITY : best_cost))
            best = row, best_score = score, best_cost = cost;
    }
    return best;
}

int ucc_select_and_warn(const ucc_team_t *team, const ucc_call_t *call)
{
    ucc_context_t *context = team->context;
    int best = ucc_select_anew(team, call);
    if (!context->tune || best < 0 || team->is_part || team->is_late || team->rank ||
        team->size == 1)
        return best;
    unsigned score = ucs_max(ucc_select_score(team, best, call), UCC_SCORE_DEFAULT);
    for (unsigned row = 0; row < ucc_algorithm_count; row++) {
        if (context->warned_rows >> row & 1 ||
            !(ucc_algorithms[row]->memories >> call->memory & 1) ||
            ucc_select_score(team, row, call) <= score)
            continue;
        context->warned_rows |= 1ull << row;
        ucs_log_write(UCS_LOG_UCC, UCS_LOG_LEVEL_WARN,
                      "UCC_TUNE asks for %s, which cannot serve %s of %zu bytes on this team of %u "
                      "ranks; %s does. This is said only once.",
                      ucc_algorithms[row]->name, ucc_kind_names[__builtin_ctz(call->kind)],
                      call->bytes, team->size, ucc_algorithms[best]->name);
    }
    return best;
}

/* Ranks may differ in memory type, so a signature names the host's algorithm; see gpu/gpu.h. */
static int select_for_host(const ucc_request_t *request)
{
    ucc_call_t call = request->call;
    call.memory = UCC_MEMORY_TYPE_HOST;
    return ucc_select(request->team, &call);
}

bool ucc_request_choose(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    /* What a call on GPU memory costs depends on its buffers, so no earlier choice holds. */
    bool on_host = request->call.memory == UCC_MEMORY_TYPE_HOST;
    int row = on_host ? ucc_select(team, &request->call) : ucc_select_anew(team, &request->call);
    int host_row = on_host ? row : select_for_host(request);
    if (row < 0 || host_row < 0)
        return false;
    request->algorithm = request->detour ? &ucc_detour : ucc_algorithms[row];
    request->signature.algorithm = host_row;
    request->is_provisional = team->is_late;
    request->is_plain = !team->is_late && !request->timeout && !team->context->traces;
    return true;
}
