/* What a worker waits for, as `ucx_info --pid` shows it from copies, and what it has carried. See
 * ucs/inspect.h. */
#include "ucp/ep.h"
#include "ucs/log.h"

#define MOST_REQUESTS 10
#define MOST_PEERS 1000

const char *ucp_request_state(const ucp_request_t *request)
{
    static const char *const places[] = { [UCP_PLACE_POSTED] = "waiting for a message",
                                          [UCP_PLACE_QUEUED] = "waiting for room in the transport",
                                          [UCP_PLACE_ACTIVE] = "waiting for the peer",
                                          [UCP_PLACE_WITHHELD] = "held back by the receiver" };

    if (request->status != UCS_INPROGRESS || request->place == UCP_PLACE_NONE ||
        request->place >= ucs_static_array_size(places))
        return ucs_status_string(request->status);
    return places[request->place];
}

/* In a torn copy it may be neither true nor false. */
static bool is_set(const bool *flag)
{
    return *(const uint8_t *)flag;
}

static void name_operation(const ucp_request_t *request, ucs_strbuf_t *text)
{
    const ucp_exchange_t *exchange = &request->exchange;
    const ucp_envelope_t *envelope = &request->send.envelope;

    if (request->reports == UCP_REPORTS_TAG && request->place == UCP_PLACE_POSTED)
        ucs_strbuf_add(text, "receive of tag %#lx, mask %#lx", request->posted.tag,
                       request->posted.mask);
    else if (request->reports == UCP_REPORTS_TAG)
        ucs_strbuf_add(text, "receive of tag %#lx", request->info.sender_tag);
    else if (request->reports != UCP_REPORTS_STATUS)
        ucs_strbuf_add(text, "receive of %s",
                       request->reports == UCP_REPORTS_STREAM ? "a stream" : "an active message");
    else if (is_set(&exchange->is_send) && envelope->kind == UCP_KIND_TAG)
        ucs_strbuf_add(text, "send of tag %#lx", envelope->word);
    else if (is_set(&exchange->is_send))
        ucs_strbuf_add(text, "send of %s",
                       envelope->kind == UCP_KIND_STREAM ? "a stream" : "an active message");
    else if (is_set(&exchange->is_one_sided))
        ucs_strbuf_add(text, "put, get or atomic at %#lx", exchange->remote_address);
    else if (exchange->step == ucp_flush_step || exchange->role == UCP_ROLE_FLUSHES)
        ucs_strbuf_add(text, "flush, fence or close");
    else
        ucs_strbuf_add(text, "message");
}

static void describe_request(ucs_report_t *report, const ucs_list_t *link)
{
    ucp_request_t request;

    if (!ucs_report_read(report, &request, ucs_container_of(link, ucp_request_t, link),
                         sizeof request))
        return;
    ucs_strbuf_add(&report->text, "    ");
    name_operation(&request, &report->text);
    ucs_strbuf_add(&report->text, ", %zu bytes: %s\n", request.data.length,
                   ucp_request_state(&request));
}

static void describe_message(ucs_report_t *report, const ucs_list_t *link)
{
    ucp_stored_t message;

    if (ucs_report_read(report, &message, ucs_container_of(link, ucp_stored_t, link),
                        sizeof message))
        ucs_strbuf_add(&report->text, "    message of tag %#lx, %zu bytes: waiting for a receive\n",
                       message.word, message.length);
}

static const char *state_of(const ucs_report_t *report, const struct ucp_ep *ep)
{
    ucp_ep_key_t key;

    if (ep->status != UCS_OK)
        return ucs_status_string(ep->status);
    if (!ep->link || !ucs_report_member(report, &key, ep->config, ep) ||
        key.message_lane >= UCT_TRANSPORTS)
        return "not connected";
    return uct_transports[key.message_lane]->name;
}

