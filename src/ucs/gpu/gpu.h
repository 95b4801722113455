/* The GPUs of this process. A memory type, device or managed, names the vendor. Any thread may
 * call these, and all but ucs_gpu_select leave its current GPU as it was. */
#ifndef UCS_GPU_H
#define UCS_GPU_H

#include "ucs/gpu/runtime.h"

/* An allocation of whole such pages opens fastest in another process. */
#define UCS_GPU_PAGE (2ul << 20)

/* A thread's stay on one GPU. */
typedef struct ucs_gpu {
    const ucs_gpu_runtime_t *call;
    const ucs_gpu_info_t *info;
    ucs_gpu_stream_t *stream; /* shared by all threads: queue only what waits for nothing */
    uint64_t life;            /* differs once the program has reset the GPU */
    ucs_memory_t memory;
    int saved;
} ucs_gpu_t;

/* --- These start no driver --- */

/* NULL if the module did not load; `why`, which may be NULL, then says so for good. */
const ucs_gpu_runtime_t *ucs_gpu_runtime(ucs_memory_type_t type, const char **why);

/* Describes memory of `type` on the calling thread's current GPU; false if it has none. */
bool ucs_gpu_current(ucs_memory_type_t type, ucs_memory_t *memory);

/* --- These start it --- */

/* Logs nothing. If there are none, `why`, which may be NULL, says so for good. */
unsigned ucs_gpu_count(ucs_memory_type_t type, const char **why);

ucs_status_t ucs_gpu_describe(ucs_memory_type_t type, unsigned ordinal, ucs_gpu_info_t *info);

/* Makes the GPU's primary context current for this thread, as cudaSetDevice does. */
ucs_status_t ucs_gpu_select(ucs_memory_type_t type, unsigned ordinal);

/* Opens the table's calls on the GPU of `memory`, until the same thread leaves. Stays may nest. */
ucs_status_t ucs_gpu_enter(ucs_memory_t memory, ucs_gpu_t *gpu);
void ucs_gpu_leave(const ucs_gpu_t *gpu);

/* Turns the result of a call into a status, and logs "cannot <what>" if it is an error. */
ucs_status_t ucs_gpu_check(const ucs_gpu_t *gpu, int error, const char *what);

/* One of the module's kernels, for the entered GPU. UCS_ERR_UNSUPPORTED if the GPU or its driver
 * is too old for it. */
ucs_status_t ucs_gpu_find_kernel(const ucs_gpu_t *gpu, const char *name, ucs_gpu_kernel_t **kernel);

/* ucs_memory_alloc_shareable() on the entered GPU, with the result of a call. It logs nothing. */
int ucs_gpu_alloc_shareable(const ucs_gpu_t *gpu, size_t size, void **address);

/* Undoes the table's `pin`, unless a reset of the GPU has. */
void ucs_gpu_unpin(ucs_memory_t pinned_by, void *address);

/* The nanoseconds that another process needs to open and close an allocation of this size. */
double ucs_gpu_handle_cost(size_t size);

/* Lets the entered GPU reach this process's memory on another; false if the hardware cannot. */
bool ucs_gpu_reach(const ucs_gpu_t *gpu, ucs_memory_t other);

#endif
