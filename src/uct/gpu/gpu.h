/* Transports for GPU memory. They exist in every build, and md_open says why they are off. */
#ifndef UCT_GPU_H
#define UCT_GPU_H

#include "ucs/gpu/gpu.h"
#include "ucs/list.h"
#include "uct/uct.h"

/* Copies within a process, to and from device and managed memory. */
extern const uct_transport_t uct_cuda_copy, uct_rocm_copy;

/* Maps the device memory of another process on this host: a plain allocation, or any run of chunks
 * of virtual memory that can be exported as descriptors. The owner must not free an allocation
 * while it is attached. Any thread may call any of this.
 *
 * Attach answers UCS_ERR_UNSUPPORTED if the two GPUs cannot reach each other, or if the local side
 * is host memory and the thread has no GPU: it never starts one for that. For virtual memory, or a
 * mapping that `is_kept`, it answers UCS_INPROGRESS until the owner's helper thread has replied.
 * Virtual memory must stay registered until then. */
extern const uct_transport_t uct_cuda_ipc, uct_rocm_ipc;

/* Device memory for data that peers cannot map where it is. If it is virtual memory, they keep it
 * open, and the process keeps it for the next taker, until none has needed as much for a second. */
typedef struct uct_gpu_room {
    void *address;
    size_t size;
    ucs_memory_t memory;
    ucs_list_t link;
    bool is_taken, is_needed;
    bool is_spoilt; /* set by its taker after a failure: a peer may still write there */
    uint64_t needed_at;
} uct_gpu_room_t;

/* Whole pages on the entered GPU: as much of `bytes` as the limit and free memory allow, or NULL.
 */
uct_gpu_room_t *uct_gpu_room_take(const ucs_gpu_t *gpu, size_t bytes, size_t limit);
/* Only once no peer uses it, or it is spoilt. Accepts NULL. */
void uct_gpu_room_return(uct_gpu_room_t *room);
/* The bytes of all that are kept. */
size_t uct_gpu_rooms_size(void);

#endif
