/* The stages are free for this once all ranks have asked for the kernel, and until each has
 * ended the call. */
#include "ucc/gpu/staging.h"

#include "ucc/shm/shm.h"
#include "ucp/context.h"

#define AUTO_LIMIT (256ul << 20)
#define STAGE_ALIGNMENT 256

/* The GPU through which the team's stages were pinned, or the host. */
static void unpin_stages(ucc_team_t *team, void *state)
{
    const ucs_memory_t *pinned_by = state;
    if (pinned_by->type)
        ucs_gpu_unpin(*pinned_by, ucc_shm_region(team->shm, 0, 0));
}

static const ucc_attachment_t pin_attachment = { sizeof(ucs_memory_t), unpin_stages };

static char *stage_start(const ucc_shm_t *shm, unsigned rank)
{
    return (char *)ucs_align_up((uintptr_t)ucc_shm_region(shm, rank, 0), STAGE_ALIGNMENT);
}

char *ucc_gpu_stage_of(ucc_team_t *team, const ucs_gpu_t *gpu, unsigned rank)
{
    ucs_memory_t *pinned_by = ucc_team_attachment(team, &pin_attachment);
    char *first = ucc_shm_region(team->shm, 0, 0);
    void *seen;
    if (pinned_by && !pinned_by->type &&
        !gpu->call->pin(first, ucc_shm_region(team->shm, team->size, 0) - first))
        *pinned_by = gpu->memory;
    if (!pinned_by || !pinned_by->type || gpu->call->streams->pinned_address(first, &seen))
        return NULL;
    return (char *)seen + (stage_start(team->shm, rank) - first);
}

ucc_gpu_staging_t ucc_gpu_staging_take(ucc_team_t *team, const ucs_gpu_t *gpu, size_t bytes,
                                       bool wants_stage)
{
    if (wants_stage && ucc_gpu_stage_of(team, gpu, team->rank))
        return (ucc_gpu_staging_t){ stage_start(team->shm, team->rank),
                                    UCC_REGIONS * team->shm->region_bytes };
    size_t limit = team->context->ucp->settings->ucc_gpu_staging;
    uct_gpu_room_t *room =
        uct_gpu_room_take(gpu, bytes, limit == UCS_SIZE_AUTO ? AUTO_LIMIT : limit);
    return room ? (ucc_gpu_staging_t){ room->address, room->size, room } : (ucc_gpu_staging_t){ 0 };
}

void ucc_gpu_staging_return(ucc_gpu_staging_t *staging)
{
    uct_gpu_room_return(staging->on_gpu);
    *staging = (ucc_gpu_staging_t){ 0 };
}
