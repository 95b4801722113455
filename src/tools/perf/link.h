/* A UCP connection between the two ranks, or from the only one to itself, with a buffer for each
 * direction. A call that fails ends the process. */
#ifndef PERF_LINK_H
#define PERF_LINK_H

#include "tools/perf/buffer.h"

#include <ucp/api/ucp.h>

enum { PERF_SEND, PERF_RECEIVE, PERF_SIDES };

typedef struct perf_link_options {
    uint64_t features;
    unsigned thread_mode;
    ucs_memory_type_t memory[PERF_SIDES];
    size_t capacity;
    bool wakeup;
    bool mapped;     /* ucp_mem_map allocates the buffers */
    bool registered; /* operations pass the buffers' handles */
    bool error_handling;
} perf_link_options_t;

typedef struct perf_region {
    perf_buffer_t buffer;
    ucp_mem_h memh;
    /* The peer's buffer for the same direction, in one-sided tests. */
    uint64_t remote_address;
    ucp_rkey_h rkey;
} perf_region_t;

typedef struct perf_link {
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    perf_region_t regions[PERF_SIDES];
    struct perf_link *next; /* of those that are open, all of which are driven in a barrier */
    bool serving;           /* the peer's operations are being timed while this rank waits */
    bool closing;
} perf_link_t;

void perf_check(ucs_status_t status, const char *what);
/* The final status of whatever a non-blocking call returned. */
ucs_status_t perf_wait(ucp_worker_h worker, ucs_status_ptr_t request);

/* Only a context and a worker. Returns false if the library lacks the features. */
bool perf_link_create(perf_link_t *link, const perf_link_options_t *options);
void perf_link_destroy(perf_link_t *link);

/* Both ranks call these, and close the newest first. Open returns false if either's library lacks
 * the features. */
bool perf_link_open(perf_link_t *link, const perf_link_options_t *options);
void perf_link_close(perf_link_t *link);

/* Returns once all that this rank sent has taken effect at the peer. */
void perf_link_flush(perf_link_t *link);

#endif
