/* The seam between the engine and the ways of doing a collective. select.c lists them all. */
#ifndef UCC_ALGORITHM_H
#define UCC_ALGORITHM_H

#include "ucc/call.h"

#include <math.h>

typedef struct ucc_team ucc_team_t;
typedef struct ucc_request ucc_request_t;

/* Cuts `length` bytes into `parts` of whole cache lines, and so of whole elements. The last ones
 * may be short or empty. */
UCS_INLINE size_t ucc_slice_bytes(size_t length, unsigned parts)
{
    return ucs_align_up((length + parts - 1) / parts, UCS_CACHE_LINE);
}

UCS_INLINE ucc_range_t ucc_slice(size_t length, size_t slice_bytes, size_t index)
{
    size_t offset = ucs_min(index * slice_bytes, length);
    ucc_range_t range = { offset, ucs_min(slice_bytes, length - offset) };
    return range;
}

/* How many chunks the bytes take; at least one. */
UCS_INLINE double ucc_chunks(double bytes, size_t chunk_bytes)
{
    return bytes <= chunk_bytes ? 1 : ceil(bytes / chunk_bytes);
}

/* log2(size), rounded up. */
UCS_INLINE unsigned ucc_levels(unsigned size)
{
    return size > 1 ? 32 - __builtin_clz(size - 1) : 0;
}

#define UCC_MOST_ALGORITHMS 32
#define UCC_HOST_MEMORY (1u << UCC_MEMORY_TYPE_HOST)

typedef struct ucc_algorithm {
    const char *name;     /* as UCC_TUNE spells it */
    unsigned collectives; /* ucc_coll_type_t bits */
    unsigned memories;    /* one bit for each ucc_memory_type_t */
    /* Estimated nanoseconds, or INFINITY if it cannot serve the call. The cheapest runs. All
     * ranks must get the same answer, so it never looks at buffers or at the own rank; but see
     * gpu/gpu.h. */
    double (*cost)(const ucc_team_t *team, const ucc_call_t *call);
    /* Advances a request as far as it can without waiting, and returns UCC_INPROGRESS until it
     * ends. A team runs one request at a time, in the order of posting, under the context's
     * lock. An error fails the team on all ranks; ucc_request_fail() says why. A team of one
     * rank and a count of zero come here too. */
    ucc_status_t (*progress)(ucc_request_t *request);
    /* Optional. After a started request has failed, for whatever reason: called until it returns
     * true, which means that nothing will touch the caller's buffers any more. */
    bool (*stop)(ucc_request_t *request);
    bool is_timed; /* shm_timed may run it, for any size of a collective that it serves */
} ucc_algorithm_t;

/* State that algorithms keep for each team. Its address identifies it. */
typedef struct ucc_attachment {
    size_t size;
    /* Optional; when the team is destroyed. It cannot wait for other ranks. */
    void (*close)(ucc_team_t *team, void *state);
} ucc_attachment_t;

/* The team's state of that kind, zeroed on first use. NULL if out of memory. */
void *ucc_team_attachment(ucc_team_t *team, const ucc_attachment_t *kind);

#endif
