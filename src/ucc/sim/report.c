/* The algorithms, and which of them a layout would choose. */
#include "ucc/names.h"
#include "ucc/select.h"
#include "ucc/shm/shm.h"
#include "ucc/sim/model.h"
#include "ucc/steps/plan.h"
#include "ucc/steps/steps.h"
#include "ucp/context.h"

/* No choice changes beyond this. */
#define MOST_BYTES ((size_t)1 << 36)

const char *ucc_kind_name(unsigned number)
{
    return number < UCC_KINDS ? ucc_kind_names[number] : NULL;
}

const ucc_algorithm_t *ucc_algorithm_at(unsigned row)
{
    return row < ucc_algorithm_count ? ucc_algorithms[row] : NULL;
}

static int choice(const ucc_team_t *team, ucc_call_t *call, size_t bytes)
{
    call->bytes = bytes;
    return ucc_select_anew(team, call);
}

/* The last size from `first` on for which `row` is chosen, or SIZE_MAX. It looks at eight sizes
 * for each power of two, so it may miss a range that is narrower. */
static size_t last_for(const ucc_team_t *team, ucc_call_t *call, size_t first, int row)
{
    size_t same = first, other = first + 1;
    for (; choice(team, call, other) == row; other += other / 12 + 1)
        if ((same = other) >= MOST_BYTES)
            return SIZE_MAX;
    while (other - same > 1) {
        size_t middle = same + (other - same) / 2;
        *(choice(team, call, middle) == row ? &same : &other) = middle;
    }
    return same;
}

static void visit_team(const ucc_team_t *team, const char *title, unsigned kinds,
                       ucc_visit_pick_t visit)
{
    ucc_pick_t pick = { title, team->size, team->hosts, .is_first = true };
    ucs_for_each_bit (kind, kinds & UCC_ALL_KINDS) {
        ucc_call_t call = { .kind = 1u << kind };
        if (call.kind & UCC_REDUCES)
            call.datatype = UCC_DT_FLOAT32;
        pick.kind = ucc_kind_names[kind];
        pick.is_sized = !(call.kind & (UCC_NO_DATA | UCC_PAIRWISE));
        for (pick.first = pick.last = 0; pick.last < SIZE_MAX; pick.first = pick.last + 1) {
            int row = choice(team, &call, pick.first);
            pick.algorithm = row < 0 ? NULL : ucc_algorithms[row]->name;
            pick.nanoseconds = row < 0 ? INFINITY : ucc_algorithms[row]->cost(team, &call);
            pick.last = pick.is_sized ? last_for(team, &call, pick.first, row) : SIZE_MAX;
            visit(&pick);
            pick.is_first = false;
        }
    }
}

/* Costs look only at the dimensions of shared memory. */
static void visit_host(ucc_team_t *team, bool shares, const char *title, unsigned kinds,
                       ucc_visit_pick_t visit)
{
    ucc_shm_t shm = { 0 };
    ucc_shm_set_sizes(&shm, team);
    team->shm = shares && team->hosts == 1 && team->size > 1 ? &shm : NULL;
    visit_team(team, title, kinds, visit);
    team->shm = NULL;
}

ucc_status_t ucc_visit_choices(ucc_context_h context, const ucc_layout_t *layout, unsigned kinds,
                               ucc_visit_pick_t visit)
{
    ucc_model_t model;
    ucc_status_t status = ucc_model_open(&model, context, layout, 1);
    if (status == UCC_OK) {
        ucc_team_t *team = model.teams[0], *host = team->parts[UCC_PART_HOST];
        bool shares = context->ucp->transports & UCS_BIT(UCT_SHM);
        visit_host(team, shares, "The team", kinds, visit);
        if (host) {
            visit_host(host, shares, "The hierarchy within the first host",
                       UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT | UCC_COLL_TYPE_REDUCE |
                           UCC_COLL_TYPE_REDUCE_SCATTERV | UCC_COLL_TYPE_ALLGATHERV |
                           UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_BCAST |
                           ucc_lanes.collectives,
                       visit);
            visit_team(
                team->parts[UCC_PART_LEADERS], "The hierarchy among the leaders",
                (UCC_NO_DATA | UCC_ELEMENTWISE | UCC_COLL_TYPE_ALLGATHERV | ucc_lanes.collectives) &
                    ~UCC_FROM_ROOT,
                visit);
        }
    }
    ucc_model_close(&model);
    return status;
}
