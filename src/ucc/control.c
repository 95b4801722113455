/* Failing a team, and the control path on which ranks tell each other so. Notices are active
 * messages, which pass the tagged ones that a receiver holds back. */
#include "ucc/context.h"
#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucc/names.h"
#include "ucc/shm/shm.h"
#include "ucc/steps/steps.h"
#include "ucp/peer.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define NOTICE_ID 0

typedef enum {
    STANDING, /* a failure; or, with UCC_OK, a request to compare signatures */
    LEFT,     /* the sender has destroyed the team */
    AHEAD,    /* it ended that call too long ago to compare */
    WHO,      /* it asks who has made that call */
    HERE      /* it has */
} news_t;

typedef struct {
    uint64_t team, trail;
    uint64_t origin; /* the team that the program made, of which `team` may be a subset */
    uint64_t sender; /* its card's id */
    uint32_t from, to, news;
    int32_t status;
    ucc_signature_t signature;
    char text[480];
    ucc_signature_t history[UCC_HISTORY]; /* sent only with a request to compare */
} notice_t;

static bool asks(const notice_t *notice)
{
    return notice->news == STANDING && notice->status == UCC_OK;
}

static size_t length_of(const notice_t *notice)
{
    return asks(notice) ? sizeof *notice : offsetof(notice_t, history);
}

typedef struct {
    ucs_list_t link;
    notice_t notice;
} unread_t;

/* A rank that cannot be told finds out by itself, when it next asks or sees this one go. */
static void send_notice(const ucc_context_t *context, ucp_ep_h ep, notice_t *notice)
{
    static const ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCC_HOST_PARAM,
        .flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY
    };
    if (!ep || ucp_ep_status(ep) != UCS_OK)
        return;
    notice->sender = context->self->card.id;
    ucp_request_free(ucp_am_send_nbx(ep, NOTICE_ID, notice, length_of(notice), NULL, 0, &param));
}

static void tell(ucc_team_t *team, unsigned rank, news_t news, const ucc_signature_t *signature)
{
    notice_t notice = { .team = team->node.key,
                        .trail = team->trail,
                        .origin = (team->parent ? team->parent : team)->node.key,
                        .from = team->rank,
                        .to = rank,
                        .news = news,
                        .status = news == STANDING ? ucs_min(team->status, UCC_OK) : UCC_OK,
                        .signature = *signature };
    if (team->reason)
        strncpy(notice.text, team->reason, sizeof notice.text - 1);
    memcpy(notice.history, team->history, (team->history_mask + 1) * sizeof *team->history);
    send_notice(team->context, ucc_peer_ep(team->context, team->peers[rank]), &notice);
}

void ucc_control_tell(ucc_request_t *request, unsigned rank)
{
    ucc_team_t *team = ucc_team_whole(request->team, &rank);
    tell(team, rank, STANDING, &request->signature);
}

void ucc_control_ask_all(ucc_request_t *request)
{
    ucc_team_t *team = request->team;
    for (unsigned rank = 0; rank < team->size; rank++) {
        if (team->heard)
            team->heard[rank].is_here = false;
        if (rank != team->rank)
            tell(team, rank, WHO, &request->signature);
    }
}

void ucc_control_leave(ucc_team_t *team)
{
    bool tells = team->node.link.next && !team->shm && !team->is_late;
    for (unsigned back = 1; tells && back < team->size; back++) {
        unsigned rank = team->order[(team->place + team->size - back) % team->size];
        if (team->peers[rank]->ep || ucc_watch_covers(team, back))
            tell(team, rank, LEFT, &(ucc_signature_t){ 0 });
    }
}

void ucc_end_process(ucc_status_t status)
{
    ucc_fail(status, "ending the process; with UCC_ON_ERROR=return the call fails instead");
    _exit(EXIT_FAILURE);
}

/* Fails a team, and says so. `teller` is the rank that found the reason. */
static ucc_status_t fail_team(ucc_team_t *team, ucc_status_t status,
                              const ucc_signature_t *signature, unsigned teller, const char *text)
{
    team = ucc_team_whole(team, &teller);
    if (team->status < 0)
        return team->status;
    team->status = status;
    team->reason = strdup(text);
    bool own = teller == team->rank;
    ucc_fail(status, "%s #%u: %s%s%s", ucc_kind_names[ucs_min(signature->kind, UCC_KIND_JOIN)],
             signature->sequence, own ? "" : ucc_rank_text(team, teller).text,
             own ? "" : " reports: ", text);
    if (ucc_context_exits_on_error(team->context))
        ucc_end_process(status);
    for (unsigned rank = 0; own && rank < team->size; rank++)
        if (rank != team->rank)
            tell(team, rank, STANDING, signature);
    if (team->shm)
        ucc_shm_leave(team->shm);
    return status;
}

