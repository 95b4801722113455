/* A collective on GPU memory, as the host's algorithm on a copy. Only copy engines work on it, so
 * processes that share a GPU need not take turns. */
#include "ucc/gpu/blocks.h"
#include "ucc/gpu/gpu.h"
#include "ucc/select.h"
#include "ucs/system.h"

#include <stdlib.h>

typedef struct {
    char *pinned, *borrowed;
    ucs_memory_t pinned_by; /* the host's if pinning failed */

    ucc_range_t *tables;

    bool running;
    ucs_memory_t gpu;
    ucc_call_t call; /* the running one, on host memory */
} bounce_t;

static void bounce_close(ucc_team_t *team, void *state)
{
    (void)team;
    bounce_t *bounce = state;
    if (bounce->pinned_by.type)
        ucs_gpu_unpin(bounce->pinned_by, bounce->pinned);
    free(bounce->pinned);
    free(bounce->borrowed);
    free(bounce->tables);
}

static const ucc_attachment_t bounce_attachment = { sizeof(bounce_t), bounce_close };

static char *room_for(void *state, size_t bytes)
{
    bounce_t *bounce = state;
    if (bytes > UCC_GPU_PINNED_BYTES)
        return bounce->borrowed = malloc(bytes);
    if (bounce->pinned)
        return bounce->pinned;
    ucs_gpu_t gpu;
    bounce->pinned = aligned_alloc(ucs_page_size(), UCC_GPU_PINNED_BYTES);
    if (bounce->pinned && bounce->gpu.type && ucs_gpu_enter(bounce->gpu, &gpu) == UCS_OK) {
        if (!gpu.call->pin(bounce->pinned, UCC_GPU_PINNED_BYTES))
            bounce->pinned_by = bounce->gpu;
        ucs_gpu_leave(&gpu);
    }
    return bounce->pinned;
}

static ucc_status_t pass(const ucc_request_t *request, const bounce_t *bounce, ucc_side_t side)
{
    ucc_pass_t whole = ucc_pass_whole(request->team, &request->call, &bounce->call, side);
    return ucc_gpu_pass(&whole, bounce->gpu);
}

static ucc_status_t copy_in(const ucc_request_t *request, bounce_t *bounce)
{
    const ucc_team_t *team = request->team;
    if (!bounce->tables)
        bounce->tables = calloc(team->size, 2 * sizeof *bounce->tables);
    bounce->gpu = ucc_gpu_accept_buffers(&request->call, team->size);
    bounce->call = request->call;
    bounce->running =
        bounce->tables && ucc_mirror_lay_out(team, &bounce->call, bounce->tables, room_for, bounce);
    return bounce->running ? pass(request, bounce, UCC_SRC) : UCC_ERR_NO_MEMORY;
}

static ucc_status_t copy_alone(const ucc_call_t *call)
{
    ucc_range_t from = ucc_call_sent(call, 0), to = ucc_call_received(call, 0);
    return ucc_status_from_ucs(ucs_memory_copy(ucc_gpu_accept_buffers(call, 1),
                                               ucc_at(call->dst, to.offset),
                                               ucc_at(call->src, from.offset), to.length));
}

static void finish(bounce_t *bounce)
{
    free(bounce->borrowed);
    bounce->borrowed = NULL;
    bounce->running = false;
}

static ucc_status_t host_progress(ucc_request_t *request)
{
    const ucc_call_t call = request->call;
    bounce_t *bounce = ucc_team_attachment(request->team, &bounce_attachment);
    ucc_status_t status = bounce ? ucc_gpu_check_type(request, call.memory) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK)
        return status;
    if (request->team->size == 1)
        return call.in_place ? UCC_OK : copy_alone(&call);

    status = bounce->running ? UCC_OK : copy_in(request, bounce);
    if (status != UCC_OK)
        return status;
    request->call = bounce->call;
    status = ucc_algorithms[request->signature.algorithm]->progress(request);
    request->call = call;
    if (status != UCC_OK)
        return status;
    status = pass(request, bounce, UCC_DST);
    finish(bounce);
    return status;
}

static bool host_stop(ucc_request_t *request)
{
    const ucc_algorithm_t *inner = ucc_algorithms[request->signature.algorithm];
    bounce_t *bounce = ucc_team_attachment(request->team, &bounce_attachment);
    if (!bounce || !bounce->running)
        return true;
    if (inner->stop && !inner->stop(request))
        return false;
    finish(bounce);
    return true;
}

const ucc_algorithm_t ucc_gpu_host = { "gpu_host",        UCC_GPU_KINDS, UCC_GPU_MEMORY,
                                       ucc_gpu_host_cost, host_progress, host_stop };
