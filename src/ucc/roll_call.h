/* How contexts find each other: they gather their cards over the program's channel. */
#ifndef UCC_ROLL_CALL_H
#define UCC_ROLL_CALL_H

#include "ucc/context.h"

typedef struct ucc_roll_call {
    ucc_oob_coll_t oob;
    void *request;
    uint64_t started, timeout;
    struct ucc_roll_call *next_abandoned;
    bool is_abandoned; /* at its deadline; the channel may still write to it */
    ucc_card_t mine, all[];
} ucc_roll_call_t;

/* Refuses a channel that cannot work. */
ucc_status_t ucc_oob_check(const ucc_oob_coll_t *oob);
/* With `has_failed` it only tells the others so. Free the call after any result. */
ucc_status_t ucc_roll_call_start(const ucc_context_t *context, const ucc_oob_coll_t *oob,
                                 bool has_failed, ucc_roll_call_t **call);
/* Accepts NULL. */
void ucc_roll_call_free(ucc_roll_call_t *call);
/* Not under the lock, and not again once it has ended. */
ucc_status_t ucc_roll_call_test(ucc_roll_call_t *call);
/* Finds or adds the peer of each card, and notes how loaded the own host is. */
ucc_status_t ucc_roll_call_peers(const ucc_roll_call_t *call, ucc_context_t *context,
                                 ucc_peer_t **peers);

#endif