static void describe_ep(ucs_report_t *report, const ucs_list_t *link)
{
    const struct ucp_ep *live = ucs_container_of(link, struct ucp_ep, all);
    const ucs_list_t *const lists[] = { &live->active, &live->waiting, &live->replies };
    uct_identity_t own;
    struct ucp_ep ep;
    const ucs_list_t *held = NULL;

    if (!ucs_report_read(report, &ep, live, sizeof ep) ||
        !ucs_report_member(report, &own, ep.worker, identity))
        return;
    const bool has_annex = ep.annex && (uintptr_t)ep.annex % _Alignof(ucp_annex_t) == 0 &&
                           ucs_report_member(report, &held, ep.annex, held.next);
    ucs_strbuf_add(&report->text,
                   "  peer pid %u on %s host (%s): %lu messages sent, %lu one-sided operations "
                   "unconfirmed, %zu bytes of its messages waiting%s\n",
                   ep.peer.pid, ep.peer.host == own.host ? "this" : "another",
                   state_of(report, &ep), ep.messages, ep.rma_issued - ep.rma_confirmed,
                   ep.flow.stored, has_annex && held != &ep.annex->held ? "; it is held back" : "");
    for (size_t i = 0; i < ucs_static_array_size(lists); i++)
        ucs_report_list(report, lists[i], MOST_REQUESTS, "    ", describe_request);
    if (has_annex)
        ucs_report_list(report, &ep.annex->stream.receives, MOST_REQUESTS, "    ",
                        describe_request);
}

void ucp_worker_describe(ucs_report_t *report, const ucs_subject_t *subject)
{
    const struct ucp_worker *live = ucs_container_of(subject, struct ucp_worker, subject);
    const ucp_match_t *match = &live->match;
    ucs_strbuf_t *text = &report->text;
    struct ucp_worker worker;

    if (!ucs_report_read(report, &worker, live, sizeof worker))
        return;
    ucs_strbuf_add(text, "worker '%.*s'\n", (int)sizeof worker.name, worker.name);
    for (unsigned lane = 0; lane < UCT_TRANSPORTS; lane++)
        if (worker.traffic[lane].direct_bytes)
            ucs_strbuf_add(text, "  %lu bytes moved directly over %s\n",
                           worker.traffic[lane].direct_bytes, uct_transports[lane]->name);
    ucs_strbuf_add(text, "  posted receives:\n");
    ucs_report_list(report, &match->old_receives, MOST_REQUESTS, "    ", describe_request);
    ucs_report_list(report, &match->fresh_receives, MOST_REQUESTS, "    ", describe_request);
    ucs_strbuf_add(text, "  unexpected messages: %zu, in %zu bytes of a budget of ",
                   worker.match.message_count, ucp_budget_used(&worker));
    ucs_strbuf_add_size(text, worker.budget.limit);
    ucs_strbuf_add(text, "\n");
    ucs_report_list(report, &match->indexed_messages, MOST_REQUESTS, "    ", describe_message);
    ucs_report_list(report, &match->fresh_messages, MOST_REQUESTS, "    ", describe_message);
    ucs_report_list(report, &live->eps, MOST_PEERS, "  ", describe_ep);
}

void ucp_worker_tally(const ucs_subject_t *subject)
{
    static const char *const names[UCP_TALLIES] = { "eager sends", "rendezvous sends",
                                                    "puts in messages", "gets in messages" };
    const struct ucp_worker *worker = ucs_container_of(subject, struct ucp_worker, subject);

    for (unsigned lane = 0; lane < UCT_TRANSPORTS; lane++) {
        const ucp_traffic_t *traffic = &worker->traffic[lane];
        const char *transport = uct_transports[lane]->name;
        for (unsigned i = 0; i < UCP_TALLIES; i++)
            if (traffic->protocols[i].calls)
                ucs_log_write(UCS_LOG_UCX, UCS_LOG_LEVEL_PRINT, "worker %s, %s: %lu %s, %lu bytes",
                              worker->name, transport, traffic->protocols[i].calls, names[i],
                              traffic->protocols[i].bytes);
        if (traffic->direct_bytes)
            ucs_log_write(UCS_LOG_UCX, UCS_LOG_LEVEL_PRINT,
                          "worker %s, %s: %lu bytes moved directly", worker->name, transport,
                          traffic->direct_bytes);
    }
}
