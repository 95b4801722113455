#include "ucp/room.h"

#include "uct/gpu/gpu.h"

#include <stdatomic.h>
#include <stdlib.h>

/* For the device rooms of all the process's workers. */
#define DEVICE_LIMIT ((size_t)256 << 20)

#define SHUTTLE_ROOM ((size_t)4 << 20)

#define SEAT_ALIGNMENT 256

typedef struct ucp_room {
    uct_gpu_room_t *space; /* NULL while it has no seats */
    ucp_room_kind_t kind;
    ucs_list_t seats; /* oldest first, so they lie in a ring */
    ucs_list_t due;
    size_t burst;
    ucp_mem_t mem;
} room_t;

typedef struct ucp_seat {
    ucs_list_t link, due;
    room_t *room;
    char *address;
    size_t length;
    const struct ucp_ep *ep;
    char *to, *from;     /* `address`, and the user's buffer */
    bool has_data;       /* at `from` */
    ucs_status_t status; /* of its copy */
} seat_t;

static atomic_size_t on_devices;

static void close_room(room_t *room)
{
    ucp_mem_deregister(&room->mem);
    if (room->kind == UCP_ROOM_DEVICE)
        on_devices -= room->space->region.length;
    uct_gpu_room_return(room->space);
    room->space = NULL;
    room->burst = 0;
}

/* A device room takes as long to make in any size. It is to hold a burst that would not repay an
 * opening, and all that it can where there is none to be had. */
static size_t burst_bytes(const ucp_iter_t *data, size_t length)
{
    if (data->opening == UCP_OPENING_NEVER)
        return 256 * length;
    return ucs_min(64 * length, ucs_max(8 * length, DEVICE_LIMIT / 4));
}

static uct_gpu_room_t *take_space(const ucp_request_t *request, ucp_room_kind_t kind, size_t length)
{
    const ucp_iter_t *data = &request->data;
    size_t bytes = kind == UCP_ROOM_HOST      ? UCP_HOST_ROOM
                   : kind == UCP_ROOM_SHUTTLE ? SHUTTLE_ROOM
                                              : UCS_GPU_PAGE,
           limit = bytes;
    ucs_gpu_t gpu = { 0 };

    if (data->memory.type == UCS_MEMORY_TYPE_HOST) {
        gpu.call = ucs_gpu_runtime(request->exchange.rkey->region.memory.type, NULL);
        return uct_gpu_room_take(&gpu, true, bytes, limit);
    }
    if (kind == UCP_ROOM_DEVICE) {
        size_t used = on_devices;
        bytes = burst_bytes(data, length);
        limit = DEVICE_LIMIT - ucs_min(used, DEVICE_LIMIT);
    }
    if (length > limit || ucs_gpu_enter(data->memory, &gpu) != UCS_OK)
        return NULL;
    uct_gpu_room_t *space = uct_gpu_room_take(&gpu, kind != UCP_ROOM_DEVICE, bytes, limit);
    ucs_gpu_leave(&gpu);
    if (space && kind == UCP_ROOM_DEVICE)
        on_devices += space->region.length;
    return space;
}

static bool open_room(room_t *room, const ucp_request_t *request, size_t length)
{
    ucp_context_h context = request->worker->context;

    room->space = take_space(request, room->kind, length);
    if (!room->space)
        return false;
    ucs_list_init(&room->seats);
    ucs_list_init(&room->due);
    ucp_mem_init(&room->mem, context, &room->space->region);
    if (room->kind == UCP_ROOM_EAGER ||
        (ucp_mem_register(&room->mem, UCS_BIT(request->exchange.lane)) == UCS_OK && room->mem.map))
        return true;
    close_room(room);
    return false;
}

static char *find_place(const room_t *room, size_t length)
{
    char *start = room->space->region.address, *end = start + room->space->region.length;

    if (!ucs_list_is_empty(&room->seats)) {
        const seat_t *newest = ucs_container_of(room->seats.prev, seat_t, link);
        char *oldest = ucs_list_first(&room->seats, seat_t, link)->address;
        char *next = newest->address + ucs_align_up(newest->length, SEAT_ALIGNMENT);
        if (length <= (size_t)((next <= oldest ? oldest : end) - next))
            return next;
        end = next <= oldest ? start : oldest;
    }
    return length <= (size_t)(end - start) ? start : NULL;
}

static void make_due(seat_t *seat)
{
    seat->has_data = true;
    ucs_list_append(&seat->room->due, &seat->due);
}

static bool suits(const room_t *room, ucs_memory_t memory)
{
    ucs_memory_t own = room->space->region.memory;

    return !room->space->is_spoilt &&
           (room->kind == UCP_ROOM_SHUTTLE ||
            (own.device == memory.device && own.ordinal == memory.ordinal));
}

