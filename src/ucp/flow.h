/* The budget for messages that wait for their receive: tagged ones, and stream data.
 *
 * A sender spends a window on each such message, matched or not, so a receiver that has posted in
 * time counts nothing. Halfway through, the sender asks for the next window. A receiver that is
 * past its budget puts the answer off, unless it keeps little of that sender's. Sends that find the
 * window spent step aside, and all else on the endpoint passes them. */
#ifndef UCP_FLOW_H
#define UCP_FLOW_H

#include "ucp/match.h"
#include "ucs/alarm.h"
#include "uct/uct.h"

/* What keeping a message takes besides its data. */
#define UCP_MESSAGE_COST 96

/* An endpoint's part. */
typedef struct ucp_flow {
    int64_t credit;    /* until the sender asks, or once it has, until it stops */
    unsigned reserve;  /* the second half of the window */
    unsigned withheld; /* requests that have stepped aside */
    bool has_asked, is_spent;

    bool is_blocked;  /* the peer has said that sends wait for its next window */
    unsigned granted; /* its window */
    size_t stored;    /* its messages here */
    size_t offers;    /* how many of those are a rendezvous */
} ucp_flow_t;

/* A worker's part. */
typedef struct ucp_budget {
    size_t limit, stored, granted;
    ucs_list_t held;   /* endpoints' annexes */
    ucs_alarm_t alarm; /* rings while senders are held; opened for the first */
    uint64_t last_look;
    bool has_doubled;
} ucp_budget_t;

void ucp_flow_open(ucp_ep_h ep);
/* For the teardown. */
void ucp_flow_close(ucp_ep_h ep);

/* The sender's credit has become negative. */
void ucp_flow_run_low(ucp_ep_h ep) __attribute__((cold));
/* Takes over a request that is on no list, and starts it again with the next window. */
void ucp_flow_withhold(struct ucp_request *request) __attribute__((cold));

/* A stored message begins to wait for a receive, or ends to. */
void ucp_flow_keep(ucp_ep_h ep, const ucp_stored_t *message);
void ucp_flow_take(ucp_worker_h worker, const ucp_stored_t *message);

/* The bytes that count against the limit. */
size_t ucp_budget_used(const struct ucp_worker *worker);
/* From progress, when the helper thread has news: doubles the limit if that is due. */
void ucp_budget_attend(ucp_worker_h worker);

#endif
