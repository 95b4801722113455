/* The process's rooms, under the helper's lock. */
#include "ucs/clock.h"
#include "ucs/helper.h"
#include "ucs/system.h"
#include "uct/gpu/gpu.h"
#include "uct/gpu/ipc.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>

#define ROOM_LIFE UCS_SEC

static ucs_list_t rooms = { &rooms, &rooms };

/* A reset of the GPU unpins the host's memory, and leaves virtual memory alone. */
static bool serves(const uct_gpu_room_t *room, const ucs_gpu_t *gpu, bool on_host)
{
    return room->region.memory.type == gpu->call->device_type &&
           room->region.memory.ordinal == gpu->memory.ordinal &&
           (room->region.segment ? on_host && room->life == gpu->life : !on_host);
}

static uct_gpu_room_t *take_spare(const ucs_gpu_t *gpu, bool on_host, size_t size)
{
    uct_gpu_room_t *best = NULL;
    ucs_helper_lock();
    ucs_list_for_each (link, &rooms) {
        uct_gpu_room_t *room = ucs_container_of(link, uct_gpu_room_t, link);
        if (!room->is_taken && !room->is_spoilt && room->region.length >= size &&
            serves(room, gpu, on_host) && (!best || room->region.length < best->region.length))
            best = room;
    }
    if (best) {
        best->is_taken = true;
        best->is_needed = best->region.length == size;
    }
    ucs_helper_unlock();
    return best;
}

/* If it cannot be pinned, copies are only slower. A size that has failed is not tried again, or
 * every message would log why. */
static bool make_on_host(const ucs_gpu_t *gpu, uct_gpu_room_t *room)
{
    static atomic_size_t too_large = SIZE_MAX;
    size_t size = room->region.length;
    if (size >= too_large)
        return false;
    if (ucs_segment_create(&room->segment, size, NULL) != UCS_OK) {
        too_large = size;
        return false;
    }
    room->region.address = room->segment.address;
    room->region.segment = &room->segment;
    if (gpu->life)
        gpu->call->pin(room->segment.address, room->segment.size);
    return true;
}

static uct_gpu_room_t *make(const ucs_gpu_t *gpu, bool on_host, size_t size)
{
    uct_gpu_room_t *room = malloc(sizeof *room);
    if (!room)
        return NULL;
    *room = (uct_gpu_room_t){ { NULL, size, gpu->memory, .is_brief = true },
                              .is_taken = true,
                              .is_needed = true,
                              .life = gpu->life };
    room->region.memory.type = gpu->call->device_type;
    if (on_host ? !make_on_host(gpu, room)
                : ucs_gpu_alloc_shareable(gpu, size, &room->region.address)) {
        free(room);
        return NULL;
    }
    ucs_list_init(&room->link);
    ucs_helper_lock();
    /* Freeing any other kind waits for the program's kernels, and holds up its calls. */
    if ((on_host || gpu->call->chunks) && ipc_keeper_wake())
        ucs_list_append(&rooms, &room->link);
    ucs_helper_unlock();
    return room;
}

uct_gpu_room_t *uct_gpu_room_take(const ucs_gpu_t *gpu, bool on_host, size_t bytes, size_t limit)
{
    uct_gpu_room_t *room = NULL;
    size_t size = UCS_GPU_PAGE;
    while (size < bytes) /* so that growing calls seldom allocate */
        size *= 2;
    size = ucs_max(ucs_min(size, limit) / UCS_GPU_PAGE, 1) * UCS_GPU_PAGE;
    for (; size && !room; size = size / 2 / UCS_GPU_PAGE * UCS_GPU_PAGE)
        room = take_spare(gpu, on_host, size) ?: make(gpu, on_host, size);
    return room;
}

static bool open_segment(ucs_loan_t *loan, unsigned index, ucs_part_t *part)
{
    const ucs_segment_t *segment = &ucs_container_of(loan, uct_gpu_room_t, loan)->segment;
    *part = (ucs_part_t){ index ? -1 : fcntl(segment->fd, F_DUPFD_CLOEXEC, 0), segment->size };
    return part->fd >= 0;
}

ucs_status_t ipc_room_key(const uct_region_t *region, ipc_key_t *key)
{
    ucs_loan_t *loan = &ucs_container_of(region->segment, uct_gpu_room_t, segment)->loan;
    ucs_status_t status = UCS_OK;
    if (!loan->share.id) {
        loan->open_part = open_segment;
        status = ucs_loan_offer(loan);
    }
    *key = (ipc_key_t){ .process = ucs_process_id(),
                        .base = (uintptr_t)region->segment->address,
                        .share = loan->share,
                        .is_on_host = true };
    return status;
}

static void destroy(uct_gpu_room_t *room)
{
    if (room->region.segment) {
        ucs_loan_recall(&room->loan, 0);
        if (room->life)
            ucs_gpu_unpin(room->region.memory, room->region.address);
        ucs_segment_close(&room->segment);
    } else {
        ucs_memory_free_shareable(room->region.address);
    }
    free(room);
}

static bool has_expired(const uct_gpu_room_t *room)
{
    return room->is_spoilt ||
           (!room->region.segment && ucs_now_coarse() - room->needed_at > ROOM_LIFE);
}

void uct_gpu_room_return(uct_gpu_room_t *room)
{
    if (!room)
        return;
    ucs_helper_lock();
    room->is_taken = false;
    if (room->is_needed)
        room->needed_at = ucs_now_coarse();
    /* Unpinning waits for the program's kernels, so that is left to the keeper. */
    if (has_expired(room) && !(room->region.segment && ipc_keeper_wake()))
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
    ucs_list_for_each (link, &rooms) {
        const uct_region_t *region = &ucs_container_of(link, uct_gpu_room_t, link)->region;
        size += region->segment ? 0 : region->length;
    }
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