void ucc_team_give_up(ucc_team_t *team, ucc_status_t status, const char *reason)
{
    if (team->status >= 0) {
        team->status = status;
        team->reason = strdup(reason);
        if (team->shm)
            ucc_shm_leave(team->shm);
    }
    ucs_list_for_each (link, &team->subteams)
        ucc_team_give_up(ucs_container_of(link, ucc_team_t, link), status, reason);
}

ucc_status_t ucc_request_fail(ucc_request_t *request, ucc_status_t status, const char *format, ...)
{
    notice_t notice;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(notice.text, sizeof notice.text, format, arguments);
    va_end(arguments);
    return fail_team(request->team, status, &request->signature, request->team->rank, notice.text);
}

ucc_status_t ucc_team_disagrees(ucc_team_t *team, const ucc_signature_t *mine, unsigned rank,
                                const ucc_signature_t *theirs)
{
    char text[4 * sizeof(ucc_text_t)];
    if (mine->kind == UCC_KIND_MESSAGE)
        snprintf(text, sizeof text,
                 "%s sends %zu bytes, but %s receives %zu; a send and its receive must have the "
                 "same length",
                 ucc_rank_text(team, 0).text, (size_t)(rank ? mine : theirs)->bytes,
                 ucc_rank_text(team, 1).text, (size_t)(rank ? theirs : mine)->bytes);
    else
        snprintf(
            text, sizeof text, "%s called %s, but rank %u %s; all ranks must make the same call",
            ucc_rank_text(team, rank).text, ucc_signature_text(theirs).text,
            team->parent ? team->members[team->rank] : team->rank, ucc_signature_text(mine).text);
    return fail_team(team, UCC_ERR_INVALID_PARAM, mine, team->rank, text);
}

ucc_status_t ucc_request_check_block(ucc_request_t *request, unsigned rank, size_t length)
{
    size_t expected = ucc_call_received(&request->call, rank).length;
    if (ucs_likely(length == expected))
        return UCC_OK;
    return ucc_request_fail(request, UCC_ERR_INVALID_PARAM,
                            "%s sends %zu bytes to rank %u, which expects %zu; the counts of both "
                            "must describe the same bytes",
                            ucc_rank_text(request->team, rank).text, length, request->team->rank,
                            expected);
}

ucc_status_t ucc_request_lost(ucc_request_t *request, unsigned rank)
{
    return ucc_request_fail(request, UCC_ERR_IO_ERROR, "%s has ended or cannot be reached",
                            ucc_rank_text(request->team, rank).text);
}

ucc_status_t ucc_request_left(ucc_request_t *request, unsigned rank)
{
    return ucc_request_fail(request, UCC_ERR_IO_ERROR, "%s has failed or destroyed the team",
                            ucc_rank_text(request->team, rank).text);
}

static bool has_ended(const ucc_team_t *team, uint32_t sequence)
{
    const ucc_request_t *running = ucc_engine_running(team);
    return (int32_t)((running ? running->signature.sequence : team->sequence) - sequence) > 0;
}

/* This rank's call of that number; NULL if it is yet to start or long past. */
static const ucc_signature_t *own_signature(const ucc_team_t *team, uint32_t sequence)
{
    const ucc_request_t *running = ucc_engine_running(team);
    const ucc_signature_t *past = &team->history[sequence & team->history_mask];
    if (running && running->signature.sequence == sequence)
        return &running->signature;
    return has_ended(team, sequence) && past->sequence == sequence ? past : NULL;
}

/* Compares a waiting rank's calls with this one's, oldest first: they may have parted in a call in
 * which neither waited for the other. */
static void answer(ucc_team_t *team, const notice_t *notice)
{
    uint32_t last = notice->signature.sequence;
    if (team->status < 0) {
        tell(team, notice->from, STANDING, &notice->signature);
        return;
    }
    if (!ucc_team_reaches(team, notice->from)) {
        char text[2 * sizeof(ucc_text_t)];
        snprintf(text, sizeof text, "the connection to %s broke, and may have lost messages",
                 ucc_rank_text(team, notice->from).text);
        fail_team(team, UCC_ERR_IO_ERROR, &notice->signature, team->rank, text);
        return;
    }
    for (uint32_t sequence = last - UCC_HISTORY; sequence != last + 1; sequence++) {
        const ucc_signature_t *mine = own_signature(team, sequence);
        const ucc_signature_t *theirs =
            sequence == last ? &notice->signature : &notice->history[sequence % UCC_HISTORY];
        if (mine && theirs->sequence == sequence && memcmp(mine, theirs, sizeof *mine) != 0) {
            ucc_team_disagrees(team, mine, notice->from, theirs);
            return;
        }
    }
    if (has_ended(team, last) && !own_signature(team, last))
        tell(team, notice->from, AHEAD, &notice->signature);
}

