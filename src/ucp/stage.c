/* GPU memory on its way into and out of messages, or to a transport that takes only host memory. A
 * copy costs the same for one fragment as for thirty, so data passes through two pinned blocks: the
 * GPU fills or empties one while the processor works on the other. */
#include "ucp/datatype.h"
#include "ucs/gpu/batch.h"

#include <stdlib.h>

typedef struct {
    ucs_gpu_batch_t *batch;
    size_t offset, length; /* the part of the data that it holds */
} block_t;

struct ucp_stage {
    block_t near, far; /* the processor's and the GPU's */
    bool packs;
};

static void close_stage(ucp_iter_t *iter)
{
    ucs_gpu_batch_return(iter->stage->near.batch);
    ucs_gpu_batch_return(iter->stage->far.batch);
    free(iter->stage);
    iter->is_staged = false;
}

static ucs_status_t open_stage(ucp_iter_t *iter, bool packs)
{
    ucp_stage_t *stage = iter->stage = malloc(sizeof *stage);

    if (!stage)
        return UCS_ERR_NO_MEMORY;
    *stage = (ucp_stage_t){ .packs = packs };
    iter->is_staged = true;
    ucs_status_t status = ucs_gpu_batch_take(iter->memory, true, &stage->near.batch);
    if (status == UCS_OK)
        status = ucs_gpu_batch_take(iter->memory, true, &stage->far.batch);
    if (status != UCS_OK)
        close_stage(iter);
    return status;
}

static ucs_status_t start_copy(ucp_iter_t *iter, const block_t *block)
{
    ucs_status_t status = UCS_OK;

    for (size_t done = 0, step; status == UCS_OK && done < block->length; done += step) {
        ucp_dt_iov_t piece = ucp_iter_piece(iter, block->offset + done);
        char *room = block->batch->room + done;
        step = ucs_min(piece.length, block->length - done);
        status = iter->stage->packs ? ucs_gpu_batch_copy(block->batch, room, piece.buffer, step)
                                    : ucs_gpu_batch_copy(block->batch, piece.buffer, room, step);
    }
    ucs_gpu_batch_seal(block->batch);
    return status;
}

static void swap_blocks(ucp_stage_t *stage)
{
    block_t near = stage->near;
    stage->near = stage->far;
    stage->far = near;
}

static bool holds(const block_t *block, size_t offset)
{
    return offset - block->offset < block->length;
}

static ucs_status_t read_ahead(ucp_iter_t *iter, size_t offset)
{
    block_t *far = &iter->stage->far;

    far->offset = offset;
    far->length = ucs_min(iter->length - offset, UCS_GPU_ROOM);
    return start_copy(iter, far);
}

static ucs_status_t read_at(ucp_iter_t *iter, size_t offset)
{
    ucp_stage_t *stage = iter->stage;
    ucs_status_t status = holds(&stage->far, offset) ? UCS_OK : read_ahead(iter, offset);

    swap_blocks(stage);
    if (status == UCS_OK)
        status = ucs_gpu_batch_wait(stage->near.batch);
    return status == UCS_OK ? read_ahead(iter, stage->near.offset + stage->near.length) : status;
}

static ucs_status_t write_behind(ucp_iter_t *iter)
{
    ucp_stage_t *stage = iter->stage;
    ucs_status_t status = start_copy(iter, &stage->near);

    swap_blocks(stage);
    stage->near.length = 0;
    return status == UCS_OK ? ucs_gpu_batch_wait(stage->near.batch) : status;
}

ucs_status_t ucp_stage_view(ucp_iter_t *iter, size_t offset, bool packs, ucp_dt_iov_t *view)
{
    ucs_status_t status = iter->is_staged ? UCS_OK : open_stage(iter, packs);
    if (status != UCS_OK)
        return status;

    block_t *near = &iter->stage->near;
    if (packs && !holds(near, offset))
        status = read_at(iter, offset);
    if (!packs && (near->length == UCS_GPU_ROOM || offset != near->offset + near->length)) {
        status = write_behind(iter);
        near->offset = offset;
    }
    size_t skip = offset - near->offset;
    *view =
        (ucp_dt_iov_t){ near->batch->room + skip, (packs ? near->length : UCS_GPU_ROOM) - skip };
    return status;
}

ucs_status_t ucp_stage_advance(ucp_iter_t *iter, size_t offset, size_t length)
{
    if (!iter->stage->packs)
        iter->stage->near.length += length;
    return offset + length == iter->length ? ucp_stage_close(iter) : UCS_OK;
}

ucs_status_t ucp_stage_copy(ucp_iter_t *iter, size_t offset, char *packed, size_t length,
                            bool packs)
{
    ucs_status_t status = UCS_OK;

    for (size_t done = 0, step; status == UCS_OK && done < length; done += step) {
        ucp_dt_iov_t view;
        status = ucp_stage_view(iter, offset + done, packs, &view);
        if (status != UCS_OK)
            break;
        step = ucs_min(view.length, length - done);
        memcpy(packs ? packed + done : view.buffer, packs ? view.buffer : packed + done, step);
        status = ucp_stage_advance(iter, offset + done, step);
    }
    return status;
}

ucs_status_t ucp_stage_rest(ucp_iter_t *iter)
{
    if (!iter->is_staged)
        return UCS_OK;
    ucs_status_t near = ucs_gpu_batch_wait(iter->stage->near.batch);
    ucs_status_t far = ucs_gpu_batch_wait(iter->stage->far.batch);
    return near == UCS_OK ? far : near;
}

ucs_status_t ucp_stage_close(ucp_iter_t *iter)
{
    ucs_status_t status = iter->stage->packs ? UCS_OK : write_behind(iter);
    ucs_status_t rested = ucp_stage_rest(iter);

    close_stage(iter);
    return status == UCS_OK ? rested : status;
}
