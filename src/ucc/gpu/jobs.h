/* What a worker has its kernel do: a call is cut into pieces that fit all staging memory, each a
 * part of every block, and a piece into one slice for each worker. */
#ifndef UCC_GPU_JOBS_H
#define UCC_GPU_JOBS_H

#include "ucc/gpu/blocks.h"
#include "ucc/gpu/kernel.h"

/* A rank's two blocks for one other. */
typedef struct ucc_gpu_ends {
    ucc_range_t block[UCC_SIDES];
} ucc_gpu_ends_t;

/* All ranks have the same, down to `piece`. */
typedef struct ucc_gpu_plan {
    const ucc_call_t *call;
    unsigned ranks, workers;
    ucc_gpu_ends_t *ends; /* of a V form: [rank][other] */
    size_t longest;       /* of all ranks' blocks */
    uint64_t staging;     /* the ranks that stage */
    ucc_range_t piece;    /* the running one; the blocks may end within it */

    unsigned worker;
    ucs_gpu_kernel_t *kernel;
    /* Where this worker finds each rank's buffers, or twice its staging memory. */
    char *buffers[UCC_GPU_MAX_RANKS][UCC_SIDES];
} ucc_gpu_plan_t;

UCS_INLINE bool ucc_gpu_stages(const ucc_gpu_plan_t *plan, unsigned rank)
{
    return plan->staging >> rank & 1;
}

/* Staging memory has so many cells, each as long as a piece. */
unsigned ucc_gpu_cells(const ucc_gpu_plan_t *plan, unsigned rank);

/* Where it has a side's blocks: they start at the offset returned, and `stride` apart. */
size_t ucc_gpu_first_cell(const ucc_gpu_plan_t *plan, unsigned rank, ucc_side_t side,
                          size_t *stride);

/* Queues this worker's slice of the piece on the GPU's stream. */
ucc_status_t ucc_gpu_launch(const ucc_gpu_plan_t *plan, const ucs_gpu_t *gpu);

#endif
