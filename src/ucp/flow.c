#include "ucp/flow.h"

#include "ucp/ep.h"
#include "ucs/clock.h"
#include "ucs/log.h"

/* Every sender starts with the least window, and gets it even past the budget while less than that
 * of its messages is kept. The largest hides a round trip on a fast network. */
#define LEAST_WINDOW ((size_t)128 << 10)
#define MOST_WINDOW ((size_t)8 << 20)

#define PATIENCE (2 * UCS_SEC)
#define LOOK_PERIOD (100 * UCS_MSEC)
/* Of a pause between two progress calls, only so much counts: the program was computing. */
#define MOST_PAUSE (500 * UCS_MSEC)

/* --- The sender --- */

static void take_window(ucp_flow_t *flow, size_t window)
{
    flow->credit = (int64_t)(window / 2);
    flow->reserve = window - window / 2;
    flow->has_asked = flow->is_spent = false;
}

void ucp_flow_open(ucp_ep_h ep)
{
    take_window(&ep->flow, LEAST_WINDOW);
}

void ucp_flow_run_low(ucp_ep_h ep)
{
    ucp_flow_t *flow = &ep->flow;

    if (!flow->has_asked) {
        flow->has_asked = true;
        flow->credit += (int64_t)flow->reserve;
        ucp_ep_tell(ep, UCP_WIRE_WANT, false);
    }
    if (flow->credit < 0) {
        flow->is_spent = true;
        ep->inline_limit = 0;
    }
}

void ucp_flow_withhold(ucp_request_t *request)
{
    ucp_ep_h ep = request->ep;

    request->place = UCP_PLACE_WITHHELD;
    ucs_list_append(&ep->active, &request->link);
    if (!ep->flow.withheld++)
        ucp_ep_tell(ep, UCP_WIRE_WANT, true);
}

static void on_window(void *owner, const void *message, size_t length)
{
    ucp_ep_h ep = owner;
    uint64_t window;

    if (!ucp_header_read(ep, &window, sizeof window, message, length))
        return;
    /* Later sends that are still queued must not come first. */
    ucs_list_for_each_safe (link, &ep->waiting) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (ep->flow.withheld && ucp_request_needs_window(request)) {
            ucs_list_remove(link);
            ucp_flow_withhold(request);
        }
    }
    ucs_list_for_each_safe (link, &ep->active) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (request->place == UCP_PLACE_WITHHELD) {
            request->place = UCP_PLACE_QUEUED;
            ucs_list_move(&ep->waiting, link);
        }
    }
    ep->flow.withheld = 0;
    take_window(&ep->flow, ucs_min(window, MOST_WINDOW));
    ucp_ep_set_inline_limit(ep);
    if (!ucs_list_is_empty(&ep->waiting))
        ucp_ep_schedule(ep);
}

/* --- The receiver --- */

size_t ucp_budget_used(const struct ucp_worker *worker)
{
    return worker->budget.stored + ucp_match_index_bytes(&worker->match);
}

static void set_granted(ucp_ep_h ep, size_t window)
{
    ep->worker->budget.granted += window - ep->flow.granted;
    ep->flow.granted = window;
}

void ucp_flow_close(ucp_ep_h ep)
{
    if (ep->annex)
        ucs_list_detach(&ep->annex->held);
    set_granted(ep, 0);
}

/* Windows shrink with the room that the others leave, so that all of them together fit. */
static void grant(ucp_ep_h ep)
{
    const ucp_budget_t *budget = &ep->worker->budget;

    ucp_flow_close(ep);
    size_t taken = ucp_budget_used(ep->worker) + budget->granted;
    size_t share = (budget->limit - ucs_min(taken, budget->limit)) / 8;
    set_granted(ep, ucs_max(ucs_min(share, MOST_WINDOW), LEAST_WINDOW));
    ucp_ep_tell(ep, UCP_WIRE_WINDOW, ep->flow.granted);
}

static void grant_all(ucp_budget_t *budget)
{
    while (!ucs_list_is_empty(&budget->held))
        grant(ucs_list_first(&budget->held, ucp_annex_t, held)->ep);
}

static void ring(ucs_alarm_t *alarm, uint64_t now)
{
    (void)now;
    ucp_worker_post_news(ucs_container_of(alarm, struct ucp_worker, budget.alarm));
}

