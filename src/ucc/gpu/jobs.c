#include "ucc/gpu/jobs.h"

/* Staged calls are in place, unless the blocks each way between two ranks may differ in length. */
static bool stages_apart(const ucc_call_t *call)
{
    return call->kind == UCC_COLL_TYPE_ALLTOALLV && !call->in_place;
}

unsigned ucc_gpu_cells(const ucc_gpu_plan_t *plan, unsigned rank)
{
    const ucc_call_t *call = plan->call;
    if (!(call->kind & (UCC_GATHERS | UCC_SCATTERS)) || !ucc_call_flows(call, rank, rank))
        return 1;
    return stages_apart(call) ? 2 * plan->ranks : plan->ranks;
}

size_t ucc_gpu_first_cell(const ucc_gpu_plan_t *plan, unsigned rank, ucc_side_t side,
                          size_t *stride)
{
    bool divided = ucc_side_is_divided(plan->call, side);
    *stride = divided ? plan->piece.length : 0;
    if (divided)
        return side == UCC_DST && stages_apart(plan->call) ? plan->ranks * *stride : 0;
    return ucc_gpu_cells(plan, rank) > 1 ? rank * plan->piece.length : 0;
}

static ucc_range_t uneven_block(const ucc_gpu_plan_t *plan, unsigned rank, ucc_side_t side,
                                unsigned other)
{
    return plan->ends[rank * plan->ranks + other].block[side];
}

/* Where the piece of a rank's block for `other` starts. */
static char *place(const ucc_gpu_plan_t *plan, unsigned rank, ucc_side_t side, unsigned other)
{
    size_t stride, offset = plan->piece.offset;
    if (ucc_gpu_stages(plan, rank)) {
        offset = ucc_gpu_first_cell(plan, rank, side, &stride);
        offset += other * stride;
    } else if (plan->call->kind & UCC_VARIES) {
        offset += uneven_block(plan, rank, side, other).offset;
    }
    return ucc_at(plan->buffers[rank][side], offset);
}

/* A rank's buffers, from its blocks for `other` on. */
static ucc_gpu_buffers_t buffers_of(const ucc_gpu_plan_t *plan, unsigned rank, unsigned other)
{
    size_t stride = ucc_gpu_stages(plan, rank) ? plan->piece.length : plan->longest;
    if (plan->call->kind & UCC_VARIES)
        stride = 0;
    return (ucc_gpu_buffers_t){ place(plan, rank, UCC_SRC, other),
                                place(plan, rank, UCC_DST, other), stride, stride };
}

/* The job's buffers point at the piece, of blocks that have `length` bytes. */
static int launch(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu, ucc_gpu_job_t *job,
                  size_t length)
{
    length = ucs_min(length - ucs_min(plan->piece.offset, length), plan->piece.length);
    ucc_range_t slice = ucc_slice(length, ucc_slice_bytes(length, plan->workers), plan->worker);
    if (!slice.length)
        return 0;
    job->bytes = slice.length;
    for (ucc_gpu_buffers_t *buffers = job->buffers; buffers < job->buffers + job->ranks;
         buffers++) {
        buffers->src = ucc_at(buffers->src, slice.offset);
        buffers->dst = ucc_at(buffers->dst, slice.offset);
    }
    unsigned rows = job->kind & (UCC_GATHERS | UCC_SCATTERS) ? job->ranks : 1;
    return gpu->call->launch(gpu->stream, plan->kernel, ucc_gpu_blocks(rows * job->bytes),
                             UCC_GPU_THREADS, job);
}

static int launch_for_all(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu, ucc_gpu_job_t *job,
                          unsigned block, size_t length)
{
    job->ranks = plan->ranks;
    for (unsigned rank = 0; rank < plan->ranks; rank++)
        job->buffers[rank] = buffers_of(plan, rank, block);
    return launch(plan, gpu, job, length);
}

/* An allgatherv is a broadcast from each rank, and a reduce-scatterv a reduction to each. */
static int launch_by_root(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu, ucc_gpu_job_t *job)
{
    int error = 0;
    job->kind = plan->call->kind & UCC_REDUCES ? UCC_COLL_TYPE_REDUCE : UCC_COLL_TYPE_BCAST;
    for (unsigned root = 0; !error && root < plan->ranks; root++) {
        job->root = root;
        error =
            launch_for_all(plan, gpu, job, root, uneven_block(plan, root, UCC_SRC, root).length);
    }
    return error;
}

/* Each block is copied by itself, or in place swapped with the one that comes back. */
static int launch_by_pair(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu, ucc_gpu_job_t *job)
{
    bool swaps = ucc_call_trades_in_place(plan->call);
    int error = 0;
    job->kind = swaps ? UCC_COLL_TYPE_ALLTOALL : UCC_COLL_TYPE_BCAST;
    job->ranks = swaps ? 2 : 1;
    job->root = 0;
    for (unsigned from = 0; from < plan->ranks; from++)
        for (unsigned to = swaps ? from + 1 : 0; !error && to < plan->ranks; to++) {
            job->buffers[0] = buffers_of(plan, from, to);
            job->buffers[1] = buffers_of(plan, to, from);
            if (!swaps)
                job->buffers[0].dst = job->buffers[1].dst;
            error = launch(plan, gpu, job, uneven_block(plan, from, UCC_SRC, to).length);
        }
    return error;
}

ucc_status_t ucc_gpu_launch(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu)
{
    const ucc_call_t *call = plan->call;
    ucc_gpu_job_t job = {
        .kind = call->kind, .root = call->root, .op = call->op, .datatype = call->datatype
    };
    int error = call->kind & UCC_PAIRWISE ? launch_by_pair(plan, gpu, &job)
                : call->kind & UCC_VARIES ? launch_by_root(plan, gpu, &job)
                                          : launch_for_all(plan, gpu, &job, 0, plan->longest);
    return ucc_status_from_ucs(ucs_gpu_check(gpu, error, "start a kernel"));
}
