/* Transports for GPU memory. They exist in every build, and md_open says why they are off. */
#ifndef UCT_GPU_H
#define UCT_GPU_H

#include "ucs/gpu/gpu.h"
#include "ucs/share.h"
#include "uct/uct.h"

/* Copies within a process, to and from device and managed memory. */
extern const uct_transport_t uct_cuda_copy, uct_rocm_copy;

/* Maps the device memory of another process on this host: a plain allocation, or any run of chunks
 * of virtual memory that can be exported as descriptors. The owner must not free an allocation
 * while it is attached. Any thread may call any of this.
 *
 * Attach answers UCS_ERR_UNSUPPORTED if the two GPUs cannot reach each other, or if the local side
 * is host memory and the thread has no GPU: it never starts one for that. For virtual memory, a
 * room on the host, or a mapping that `is_kept`, it answers UCS_INPROGRESS until the owner's helper
 * thread has replied. Virtual memory must stay registered until then. */
extern const uct_transport_t uct_cuda_ipc, uct_rocm_ipc;

/* Memory for data that peers cannot map where it is. They keep it open, and the process keeps it
 * for the next taker: pinned host memory until its last GPU domain closes, and device memory, if
 * that is virtual, until none has needed as much for a second. */
typedef struct uct_gpu_room {
    uct_region_t region; /* for the IPC transport, to which even the host's is its GPU's memory */
    ucs_segment_t segment;
    ucs_loan_t loan; /* of the segment */
    ucs_list_t link;
    bool is_taken, is_needed;
    bool is_spoilt; /* set by its taker after a failure: a peer may still write there */
    uint64_t needed_at, life;
} uct_gpu_room_t;

/* Whole pages for the entered GPU: as much of `bytes` as the limit and free memory allow, or NULL.
 * A room on the host can also be had with no GPU, by one that has only `call`; then only the peers
 * pin it. */
uct_gpu_room_t *uct_gpu_room_take(const ucs_gpu_t *gpu, bool on_host, size_t bytes, size_t limit);
/* Only once no peer uses it, or it is spoilt. Accepts NULL. */
void uct_gpu_room_return(uct_gpu_room_t *room);
/* The bytes of all that are kept on GPUs. */
size_t uct_gpu_rooms_size(void);

#endif
