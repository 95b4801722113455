/* Memory through which a rank passes buffers that workers cannot open, or only slowly. */
#ifndef UCC_GPU_STAGING_H
#define UCC_GPU_STAGING_H

#include "ucc/team.h"
#include "uct/gpu/gpu.h"

/* A zeroed one is none. */
typedef struct ucc_gpu_staging {
    char *address;
    size_t size;
    uct_gpu_room_t *on_gpu; /* NULL if it is the rank's stage in the team's shared host memory */
} ucc_gpu_staging_t;

/* The rank's stage if that is wanted and can be pinned. Otherwise memory of the entered GPU: as
 * much of `bytes` as UCC_GPU_STAGING and free memory allow, if any. */
ucc_gpu_staging_t ucc_gpu_staging_take(ucc_team_t *team, const ucs_gpu_t *gpu, size_t bytes,
                                       bool wants_stage);

/* Only once no worker uses it. It leaves none. */
void ucc_gpu_staging_return(ucc_gpu_staging_t *staging);

/* Where kernels on the entered GPU find the stage of `rank`; NULL if they cannot. */
char *ucc_gpu_stage_of(ucc_team_t *team, const ucs_gpu_t *gpu, unsigned rank);

#endif
