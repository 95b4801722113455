/* What the tcp transport puts in an address and on a connection. Numbers are in the host's order:
 * a peer of the other order has the wrong magic.
 *
 * A connector may try several routes at once, and some may lead to other people's programs:
 *   1. It sends a hello, which holds the address's `knock`. Without that nothing is answered.
 *   2. The worker answers with the address's `answer`, and so shows that it is the right one.
 *   3. The connector picks one answered connection, and sends the address's `proof` on it.
 * Frames follow in both directions. */
#ifndef UCT_TCP_WIRE_H
#define UCT_TCP_WIRE_H

#include "uct/tcp/routes.h"
#include "uct/uct.h"

#define TCP_VERSION 4
#define TCP_MAGIC (0x0070637474666557ull | (uint64_t)TCP_VERSION << 56) /* "Wefttcp" */

#define TCP_MESSAGE_MAX (256 << 10)

/* The frames that are no messages. A filler means nothing. */
enum { TCP_ID_PUT = UCT_MESSAGE_IDS, TCP_ID_FILLER };

typedef struct tcp_secrets {
    uint64_t knock, answer, proof;
} tcp_secrets_t;

/* Only `count` routes are sent. */
typedef struct tcp_address {
    tcp_secrets_t secrets;
    uint8_t version, count;
    uint16_t unused;
    uint32_t pids; /* equal for workers to which a pid means the same; 0 if unknown */
    tcp_route_t routes[TCP_ROUTES];
} tcp_address_t;

typedef struct tcp_hello {
    uint64_t magic, knock, pair;
    uct_identity_t from;
    uint64_t pids;
} tcp_hello_t;

/* `length` bytes follow, padded to a multiple of 8. */
typedef struct tcp_frame {
    uint32_t length;
    uint16_t id;
    uint16_t wants_ack; /* as soon as it is read; see nagle.c */
} tcp_frame_t;

/* Opens the frame of a put. Whatever the frame lacks of the data follows it, unpadded. */
typedef struct tcp_put {
    uint64_t id, address, length;
} tcp_put_t;

UCS_INLINE size_t tcp_address_length(unsigned count)
{
    return offsetof(tcp_address_t, routes) + count * sizeof(tcp_route_t);
}

UCS_INLINE size_t tcp_padding(size_t length)
{
    return -length % 8;
}

UCS_INLINE size_t tcp_frame_size(size_t length)
{
    return sizeof(tcp_frame_t) + length + tcp_padding(length);
}

#endif
