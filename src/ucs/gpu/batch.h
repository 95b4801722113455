/* Copies that run while their caller goes on. A batch is used by one thread at a time, and is
 * ordered with none of the program's streams. Those with a room run in the order of their copies.
 */
#ifndef UCS_GPU_BATCH_H
#define UCS_GPU_BATCH_H

#include "ucs/gpu/gpu.h"
#include "ucs/list.h"

#define UCS_GPU_ROOM (512ul << 10)

typedef struct ucs_gpu_batch {
    char *room; /* UCS_GPU_ROOM bytes of host memory, if that was asked for */
    bool is_pinned;
    unsigned unsealed;   /* copies since the last seal */
    ucs_status_t status; /* of the sealed ones */
    ucs_list_t link;
    struct ucs_gpu_pool *pool;
    ucs_gpu_stream_t *stream;
    ucs_gpu_event_t *event;
} ucs_gpu_batch_t;

ucs_status_t ucs_gpu_batch_take(ucs_memory_t gpu, bool with_room, ucs_gpu_batch_t **batch);
/* Its copies have ended. Accepts NULL. */
void ucs_gpu_batch_return(ucs_gpu_batch_t *batch);

/* A copy from or to host memory that is not pinned may hold up the caller until it has ended. */
ucs_status_t ucs_gpu_batch_copy(ucs_gpu_batch_t *batch, void *to, const void *from, size_t length);
/* Marks the end of its copies so far, which costs a third of a copy. A test does that too, but by
 * then may have to wait for what other batches have started since. */
void ucs_gpu_batch_seal(ucs_gpu_batch_t *batch);
/* UCS_INPROGRESS until all its copies have ended. An error stays until the next copy. */
ucs_status_t ucs_gpu_batch_test(ucs_gpu_batch_t *batch);
ucs_status_t ucs_gpu_batch_wait(ucs_gpu_batch_t *batch);

#endif
