/* A seat is a part of a room (see uct/gpu/gpu.h) that stands in for a request's buffer in GPU
 * memory. The copies between a room's seats and their buffers are put off until one is needed, and
 * are then made together, with one wait. */
#ifndef UCP_ROOM_H
#define UCP_ROOM_H

#include "ucp/request.h"
#include "ucp/rkey.h"

/* A worker holds one of each for as long as it has seats there. */
typedef enum {
    UCP_ROOM_EAGER, /* on the host, where the processor moves the data */
    UCP_ROOM_HOST,  /* the others are lent to senders */
    UCP_ROOM_DEVICE,
    UCP_ROOM_SHUTTLE, /* on the host; its seats stand in for nothing, and are not copied here */
    UCP_ROOMS
} ucp_room_kind_t;

#define UCP_HOST_ROOM ((size_t)16 << 20)

/* Seats the first `length` bytes of the data: a send's, or a matched receive's. False if it is not
 * contiguous, or there is no space. */
bool ucp_room_enter(ucp_request_t *request, ucp_room_kind_t kind, size_t length, bool is_send);

/* Gives a contiguous receive a seat of `length` bytes in the shuttles' room, beside its buffer. */
bool ucp_room_enter_shuttle(ucp_request_t *request, size_t length);
/* Whether a receive from this endpoint has one. */
bool ucp_room_has_shuttle(const struct ucp_ep *ep);
/* Once its sender has stopped writing there: passes the seat to `heir`, or gives it up. */
void ucp_room_bequeath(ucp_request_t *request, ucp_request_t *heir);
/* The seat's address, and if `key` is not NULL, the key by which a peer reaches it. */
char *ucp_room_show(const struct ucp_seat *seat, ucp_packed_rkey_t *key);

/* A send needs this before it reads its seat. */
ucs_status_t ucp_room_await_copy(struct ucp_seat *seat);

/* Gives up the seat of a request that is otherwise over, and returns its outcome. Where the data
 * has yet to be copied on and it `may_wait`, that is UCS_INPROGRESS, and progress completes it. */
ucs_status_t ucp_room_leave(ucp_request_t *request, ucs_status_t status, bool may_wait);

/* The bytes that have had seats in the lent rooms since each was last empty. */
size_t ucp_room_burst(const struct ucp_worker *worker);

#endif
