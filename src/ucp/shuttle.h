/* The rendezvous of a long message between host memory and GPU memory, within a host. */
#ifndef UCP_SHUTTLE_H
#define UCP_SHUTTLE_H

#include "ucp/request.h"

/* Two of them stay in a core's cache. */
#define UCP_SHUTTLE_PIECE ((size_t)512 << 10)

/* The first step of a contiguous receive that has matched an offer. */
ucs_status_t ucp_shuttle_begin(ucp_request_t *request);

#endif
