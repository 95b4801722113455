/* Calls that no algorithm can work on as they are. A detour has one serve another call, on a
 * mirror in host memory:
 *
 * - A buffer of a packed type is packed there. Other ranks need not know, and may pass the same
 *   bytes in another way.
 * - A reduction by the program's own function moves all operands to the rank that needs their
 *   result, and reduces them there. */
#ifndef UCC_DETOUR_H
#define UCC_DETOUR_H

#include "ucc/request.h"

/* A buffer as the program passed it. A call's addresses in a packed one count packed bytes. */
typedef struct ucc_origin {
    char *buffer;
    ucc_datatype_t datatype;
    size_t count, bytes; /* the elements that the blocks span, and their size */
} ucc_origin_t;

/* The algorithm of a request that has a detour. Its signature names the one that it wraps. */
extern const ucc_algorithm_t ucc_detour;

/* Sets the request's `detour`, which is to be closed even after an error, and replaces its
 * call. */
ucc_status_t ucc_detour_open(ucc_request_t *request, ucc_origin_t src, ucc_origin_t dst);
void ucc_detour_close(struct ucc_detour *detour);

/* The call as the program made it. */
const ucc_call_t *ucc_detour_call(const struct ucc_detour *detour);

#endif
