/* The algorithms that work over messages, as the rest of the layer sees them. plan.h has their
 * inside. */
#ifndef UCC_STEPS_STEPS_H
#define UCC_STEPS_STEPS_H

#include "ucc/team.h"

/* In a ucp_request_param_t, whose zeroed memory type is the host's. */
#define UCC_HOST_PARAM UCP_OP_ATTR_FIELD_MEMORY_TYPE

extern const ucc_algorithm_t ucc_ucp_slices, ucc_ucp_doubling, ucc_ucp_halving, ucc_ucp_ring,
    ucc_ucp_direct, ucc_ucp_tree, ucc_ucp_bruck, ucc_hierarchy, ucc_carriers, ucc_lanes;

/* What carries a context's tagged messages: UCP, or the simulator. */
typedef struct ucc_wire {
    /* These return a handle or a UCS_STATUS_PTR, as UCP does. Only a send may end at once; one
     * that `waits` ends when it has been received. */
    void *(*send)(ucc_team_t *team, unsigned to, const void *data, size_t length, ucp_tag_t tag,
                  bool waits);
    void *(*receive)(ucc_team_t *team, void *data, size_t length, ucp_tag_t tag);
    /* Frees a handle that has ended. For a receive it then gives the length that was sent. */
    ucs_status_t (*test)(void *handle, size_t *length);
    /* Whether the message ends by that alone; one that has started may need its peer. */
    bool (*cancel)(ucc_team_t *team, void *handle);
    void (*progress)(ucc_team_t *team);
} ucc_wire_t;

extern const ucc_wire_t ucc_wire_ucp;

/* ucc_exchange(), for a team without shared memory. */
ucc_status_t ucc_steps_exchange(ucc_request_t *request, const void *mine, void *all, size_t size);

/* An algorithm's `stop`, for whatever plan the request was following. The engine calls it. */
bool ucc_steps_stop(ucc_request_t *request);

/* Frees the runner that a team was left with when it failed, and those that a context keeps. */
void ucc_runner_free(struct ucc_runner *runner);
void ucc_runners_close(ucc_context_t *context);

/* Takes in the messages of a call that has failed, so that their sender is rid of them. `past` is
 * its team's key ^ trail. */
void ucc_steps_discard(ucp_worker_h worker, uint64_t past, const ucc_signature_t *signature,
                       unsigned sender);

#endif
