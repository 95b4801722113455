/* Where the buffers of a call lie, and how a GPU copies them. */
#ifndef UCC_GPU_BLOCKS_H
#define UCC_GPU_BLOCKS_H

#include "ucc/mirror.h"
#include "ucc/request.h"
#include "ucs/gpu/gpu.h"

/* The side that holds the other in place. */
UCS_INLINE ucc_side_t ucc_gpu_holder(const ucc_call_t *call)
{
    return call->kind & UCC_GATHERS ? UCC_DST : UCC_SRC;
}

/* From the first byte of a side's blocks to their last. NULL if they are all empty. */
typedef struct ucc_gpu_extent {
    char *address;
    size_t length;
} ucc_gpu_extent_t;
ucc_gpu_extent_t ucc_gpu_extent(const ucc_call_t *call, ucc_side_t side, unsigned ranks);

/* The GPU of a call's buffers: the output's, else the input's, and the thread's if both are empty.
 * It is the host's if the program called host memory something else. */
ucs_memory_t ucc_gpu_of(const ucc_call_t *call, unsigned ranks);

/* The same, for a call that begins: it also waits for the program's blocking copies of them. */
ucs_memory_t ucc_gpu_accept_buffers(const ucc_call_t *call, unsigned ranks);

/* Fails the request if this process cannot use memory of that type. Declining the call at its start
 * would leave ranks with other memory waiting. */
ucc_status_t ucc_gpu_check_type(ucc_request_t *request, ucc_memory_type_t type);

/* Copies on the GPU of `memory`, if it has one, and waits for that. */
ucc_status_t ucc_gpu_pass(const ucc_pass_t *pass, ucs_memory_t memory);

#endif