/* False without a timer, when a program that waits for the sender would never go on. */
static bool look_again(ucp_budget_t *budget)
{
    budget->last_look = ucs_now();
    ucs_helper_lock();
    bool has_alarm = budget->alarm.ring || ucs_alarm_open(&budget->alarm, ring) == UCS_OK;
    if (has_alarm)
        ucs_alarm_set(&budget->alarm, budget->last_look + LOOK_PERIOD);
    else
        ucs_alarm_close(&budget->alarm);
    ucs_helper_unlock();
    return has_alarm;
}

static void on_want(void *owner, const void *message, size_t length)
{
    ucp_ep_h ep = owner;
    ucp_budget_t *budget = &ep->worker->budget;
    uint64_t want;

    if (!ucp_header_read(ep, &want, sizeof want, message, length))
        return;
    ep->flow.is_blocked = want;
    if (ep->annex)
        ep->annex->stalled = 0;
    if (ep->flow.is_blocked)
        return;
    if (ucp_budget_used(ep->worker) <= budget->limit || ep->flow.stored < LEAST_WINDOW ||
        !ucp_ep_annex(ep) || (ucs_list_is_empty(&budget->held) && !look_again(budget)))
        grant(ep);
    else
        ucs_list_move(&budget->held, &ep->annex->held);
}

static void double_limit(ucp_worker_h worker, const struct ucp_ep *ep)
{
    ucp_budget_t *budget = &worker->budget;
    ucs_strbuf_t size = { 0 };

    budget->limit = 2 * ucs_max(budget->limit, LEAST_WINDOW);
    ucs_strbuf_add_size(&size, budget->limit);
    ucs_log_write(UCS_LOG_UCX, budget->has_doubled ? UCS_LOG_LEVEL_INFO : UCS_LOG_LEVEL_WARN,
                  "pid %u has been held back for 2 s, and none of its waiting messages was "
                  "received; the budget for those doubles to %s, and will again if need be. Post "
                  "receives sooner, or raise UCX_UNEXPECTED_BUDGET",
                  ep->peer.pid, ucs_strbuf_text(&size));
    ucs_strbuf_free(&size);
    budget->has_doubled = true;
    grant_all(budget);
}

void ucp_budget_attend(ucp_worker_h worker)
{
    ucp_budget_t *budget = &worker->budget;

    if (ucs_list_is_empty(&budget->held))
        return;
    uint64_t pause = ucs_now() - budget->last_look;
    ucs_list_for_each (link, &budget->held) {
        ucp_annex_t *annex = ucs_container_of(link, ucp_annex_t, held);
        annex->stalled += annex->ep->flow.is_blocked ? ucs_min(pause, MOST_PAUSE) : 0;
        /* The first period began before the sender was blocked. */
        if (annex->stalled >= PATIENCE + LOOK_PERIOD) {
            double_limit(worker, annex->ep);
            return;
        }
    }
    look_again(budget);
}

static size_t cost_of(const ucp_stored_t *message)
{
    return UCP_MESSAGE_COST + (message->form == UCP_FORM_OFFER ? message->size : message->length);
}

void ucp_flow_keep(ucp_ep_h ep, const ucp_stored_t *message)
{
    const size_t cost = cost_of(message);

    ep->flow.offers += message->form == UCP_FORM_OFFER;
    ep->flow.stored += cost;
    ep->worker->budget.stored += cost;
}

void ucp_flow_take(ucp_worker_h worker, const ucp_stored_t *message)
{
    ucp_budget_t *budget = &worker->budget;
    ucp_ep_h ep = ucs_idmap_find(&worker->ep_ids, message->ep);
    const size_t cost = cost_of(message);

    if (ep) {
        ep->flow.offers -= message->form == UCP_FORM_OFFER;
        ep->flow.stored -= cost;
    }
    budget->stored -= cost;
    if (ucs_likely(ucs_list_is_empty(&budget->held)))
        return;
    const bool is_held = ep && ep->annex && !ucs_list_is_empty(&ep->annex->held);
    if (is_held)
        ep->annex->stalled = 0;
    if (ucp_budget_used(worker) <= budget->limit)
        grant_all(budget);
    else if (is_held && ep->flow.stored < LEAST_WINDOW)
        grant(ep);
}

void ucp_flow_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_WANT] = on_want;
    upcalls->handlers[UCP_WIRE_WINDOW] = on_window;
}