static void answer_who(ucc_team_t *team, const notice_t *notice)
{
    ucc_watch_defer_report(team, notice->signature.sequence);
    if (team->status < 0)
        tell(team, notice->from, STANDING, &notice->signature);
    else if ((int32_t)(team->sequence - notice->signature.sequence) > 0)
        tell(team, notice->from, HERE, &notice->signature);
}

/* Every rank has a team before any can call on it, unless it is one of an MPI's late ones. */
static bool is_given_up(const ucc_context_t *context, const notice_t *notice)
{
    const ucc_team_t *origin = ucc_team_find(context, notice->origin);
    if (origin)
        return origin->status < 0;
    return ucc_groups_include(context, notice->origin) ||
           (notice->signature.kind != UCC_KIND_JOIN && !context->under_mpi);
}

static void take_note(ucc_team_t *team, const notice_t *notice)
{
    bool is_current = notice->signature.sequence == team->watch.sequence;
    if (notice->news == AHEAD && is_current)
        team->watch.ahead = (int)notice->from;
    if (!team->heard && !(team->heard = calloc(team->size, sizeof *team->heard)))
        return;
    team->heard[notice->from].has_left |= notice->news == LEFT;
    team->heard[notice->from].is_here |= notice->news == HERE && is_current;
}

static void handle(ucc_context_t *context, notice_t *notice)
{
    if (notice->status < 0)
        ucc_steps_discard(context->worker, notice->team ^ notice->trail, &notice->signature,
                          notice->from);
    ucs_hash_node_t *node = ucs_hash_find(&context->peers_by_id, notice->sender);
    ucc_peer_t *peer = node ? ucs_container_of(node, ucc_peer_t, node) : NULL;
    if (peer && asks(notice)) /* it waits for an answer, over whatever connection */
        ucc_peer_renew(context, peer);
    ucc_team_t *team = ucc_team_find(context, notice->team);
    if (!team || notice->from >= team->size || notice->from == team->rank)
        return;
    notice->text[sizeof notice->text - 1] = '\0';
    if (notice->status < 0)
        fail_team(team, notice->status, &notice->signature, notice->from, notice->text);
    else if (notice->news == STANDING)
        answer(team, notice);
    else if (notice->news == WHO)
        answer_who(team, notice);
    else
        take_note(team, notice);
}

void ucc_control_read(ucc_context_t *context)
{
    ucs_list_t turn;
    ucp_worker_progress(context->worker);
    ucs_list_take_all(&turn, &context->notices);
    ucs_list_for_each_safe (link, &turn) {
        unread_t *unread = ucs_container_of(link, unread_t, link);
        handle(context, &unread->notice);
        free(unread);
    }
}

/* Progress may run in the middle of an algorithm, so notices wait for ucc_control_read(). But a
 * question about a team that is gone is answered here: its sender may have been forgotten too. */
static ucs_status_t on_notice(void *argument, const void *header, size_t size, void *data,
                              size_t length, const ucp_am_recv_param_t *param)
{
    (void)data, (void)length;
    ucc_context_t *context = argument;
    unread_t *unread = size <= sizeof(notice_t) ? calloc(1, sizeof *unread) : NULL;
    if (!unread || size != length_of(memcpy(&unread->notice, header, size))) {
        free(unread);
        return UCS_OK;
    }
    const notice_t *notice = &unread->notice;
    if (asks(notice) && param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP &&
        !ucc_team_find(context, notice->team) && is_given_up(context, notice))
        send_notice(context, param->reply_ep,
                    &(notice_t){ .team = notice->team, .from = notice->to, .news = LEFT });
    ucs_list_append(&context->notices, &unread->link);
    return UCS_OK;
}

ucc_status_t ucc_control_open(ucc_context_t *context)
{
    ucp_am_handler_param_t handler = { .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                     UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                     UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                       .id = NOTICE_ID,
                                       .cb = on_notice,
                                       .arg = context };
    return ucc_status_from_ucs(ucp_worker_set_am_recv_handler(context->worker, &handler));
}

void ucc_control_close(ucc_context_t *context)
{
    ucs_list_for_each_safe (link, &context->notices)
        free(ucs_container_of(link, unread_t, link));
}
