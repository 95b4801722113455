#include "ucc/gpu/blocks.h"

#include "ucc/engine.h"

ucc_gpu_extent_t ucc_gpu_extent(const ucc_call_t *call, ucc_side_t side, unsigned ranks)
{
    const ucc_blocks_t *blocks = ucc_side_blocks(call, side);
    ptrdiff_t first = PTRDIFF_MAX, end = PTRDIFF_MIN; /* an offset may be a negative one */
    for (unsigned rank = 0; rank < (ucc_side_is_divided(call, side) ? ranks : 1); rank++) {
        ucc_range_t block = ucc_block(blocks, rank);
        if (block.length) {
            first = ucs_min(first, (ptrdiff_t)block.offset);
            end = ucs_max(end, (ptrdiff_t)(block.offset + block.length));
        }
    }
    return first > end
               ? (ucc_gpu_extent_t){ 0 }
               : (ucc_gpu_extent_t){ ucc_at(ucc_side_buffer(call, side), first), end - first };
}

ucs_memory_t ucc_gpu_of(const ucc_call_t *call, unsigned ranks)
{
    const char *dst = ucc_gpu_extent(call, UCC_DST, ranks).address;
    const char *src = ucc_gpu_extent(call, UCC_SRC, ranks).address;
    ucs_memory_t memory = { UCS_MEMORY_TYPE_HOST }, current;
    if (dst)
        memory = ucs_memory_query(dst);
    if (src && memory.type == UCS_MEMORY_TYPE_HOST)
        memory = ucs_memory_query(src);
    return !src && !dst && ucs_gpu_current((ucs_memory_type_t)call->memory, &current) ? current
                                                                                      : memory;
}

ucs_memory_t ucc_gpu_accept_buffers(const ucc_call_t *call, unsigned ranks)
{
    for (int side = 0; side < UCC_SIDES; side++) {
        const char *first = ucc_gpu_extent(call, side, ranks).address;
        if (first)
            ucs_memory_accept(first);
    }
    return ucc_gpu_of(call, ranks);
}

ucc_status_t ucc_gpu_check_type(ucc_request_t *request, ucc_memory_type_t type)
{
    const char *why;
    if (type == UCC_MEMORY_TYPE_HOST || ucs_gpu_runtime((ucs_memory_type_t)type, &why))
        return UCC_OK;
    return ucc_request_fail(request, UCC_ERR_NOT_SUPPORTED, "cannot use %s memory: %s",
                            ucs_memory_type_name((ucs_memory_type_t)type), why);
}

/* Without a GPU it is done at once. */
static int start_copy(void *state, char *to, const char *from, size_t length)
{
    const ucs_gpu_t *gpu = state;
    if (gpu)
        return gpu->call->copy(gpu->stream, to, from, length);
    ucs_copy(to, from, length);
    return 0;
}

ucc_status_t ucc_gpu_pass(const ucc_pass_t *pass, ucs_memory_t memory)
{
    if (memory.type == UCS_MEMORY_TYPE_HOST)
        return ucc_pass_run(pass, start_copy, NULL);
    ucs_gpu_t gpu;
    ucs_status_t status = ucs_gpu_enter(memory, &gpu);
    if (status != UCS_OK)
        return ucc_status_from_ucs(status);
    int error = ucc_pass_run(pass, start_copy, &gpu);
    int late_error = gpu.call->stream_wait(gpu.stream);
    ucs_gpu_leave(&gpu);
    return ucc_status_from_ucs(ucs_gpu_check(&gpu, error ? error : late_error, "copy"));
}
