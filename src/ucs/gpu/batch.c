/* Batches are pooled for the life of the process: unpinning their rooms would wait for kernels. */
#include "ucs/gpu/batch.h"

#include "ucs/log.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

/* With a second stream, one copy starts while the one before it ends. Copies through a room are
 * short and waited for, so they take the GPU's common stream, where no long one is ahead. */
enum { STREAMS = 2, MAX_PINNED = 64 };

/* Of one GPU, until the program resets that. */
typedef struct ucs_gpu_pool {
    struct ucs_gpu_pool *next;
    ucs_memory_t memory;
    uint64_t life;
    ucs_gpu_stream_t *streams[STREAMS];
    unsigned turn, pinned;
    ucs_list_t spare[2]; /* without and with a pinned room */
} pool_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pool_t *pools;

static pool_t *pool_of(const ucs_gpu_t *gpu)
{
    pool_t *pool = pools;
    while (pool && (pool->memory.type != gpu->call->device_type ||
                    pool->memory.ordinal != gpu->memory.ordinal || pool->life != gpu->life))
        pool = pool->next;
    if (pool || !(pool = malloc(sizeof *pool)))
        return pool;
    *pool = (pool_t){ pools, gpu->memory, gpu->life };
    pool->memory.type = gpu->call->device_type;
    for (unsigned i = 0; i < STREAMS; i++)
        if (gpu->call->stream_create(&pool->streams[i]))
            pool->streams[i] = gpu->stream;
    ucs_list_init(&pool->spare[0]);
    ucs_list_init(&pool->spare[1]);
    return pools = pool;
}

static char *pin_room(const ucs_gpu_t *gpu)
{
    char *room =
        mmap(NULL, UCS_GPU_ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    /* After a fork, a write must not move us to a page that the GPU does not know. */
    if (!madvise(room, UCS_GPU_ROOM, MADV_DONTFORK) && !gpu->call->pin(room, UCS_GPU_ROOM))
        return room;
    munmap(room, UCS_GPU_ROOM);
    return NULL;
}

static ucs_gpu_batch_t *find_or_make(const ucs_gpu_t *gpu, pool_t *pool, bool with_room)
{
    ucs_list_t *spare = &pool->spare[with_room && !ucs_list_is_empty(&pool->spare[1])];
    if (!ucs_list_is_empty(spare)) {
        ucs_gpu_batch_t *batch = ucs_container_of(spare->prev, ucs_gpu_batch_t, link);
        ucs_list_remove(&batch->link);
        return batch;
    }
    ucs_gpu_batch_t *batch = calloc(1, sizeof *batch);
    if (batch && !gpu->call->streams->event_create(&batch->event)) {
        batch->pool = pool;
        return batch;
    }
    free(batch);
    return NULL;
}

ucs_status_t ucs_gpu_batch_take(ucs_memory_t memory, bool with_room, ucs_gpu_batch_t **taken)
{
    ucs_gpu_t gpu;
    ucs_status_t status = ucs_gpu_enter(memory, &gpu);
    if (status != UCS_OK)
        return status;
    pthread_mutex_lock(&lock);
    pool_t *pool = pool_of(&gpu);
    ucs_gpu_batch_t *batch = pool ? find_or_make(&gpu, pool, with_room) : NULL;
    if (batch) {
        batch->stream = with_room ? gpu.stream : pool->streams[pool->turn++ % STREAMS];
        batch->status = UCS_OK;
    }
    if (batch && with_room && !batch->room && pool->pinned < MAX_PINNED) {
        batch->is_pinned = (batch->room = pin_room(&gpu)) != NULL;
        pool->pinned += batch->is_pinned;
    }
    pthread_mutex_unlock(&lock);
    ucs_gpu_leave(&gpu);
    if (!batch || (with_room && !batch->room && !(batch->room = malloc(UCS_GPU_ROOM)))) {
        ucs_gpu_batch_return(batch);
        return ucs_fail(UCS_ERR_NO_MEMORY, "there is no memory for a copy on GPU %u",
                        memory.ordinal);
    }
    *taken = batch;
    return UCS_OK;
}

void ucs_gpu_batch_return(ucs_gpu_batch_t *batch)
{
    if (!batch)
        return;
    if (!batch->is_pinned) {
        free(batch->room);
        batch->room = NULL;
    }
    pthread_mutex_lock(&lock);
    ucs_list_append(&batch->pool->spare[batch->is_pinned], &batch->link);
    pthread_mutex_unlock(&lock);
}

static ucs_status_t enter(const ucs_gpu_batch_t *batch, ucs_gpu_t *gpu)
{
    ucs_status_t status = ucs_gpu_enter(batch->pool->memory, gpu);
    if (status != UCS_OK || gpu->life == batch->pool->life)
        return status;
    ucs_gpu_leave(gpu);
    return ucs_fail(UCS_ERR_IO_ERROR, "GPU %u was reset during a transfer", gpu->memory.ordinal);
}

ucs_status_t ucs_gpu_batch_copy(ucs_gpu_batch_t *batch, void *to, const void *from, size_t length)
{
    ucs_gpu_t gpu;
    ucs_status_t status = enter(batch, &gpu);
    if (status != UCS_OK)
        return status;
    int error = gpu.call->copy(batch->stream, to, from, length);
    if (error)
        gpu.call->stream_wait(batch->stream);
    batch->unsealed += !error;
    ucs_gpu_leave(&gpu);
    return ucs_gpu_check(&gpu, error, "copy");
}

/* Seals the batch, or if it is sealed asks whether it has ended. */
static void advance(ucs_gpu_batch_t *batch)
{
    ucs_gpu_t gpu;
    bool seals = batch->unsealed, ended = true;
    ucs_status_t status = enter(batch, &gpu);
    batch->unsealed = 0;
    if (status == UCS_OK) {
        const ucs_gpu_streams_t *call = gpu.call->streams;
        int error = seals ? call->event_record(batch->stream, batch->event)
                          : call->event_test(batch->event, &ended);
        if (error)
            gpu.call->stream_wait(batch->stream);
        ucs_gpu_leave(&gpu);
        status = ucs_gpu_check(&gpu, error, "copy");
    }
    batch->status = status == UCS_OK && (seals || !ended) ? UCS_INPROGRESS : status;
}

void ucs_gpu_batch_seal(ucs_gpu_batch_t *batch)
{
    if (batch->unsealed)
        advance(batch);
}

ucs_status_t ucs_gpu_batch_test(ucs_gpu_batch_t *batch)
{
    if (batch->unsealed || batch->status == UCS_INPROGRESS)
        advance(batch);
    return batch->status;
}

ucs_status_t ucs_gpu_batch_wait(ucs_gpu_batch_t *batch)
{
    ucs_status_t status;
    while ((status = ucs_gpu_batch_test(batch)) == UCS_INPROGRESS)
        sched_yield();
    return status;
}
