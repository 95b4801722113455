/* The receiver lends a seat with two halves, and asks for a piece in one while it empties the
 * other. So a processor and a GPU each copy every byte once, at the same time. The messages of one
 * sender take turns in one seat; none waits for another sender, which may not be making progress.
 *
 * `rndv` describes the piece that was asked for last. */
#include "ucp/shuttle.h"

#include "ucp/receive.h"
#include "ucp/room.h"

static char *half_of(const ucp_request_t *request, unsigned half, ucp_packed_rkey_t *key)
{
    return ucp_room_show(request->data.seat, key) + half * UCP_SHUTTLE_PIECE;
}

/* Pieces are about equal: a short one would leave its sender waiting for the copy before it. */
static size_t next_piece(size_t left)
{
    const size_t pieces = ucs_align_up(left, UCP_SHUTTLE_PIECE) / UCP_SHUTTLE_PIECE;

    return pieces > 1 ? ucs_align_up(left / pieces, UCS_CACHE_LINE) : left;
}

/* Without a seat, or if the sender cannot write there, all the rest comes in messages. */
static bool ask_for_next(ucp_request_t *request)
{
    ucp_ask_t ask = { .offset = request->rndv.to, .end = request->info.length };
    ucp_packed_rkey_t key = { 0 };

    if (!request->exchange.is_roomless) {
        ask.end = ask.offset + next_piece(ask.end - ask.offset);
        ask.address = (uintptr_t)half_of(request, !request->rndv.half, &key) - ask.offset;
    }
    if (!ucp_rndv_ask(request, ask, &key))
        return false;
    request->rndv.from = ask.offset;
    request->rndv.to = ask.end;
    request->rndv.half = !request->rndv.half;
    return true;
}

/* The heir asks for its first piece at once, but for a second only in a later step. */
static void pass_seat_on(ucp_request_t *request)
{
    ucs_list_for_each (link, &request->ep->active) {
        ucp_request_t *heir = ucs_container_of(link, ucp_request_t, link);
        if (heir->exchange.step == ucp_shuttle_begin) {
            ucp_room_bequeath(request, heir);
            heir->rndv.half = request->rndv.half;
            ucp_request_resume(heir);
            return;
        }
    }
}

static ucs_status_t step_piece(ucp_request_t *request)
{
    if (request->exchange.owed)
        return UCS_INPROGRESS;

    const size_t from = request->rndv.from, length = request->rndv.to - from;
    const bool is_sound = request->result == UCS_OK;
    const bool goes_on = is_sound && from + length < request->info.length;
    const char *piece = is_sound && length && !request->exchange.is_roomless
                            ? half_of(request, request->rndv.half, NULL)
                            : NULL;

    if (goes_on && !ask_for_next(request))
        return UCS_ERR_NO_RESOURCE;
    if (!goes_on && request->data.is_seated)
        pass_seat_on(request);
    if (piece && request->data.memory.type == UCS_MEMORY_TYPE_HOST)
        ucs_copy_part(request->data.buffer + from, piece, length, request->info.length);
    else if (piece)
        request->result =
            ucs_memory_copy(request->data.memory, request->data.buffer + from, piece, length);
    if (goes_on)
        return UCS_INPROGRESS;
    if (request->data.is_seated)
        ucp_room_bequeath(request, NULL);
    request->rndv.verdict = request->result;
    request->exchange.step = ucp_rndv_confirm;
    return ucp_rndv_confirm(request);
}

ucs_status_t ucp_shuttle_begin(ucp_request_t *request)
{
    if (!request->data.is_seated && request->result == UCS_OK) {
        if (ucp_room_has_shuttle(request->ep))
            return UCS_INPROGRESS;
        ucp_room_enter_shuttle(request, 2 * UCP_SHUTTLE_PIECE);
        request->rndv.half = 0;
    }
    request->exchange.is_roomless = !request->data.is_seated;
    request->rndv.from = request->rndv.to = 0;
    request->exchange.step = step_piece;
    return step_piece(request);
}
