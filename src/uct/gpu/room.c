/* The process's rooms, under the helper's lock. */
#include "ucs/clock.h"
#include "ucs/helper.h"
#include "uct/gpu/gpu.h"
#include "uct/gpu/ipc.h"

#include <stdlib.h>

#define ROOM_LIFE UCS_SEC

static ucs_list_t rooms = { &rooms, &rooms };

static uct_gpu_room_t *take_spare(const ucs_gpu_t *gpu, size_t size)
{
    uct_gpu_room_t *best = NULL;
    ucs_helper_lock();
    ucs_list_for_each (link, &rooms) {
        uct_gpu_room_t *room = ucs_container_of(link, uct_gpu_room_t, link);
        if (!room->is_taken && room->size >= size && (!best || room->size < best->size) &&
            room->memory.type == gpu->call->device_type &&
            room->memory.ordinal == gpu->memory.ordinal)
            best = room;
    }
    if (best) {
        best->is_taken = true;
        best->is_needed = best->size == size;
    }
    ucs_helper_unlock();
    return best;
}

static uct_gpu_room_t *make(const ucs_gpu_t *gpu, size_t size)
{
    uct_gpu_room_t *room = malloc(sizeof *room);
    void *address;
    if (!room || ucs_gpu_alloc_shareable(gpu, size, &address)) {
        free(room);
        return NULL;
    }
    *room = (uct_gpu_room_t){ address, size, gpu->memory, .is_taken = true, .is_needed = true };
    room->memory.type = gpu->call->device_type;
    ucs_list_init(&room->link);
    ucs_helper_lock();
    /* Freeing any other kind waits for the program's kernels, and holds up its calls. */
    if (gpu->call->chunks && ipc_keeper_wake())
        ucs_list_append(&rooms, &room->link);
    ucs_helper_unlock();
    return room;
}

uct_gpu_room_t *uct_gpu_room_take(const ucs_gpu_t *gpu, size_t bytes, size_t limit)
{
    uct_gpu_room_t *room = NULL;
    size_t size = UCS_GPU_PAGE;
    while (size < bytes) /* so that growing calls seldom allocate */
        size *= 2;
    size = ucs_max(ucs_min(size, limit) / UCS_GPU_PAGE, 1) * UCS_GPU_PAGE;
    for (; size && !room; size = size / 2 / UCS_GPU_PAGE * UCS_GPU_PAGE)
        room = take_spare(gpu, size) ?: make(gpu, size);
    return room;
}

static void destroy(uct_gpu_room_t *room)
{
    ucs_memory_free_shareable(room->address);
    free(room);
}

static bool has_expired(const uct_gpu_room_t *room)
{
    return ucs_now_coarse() - room->needed_at > ROOM_LIFE;
}

void uct_gpu_room_return(uct_gpu_room_t *room)
{
    if (!room)
        return;
    ucs_helper_lock();
    room->is_taken = false;
    if (room->is_needed)
        room->needed_at = ucs_now_coarse();
    if (room->is_spoilt || has_expired(room))
        ucs_list_detach(&room->link);
    bool is_kept = !ucs_list_is_empty(&room->link);
    ucs_helper_unlock();
    if (!is_kept)
        destroy(room);
}

size_t uct_gpu_rooms_size(void)
{
    size_t size = 0;
    ucs_helper_lock();
    ucs_list_for_each (link, &rooms)
        size += ucs_container_of(link, uct_gpu_room_t, link)->size;
    ucs_helper_unlock();
    return size;
}

void ipc_sweep_rooms(bool all)
{
    ucs_list_t unwanted = { &unwanted, &unwanted };
    ucs_helper_lock();
    ucs_list_for_each_safe (link, &rooms) {
        const uct_gpu_room_t *room = ucs_container_of(link, uct_gpu_room_t, link);
        if (!room->is_taken && (all || has_expired(room)))
            ucs_list_move(&unwanted, link);
    }
    ucs_helper_unlock();
    ucs_list_for_each_safe (link, &unwanted)
        destroy(ucs_container_of(link, uct_gpu_room_t, link));
}
