/* Allocation and copying. What memory is, gpu/gpu.c knows. */
#include "ucs/memory.h"

#include "ucs/gpu/gpu.h"
#include "ucs/log.h"

#include <stdio.h>
#include <stdlib.h>

static int alloc_plain(const ucs_gpu_t *gpu, size_t size, void **address)
{
    return gpu->call->alloc(gpu->memory.type, size, address);
}

int ucs_gpu_alloc_shareable(const ucs_gpu_t *gpu, size_t size, void **address)
{
    const ucs_gpu_chunks_t *call = gpu->call->chunks;
    if (!call)
        return gpu->call->alloc(gpu->call->device_type, size, address);
    int own = gpu->memory.ordinal, count = (int)ucs_gpu_count(gpu->memory.type, NULL);
    size_t unit;
    int error = call->granularity(own, &unit);
    if (error || size > PTRDIFF_MAX)
        return error ? error : gpu->call->out_of_memory;
    size = (size + unit - 1) / unit * unit;
    error = call->reserve(size, address);
    if (error)
        return error;

    int refused = error = call->create(own, *address, size);
    for (int ordinal = 0; ordinal < count && !error; ordinal++)
        if (call->can_reach(ordinal, own))
            error = call->allow(ordinal, *address, size);
    if (error && !refused)
        call->destroy(*address, size);
    if (error)
        call->unreserve(*address, size);
    return error;
}

static int alloc_coherent(const ucs_gpu_t *gpu, size_t size, void **address)
{
    return gpu->call->alloc_coherent ? gpu->call->alloc_coherent(size, address)
                                     : ucs_gpu_alloc_shareable(gpu, size, address);
}

static ucs_status_t alloc_on_gpu(int (*alloc)(const ucs_gpu_t *, size_t, void **),
                                 ucs_memory_type_t type, size_t size, void **address)
{
    /* A thread that has picked no GPU gets the first, as it would from the vendor's runtime. */
    ucs_memory_t memory = { .type = ucs_min((unsigned)type, UCS_MEMORY_TYPE_UNKNOWN) };
    ucs_gpu_current(type, &memory);
    ucs_gpu_t gpu;
    ucs_status_t status = ucs_gpu_enter(memory, &gpu);
    if (status != UCS_OK)
        return status;
    int error = alloc(&gpu, ucs_max(size, 1), address);
    ucs_gpu_leave(&gpu);
    if (error)
        *address = NULL;
    char what[48];
    snprintf(what, sizeof(what), "allocate %zu bytes", size);
    return ucs_gpu_check(&gpu, error, what);
}

ucs_status_t ucs_memory_alloc(ucs_memory_type_t type, size_t size, void **address)
{
    if (type != UCS_MEMORY_TYPE_HOST)
        return alloc_on_gpu(alloc_plain, type, size, address);
    *address = malloc(ucs_max(size, 1));
    return *address ? UCS_OK : ucs_fail(UCS_ERR_NO_MEMORY, "cannot allocate %zu bytes", size);
}

ucs_status_t ucs_memory_alloc_shareable(ucs_memory_type_t type, size_t size, void **address)
{
    return alloc_on_gpu(ucs_gpu_alloc_shareable, type, size, address);
}

ucs_status_t ucs_memory_alloc_coherent(ucs_memory_type_t type, size_t size, void **address)
{
    return alloc_on_gpu(alloc_coherent, type, size, address);
}

ucs_status_t ucs_memory_free_shareable(void *address)
{
    ucs_memory_t memory = ucs_memory_query(address);
    ucs_gpu_t gpu;
    if (!address)
        return UCS_OK;
    if (memory.type != UCS_MEMORY_TYPE_HOST && ucs_gpu_enter(memory, &gpu) == UCS_OK) {
        const ucs_gpu_chunks_t *call = gpu.call->chunks;
        void *base;
        size_t size;
        bool is_ours = (!call || call->is_exportable(address)) &&
                       !gpu.call->range(address, &base, &size) && base == address;
        int error = !is_ours ? 0 : call ? call->destroy(base, size) : gpu.call->free(base);
        if (is_ours && call && !error)
            error = call->unreserve(base, size);
        ucs_gpu_leave(&gpu);
        if (is_ours)
            return ucs_gpu_check(&gpu, error, "free memory");
    }
    return ucs_fail(UCS_ERR_INVALID_PARAM, "%p is not the start of shareable GPU memory", address);
}

void ucs_memory_free(ucs_memory_t memory, void *address)
{
    ucs_gpu_t gpu;
    if (memory.type == UCS_MEMORY_TYPE_HOST) {
        free(address);
    } else if (address && ucs_gpu_enter(memory, &gpu) == UCS_OK) {
        ucs_gpu_check(&gpu, gpu.call->free(address), "free memory");
        ucs_gpu_leave(&gpu);
    }
}

ucs_status_t ucs_memory_copy(ucs_memory_t memory, void *to, const void *from, size_t length)
{
    if (memory.type == UCS_MEMORY_TYPE_HOST || !length) {
        ucs_copy(to, from, length);
        return UCS_OK;
    }
    ucs_gpu_t gpu;
    ucs_status_t status = ucs_gpu_enter(memory, &gpu);
    if (status != UCS_OK)
        return status;
    int error = gpu.call->copy(gpu.stream, to, from, length);
    if (!error)
        error = gpu.call->stream_wait(gpu.stream);
    ucs_gpu_leave(&gpu);
    return ucs_gpu_check(&gpu, error, "copy");
}

const char *ucs_memory_type_name(ucs_memory_type_t type)
{
    return ucs_memory_type_names[ucs_min((unsigned)type, UCS_MEMORY_TYPE_UNKNOWN)];
}