static seat_t *take_seat(ucp_request_t *request, ucp_room_kind_t kind, size_t length)
{
    ucp_worker_h worker = request->worker;

    if (!length || request->data.dt_class != UCP_CLASS_CONTIG ||
        (!worker->rooms && !(worker->rooms = calloc(UCP_ROOMS, sizeof(room_t)))))
        return NULL;
    room_t *room = &worker->rooms[kind];
    room->kind = kind;
    if (!room->space && !open_room(room, request, length))
        return NULL;

    char *address = suits(room, request->data.memory) ? find_place(room, length) : NULL;
    seat_t *seat = address ? malloc(sizeof *seat) : NULL;
    if (!seat) {
        if (ucs_list_is_empty(&room->seats))
            close_room(room);
        return NULL;
    }
    *seat = (seat_t){ .room = room, address, length, request->ep };
    ucs_list_append(&room->seats, &seat->link);
    ucs_list_init(&seat->due);
    room->burst += length;
    return seat;
}

static bool sit(ucp_request_t *request, seat_t *seat)
{
    request->data.seat = seat;
    return request->data.is_seated = seat != NULL;
}

bool ucp_room_enter(ucp_request_t *request, ucp_room_kind_t kind, size_t length, bool is_send)
{
    ucp_iter_t *data = &request->data;
    seat_t *seat = take_seat(request, kind, length);

    if (!seat)
        return false;
    seat->to = is_send ? seat->address : data->buffer;
    seat->from = is_send ? data->buffer : seat->address;
    if (is_send)
        make_due(seat);
    ucp_iter_open_contig(data, seat->address, length,
                         kind == UCP_ROOM_EAGER ? (ucs_memory_t){ 0 }
                                                : seat->room->space->region.memory);
    data->mems = kind == UCP_ROOM_EAGER ? NULL : &seat->room->mem;
    return sit(request, seat);
}

bool ucp_room_enter_shuttle(ucp_request_t *request, size_t length)
{
    return sit(request, take_seat(request, UCP_ROOM_SHUTTLE, length));
}

bool ucp_room_has_shuttle(const struct ucp_ep *ep)
{
    const room_t *rooms = ep->worker->rooms;

    if (rooms && rooms[UCP_ROOM_SHUTTLE].space)
        ucs_list_for_each (link, &rooms[UCP_ROOM_SHUTTLE].seats)
            if (ucs_container_of(link, seat_t, link)->ep == ep)
                return true;
    return false;
}

void ucp_room_bequeath(ucp_request_t *request, ucp_request_t *heir)
{
    if (heir) {
        sit(heir, request->data.seat);
        sit(request, NULL);
    } else {
        request->data.seat->has_data = true;
        ucp_room_leave(request, UCS_OK, false);
    }
}

char *ucp_room_show(const seat_t *seat, ucp_packed_rkey_t *key)
{
    const ucp_mem_t *mem = &seat->room->mem;

    if (key)
        ucp_rkey_pack_lent(mem, &(ucp_iter_t){ .memory = mem->region.memory }, mem->map, key);
    return seat->address;
}

static bool copy_together(const room_t *room)
{
    ucs_gpu_copies_t copies;
    ucs_gpu_t gpu;
    int error = 0;

    if (ucs_gpu_enter(room->space->region.memory, &gpu) != UCS_OK)
        return false;
    copies.count = 0;
    ucs_list_for_each (link, &room->due) {
        const seat_t *seat = ucs_container_of(link, seat_t, due);
        copies.to[copies.count] = seat->to;
        copies.from[copies.count] = seat->from;
        copies.lengths[copies.count++] = seat->length;
        if (copies.count == UCS_GPU_MAX_COPIES || link->next == &room->due) {
            error = error ?: gpu.call->copy_many(gpu.stream, &copies);
            copies.count = 0;
        }
    }
    int late_error = gpu.call->stream_wait(gpu.stream);
    ucs_gpu_leave(&gpu);
    return !error && !late_error;
}

/* After an error each is copied alone, so that a bad buffer fails no other request. */
ucs_status_t ucp_room_await_copy(seat_t *seat)
{
    room_t *room = seat->room;

    if (ucs_list_is_empty(&seat->due))
        return seat->status;
    bool are_done = copy_together(room);
    ucs_list_for_each_safe (link, &room->due) {
        seat_t *each = ucs_container_of(link, seat_t, due);
        if (!are_done)
            each->status =
                ucs_memory_copy(room->space->region.memory, each->to, each->from, each->length);
        ucs_list_detach(link);
    }
    return seat->status;
}

ucs_status_t ucp_room_leave(ucp_request_t *request, ucs_status_t status, bool may_wait)
{
    seat_t *seat = request->data.seat;
    room_t *room = seat->room;

    if (status == UCS_OK && !seat->has_data) {
        make_due(seat);
        if (may_wait) {
            request->place = UCP_PLACE_NONE;
            ucs_list_append(&request->worker->finished, &request->link);
            ucp_worker_nudge(request->worker);
            return UCS_INPROGRESS;
        }
    }
    if (status == UCS_OK)
        status = ucp_room_await_copy(seat);
    room->space->is_spoilt |= !seat->has_data && room->kind != UCP_ROOM_EAGER;
    request->data.is_seated = false;
    ucs_list_remove(&seat->due);
    ucs_list_remove(&seat->link);
    free(seat);
    if (ucs_list_is_empty(&room->seats))
        close_room(room);
    return status;
}

size_t ucp_room_burst(const struct ucp_worker *worker)
{
    return worker->rooms ? worker->rooms[UCP_ROOM_HOST].burst + worker->rooms[UCP_ROOM_DEVICE].burst
                         : 0;
}
