/* Collectives on GPU memory.
 *
 * A rank knows only its own memory type, and ranks with host memory pay nothing for the others. So
 * a call on GPU memory carries the signature of the host's algorithm for it, and can always join
 * that algorithm through a copy. The kernel runs only where all ranks say that they want it. Unlike
 * the host's algorithms, then, these two may be chosen differently on each rank. */
#ifndef UCC_GPU_GPU_H
#define UCC_GPU_GPU_H

#include "ucc/context.h"
#include "ucs/gpu/gpu.h"

#define UCC_GPU_KINDS (UCC_ALL_KINDS & ~UCC_NO_DATA)
#define UCC_GPU_MEMORY (((1u << UCC_MEMORY_TYPE_LAST) - 1) & ~UCC_HOST_MEMORY)

/* Copy engines reach pinned host memory four times as fast. Larger calls go through the host only
 * where the kernel cannot serve them, and borrow plain memory while they last. */
#define UCC_GPU_PINNED_BYTES (4 << 20)

extern const ucc_algorithm_t ucc_gpu_host, ucc_gpu_kernel;

/* cost.c. A rank takes the others' buffers to be like its own. Pairwise calls have no size that all
 * ranks know, so they start out with the kernel, which finds it out and asks again. */
double ucc_gpu_host_cost(const ucc_team_t *team, const ucc_call_t *call);
double ucc_gpu_kernel_cost(const ucc_team_t *team, const ucc_call_t *call);
/* Whether another process had better find this rank's data staged than open its buffers. */
bool ucc_gpu_prefers_staging(const ucc_team_t *team, const ucc_call_t *call);
/* Whether a rank that is no worker had better stage in host memory than take turns on the GPU. */
bool ucc_gpu_prefers_host_stage(const ucc_team_t *team, const ucc_call_t *call);

/* False for threads of one process, which need not open each other's buffers. */
static inline bool ucc_gpu_are_strangers(const ucc_team_t *team, unsigned one, unsigned other)
{
    return team->peers[one]->card.pid != team->peers[other]->card.pid;
}

#endif
