/* Estimates in nanoseconds, fitted on an H100 that all ranks share. */
#include "ucc/gpu/kernel.h"
#include "ucc/gpu/loan.h"

#define TURN 145000.0     /* the GPU changes to another process */
#define LAUNCH 3000       /* each of a V form's kernels */
#define DEVICE_BYTE 35e-5 /* read from device memory, or written to it */
#define STAGE_BYTE 0.053  /* over PCIe twice: by a copy engine, and by the kernel */

static double block_bytes(const ucc_team_t *team, const ucc_call_t *call)
{
    return (double)call->bytes / (call->kind & (UCC_GATHERS | UCC_SCATTERS) ? team->size : 1);
}

/* The bytes of all ranks' inputs and outputs. */
static double traffic(const ucc_team_t *team, const ucc_call_t *call)
{
    double bytes = (double)call->bytes;
    if (call->kind & (UCC_COLL_TYPE_ALLREDUCE | (UCC_GATHERS & UCC_SCATTERS)))
        return 2 * team->size * bytes;
    if (call->kind & UCC_ROOTED && call->kind & (UCC_GATHERS | UCC_SCATTERS))
        return 2 * bytes;
    return (team->size + (call->kind != UCC_COLL_TYPE_BCAST)) * bytes;
}

/* The ranks' copies queue on one PCIe link, and leave their data in no cache. */
double ucc_gpu_host_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    size_t copy = call->bytes * (call->kind & UCC_GATHERS & UCC_SCATTERS ? 2 : 1);
    double byte = copy > UCC_GPU_PINNED_BYTES ? 0.12 : 0.043;
    return 18000 + 2500.0 * team->size + block_bytes(team, call) * 0.06 +
           traffic(team, call) * byte;
}

/* A root works, so only the buffer that the others have too is opened. */
static double open_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    double cost = 0;
    for (int side = 0; side < UCC_SIDES; side++) {
        bool counts = call->kind & UCC_ROOTED
                          ? call->kind & (side == UCC_SRC ? UCC_TO_ROOT : UCC_FROM_ROOT)
                          : !call->in_place || side == (int)ucc_gpu_holder(call);
        cost += counts ? ucc_gpu_open_cost(team, ucc_gpu_extent(call, side, team->size)) : 0;
    }
    return cost;
}

/* The input and output of a rank that is not the root. */
static double staged_bytes(const ucc_team_t *team, const ucc_call_t *call)
{
    unsigned in = call->kind & UCC_FROM_ROOT ? 0 : call->kind & UCC_SCATTERS ? team->size : 1;
    unsigned out = call->kind & UCC_TO_ROOT ? 0 : call->kind & UCC_GATHERS ? team->size : 1;
    return block_bytes(team, call) * (in + out);
}

/* A rank that only sends, or only receives, copies once, and shares the cost of the root's turn. */
static double device_staging_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return (call->kind & UCC_ROOTED ? team->size / (team->size - 1.0) : 2) * TURN +
           2 * DEVICE_BYTE * staged_bytes(team, call);
}

static double host_staging_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return 10000 + STAGE_BYTE * staged_bytes(team, call);
}

static double staging_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    return fmin(device_staging_cost(team, call), host_staging_cost(team, call));
}

static unsigned count_strangers(const ucc_team_t *team)
{
    unsigned strangers = 0;
    for (unsigned rank = 1; rank < team->size; rank++)
        strangers += ucc_gpu_are_strangers(team, 0, rank);
    return strangers;
}

bool ucc_gpu_prefers_staging(const ucc_team_t *team, const ucc_call_t *call)
{
    return count_strangers(team) && staging_cost(team, call) < open_cost(team, call);
}

bool ucc_gpu_prefers_host_stage(const ucc_team_t *team, const ucc_call_t *call)
{
    return count_strangers(team) && host_staging_cost(team, call) < device_staging_cost(team, call);
}

double ucc_gpu_kernel_cost(const ucc_team_t *team, const ucc_call_t *call)
{
    if (!team->shm || team->size < 2 || team->size > UCC_GPU_MAX_RANKS ||
        !ucc_gpu_reduces(call->datatype))
        return INFINITY;
    if (!call->bytes)
        return call->kind & UCC_PAIRWISE ? 0 : INFINITY;
    unsigned strangers = count_strangers(team), launches = call->kind & UCC_VARIES ? team->size : 1;
    if (call->kind == UCC_COLL_TYPE_ALLTOALLV)
        launches *= team->size;
    double work = 12000 + LAUNCH * launches + DEVICE_BYTE * traffic(team, call);
    /* Even with all buffers open, the GPU may be with another process. Short calls are spared the
     * questions to the driver. */
    double least = work + (strangers ? TURN / 2 : 0);
    if (!strangers || least > ucc_gpu_host_cost(team, call))
        return least;
    return fmax(least, work + strangers * fmin(open_cost(team, call), staging_cost(team, call)));
}
