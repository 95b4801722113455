/* A collective in flight, and what the engine offers to the algorithm that runs it. */
#ifndef UCC_REQUEST_H
#define UCC_REQUEST_H

#include "ucc/algorithm.h"
#include "ucs/list.h"

/* What all ranks of one call must agree on. Plain data without padding, for the wire. */
typedef struct ucc_signature {
    uint64_t bytes : 44, root : 20; /* without a root, what else ranks must agree on */
    uint32_t sequence;              /* counts the team's posts */
    uint8_t kind;                   /* the number of the ucc_coll_type_t bit */
    uint8_t type, op;               /* 0 unless it reduces */
    uint8_t algorithm;              /* the row in the table that serves the call on host memory */
} ucc_signature_t;

/* A load that spans several recent stores waits until all stores before them are done, which those
 * to shared memory are late to be. So a running call handles its signature by whole words. */
typedef volatile uint64_t __attribute__((may_alias)) ucc_signature_word_t;

UCS_INLINE uint64_t ucc_signature_word(const ucc_signature_t *signature, unsigned index)
{
    return ((const ucc_signature_word_t *)signature)[index];
}

/* The sequence is the low half of the second word. */
UCS_INLINE void ucc_signature_number(ucc_signature_t *signature, uint32_t sequence)
{
    ((ucc_signature_word_t *)signature)[1] =
        ucc_signature_word(signature, 1) >> 32 << 32 | sequence;
}

UCS_INLINE void ucc_signature_copy(ucc_signature_t *to, const ucc_signature_t *from)
{
    for (unsigned index = 0; index < 2; index++)
        ((ucc_signature_word_t *)to)[index] = ucc_signature_word(from, index);
}

UCS_INLINE bool ucc_signatures_agree(const ucc_signature_t *one, const ucc_signature_t *other)
{
    return ucc_signature_word(one, 0) == ucc_signature_word(other, 0) &&
           ucc_signature_word(one, 1) == ucc_signature_word(other, 1);
}

struct ucc_request {
    ucc_coll_req_t handle; /* the caller's view */
    ucc_team_t *team;
    const ucc_algorithm_t *algorithm;
    ucc_call_t call;
    ucc_signature_t signature;
    const struct ucc_kernel *kernel; /* for host memory, if it reduces */

    /* The algorithm's own, zeroed at each post. */
    unsigned phase;
    uint64_t state[4];

    /* The rank for which the algorithm waits, or -1. The engine fails the request if that rank
     * dies. ucc_exchange() sets it. */
    int awaited;

    /* The engine's own. */
    struct ucc_context *context; /* a request may be finalized after its team is gone */
    ucs_list_t link;             /* in the team's queue, or among the context's finished */
    ucc_status_t outcome;        /* kept here until the callback is due */
    bool started;
    bool is_provisional; /* its algorithm was chosen before the team had joined */
    bool is_plain;       /* it is not that, nor timed by a deadline or a trace */
    bool is_aside;       /* it runs on a siding */
    uint8_t spare;       /* its place among the context's, once it is finalized */
    unsigned polls;      /* how often its post may look again, if the caller would only wait */
    ucc_coll_callback_t callback;
    double timeout;     /* seconds; 0 for none */
    uint64_t deadline;  /* 0 for none */
    uint64_t posted_at; /* only if calls are traced */

    struct ucc_detour *detour; /* mostly NULL */
};

/* Gives every rank of a running request the `size` bytes that each passed as `mine`, in rank
 * order in `all`; with a size of 0 the ranks only meet. It never waits: call it again, with the
 * same arguments, while it returns UCC_INPROGRESS. It succeeds only if all ranks' signatures
 * agree, and orders memory like a barrier. A request may exchange any number of times. */
ucc_status_t ucc_exchange(ucc_request_t *request, const void *mine, void *all, size_t size);

/* Logs "allreduce #41: <message>", passes that on to the other ranks, and returns `status`. */
ucc_status_t ucc_request_fail(ucc_request_t *request, ucc_status_t status, const char *format, ...)
    UCS_F_PRINTF(3, 4) __attribute__((cold));

/* Fails a team because `rank` made the call `theirs` in place of this rank's. */
ucc_status_t ucc_team_disagrees(ucc_team_t *team, const ucc_signature_t *mine, unsigned rank,
                                const ucc_signature_t *theirs) __attribute__((cold));

/* UCC_OK if the `length` bytes that `rank` sends this one are as many as this one expects.
 * Otherwise it fails the request. */
ucc_status_t ucc_request_check_block(ucc_request_t *request, unsigned rank, size_t length);

/* Fails a request because `rank` has died or cannot be reached. */
ucc_status_t ucc_request_lost(ucc_request_t *request, unsigned rank) __attribute__((cold));

/* Fails a request because `rank` has given the team up. */
ucc_status_t ucc_request_left(ucc_request_t *request, unsigned rank) __attribute__((cold));

/* The nearest in meaning. */
ucc_status_t ucc_status_from_ucs(ucs_status_t status);

#endif
