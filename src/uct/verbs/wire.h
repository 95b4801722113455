/* What the verbs transport puts in addresses, keys and messages.
 *
 * A connection is a connection of the tcp transport, which finds the peer, has it prove that it
 * holds the address, and tells of its end; and beside it queue pairs, called channels. The first
 * carries messages and allows no remote access. Each rail has one more for RDMA, made on first use.
 * Either side may open a channel, and both then do the same:
 *   1. It makes its queue pair, and sends HELLO over tcp.
 *   2. On the other's HELLO it joins the two, and sends READY.
 *   3. On the other's READY it may post. */
#ifndef UCT_VERBS_WIRE_H
#define UCT_VERBS_WIRE_H

#include "uct/uct.h"

#define VERBS_RAILS 4
#define VERBS_CHANNELS (1 + VERBS_RAILS)
#define VERBS_WINDOW 128 /* how many sends the peer may have left unread */
#define VERBS_SEND_MAX (UCT_MESSAGE_MIN + 128)

/* An address is a `fabric` and then the tcp transport's. Ports of two fabrics never meet. */
typedef uint64_t verbs_fabric_t;

/* Added to `sleeps` in the identity that tcp is given, whose worker always does. */
#define VERBS_HELPER_SLEEPS 0x8000

enum { VERBS_HELLO, VERBS_READY };

/* READY repeats it. */
typedef struct verbs_hello {
    uint64_t domain; /* as in this side's keys */
    verbs_fabric_t fabric;
    uint8_t gid[16];
    uint32_t qp, psn;
    uint16_t lid;
    uint8_t channel, rails;
    uint8_t mtu;   /* an enum ibv_mtu */
    uint8_t reads; /* how many it serves at once */
    uint8_t is_global, unused;
} verbs_hello_t;

typedef struct verbs_key {
    uint64_t domain; /* random, since a restarted peer may hand out the same `rkeys` */
    uint32_t rkeys[VERBS_RAILS];
    uint32_t access; /* enum ibv_access_flags */
    uint16_t rails, is_gpu;
} verbs_key_t;

/* A send's immediate data is an id in the low 8 bits. The others count the sends that its sender
 * has read, of any id, which is how credits return. */
#define VERBS_ID_BITS 8
#define VERBS_COUNT_MASK 0xffffffu

enum {
    VERBS_ID_CREDIT = UCT_MESSAGE_IDS, /* empty; it needs no credit itself */
    VERBS_ID_BATCH                     /* frames */
};

/* `length` bytes follow, padded to a multiple of 8. */
typedef struct verbs_frame {
    uint32_t length, id;
} verbs_frame_t;

UCS_INLINE size_t verbs_frame_size(size_t length)
{
    return sizeof(verbs_frame_t) + ucs_align_up(length, 8);
}

#endif
