/* What UCP puts into a transport's messages. Both sides have one byte order, and the address
 * vouches for the version. Requests and regions go by id; an address is only ever checked
 * against one of those, or handed to a transport as a place in the peer's memory. */
#ifndef UCP_WIRE_H
#define UCP_WIRE_H

#include "ucs/base.h"

#define UCP_WIRE_VERSION 5
#define UCP_MAX_AM_HEADER 10240
#define UCP_MAX_LENT_PIECES 32 /* of an iov whose key lists them */

/* The bits that a worker's id shares with its process's. Remote keys carry them too, so that one
 * of a process that has ended is not used on its successor. */
#define UCP_PROCESS_BITS 0xffffffu

/* Tags, active messages and streams differ only in the envelope: a 64-bit word, and for active
 * messages the user's header, padded to 8 bytes. */
typedef enum { UCP_KIND_TAG, UCP_KIND_AM, UCP_KIND_STREAM, UCP_KINDS } ucp_kind_t;

/* What follows the envelope. */
typedef enum {
    UCP_FORM_WHOLE, /* the data */
    UCP_FORM_FIRST, /* the 64-bit length and the first data; UCP_WIRE_MORE brings the rest */
    UCP_FORM_OFFER, /* the 64-bit length and a ucp_offer_t */
    UCP_FORMS
} ucp_form_t;

#define UCP_WIRE_ID(kind, form) ((kind)*UCP_FORMS + (form))

typedef enum {
    UCP_WIRE_MORE = UCP_KINDS * UCP_FORMS, /* data; no other envelope comes in between */
    UCP_WIRE_ASK,                          /* ucp_ask_t */
    UCP_WIRE_DATA,                         /* ucp_data_t */
    UCP_WIRE_DONE,                         /* ucp_done_t */
    UCP_WIRE_PUT,                          /* ucp_place_t, then data */
    UCP_WIRE_PUT_PART,                     /* the same, of a put that a UCP_WIRE_PUT will end */
    UCP_WIRE_GET,                          /* ucp_get_t */
    UCP_WIRE_ATOMIC,                       /* ucp_atomic_t */
    UCP_WIRE_FLUSH,                        /* ucp_flush_t */
    UCP_WIRE_BYE,                          /* the sender's user has closed the endpoint */
    UCP_WIRE_LOST,                         /* the sender's own connection, one of two, has ended */
    UCP_WIRE_WANT,   /* a word: 0 asks for a window, 1 says that sends wait for it; see flow.h */
    UCP_WIRE_WINDOW, /* a word: its bytes */
    UCP_WIRE_CANCEL, /* a word: the request of a tagged offer, to decline unless it is matched */
    UCP_WIRE_SYNC    /* an offer that carries its data: the tag, the sender's request, the data */
} ucp_wire_id_t;

/* The word of an active message. */
typedef struct {
    uint16_t id;
    uint16_t wants_reply;
    uint32_t header_length;
} ucp_am_word_t;

/* Opens a rendezvous. The sender's key follows, unless the message is empty. */
typedef struct {
    uint64_t request;
    uint64_t address; /* of the first byte; 0 if the data may not be asked for in pieces */
} ucp_offer_t;

/* The receiver asks the sender for a range. Its key follows, if the sender may write it. */
typedef struct {
    uint64_t request, receiver;
    uint64_t offset, end;
    uint64_t address; /* of the message's first byte at the receiver */
    uint64_t is_last; /* the receiver reads nothing itself, and sends no DONE */
} ucp_ask_t;

/* Part of what a request is owed; the data follows. */
typedef struct {
    uint64_t request;
    uint64_t offset;
} ucp_data_t;

/* Settles `amount` of what a request is owed: bytes that were written directly or will never
 * come, or the 1 that a sender or a flush waits for. */
typedef struct {
    uint64_t request;
    uint64_t amount;
    int64_t status;
} ucp_done_t;

typedef struct {
    uint64_t region;
    uint64_t address;
} ucp_place_t;

typedef struct {
    ucp_place_t place;
    uint64_t request;
    uint64_t length;
} ucp_get_t;

typedef struct {
    ucp_place_t place;
    uint64_t request; /* 0 if the old value is not wanted */
    uint64_t value, compare;
    uint32_t op, size;
} ucp_atomic_t;

/* Asks for a DONE, which tells of any put or atomic that was refused. A fence has nobody to tell,
 * so it leaves that to the next flush. */
typedef struct {
    uint64_t request;
    uint64_t is_fence;
} ucp_flush_t;

#endif
