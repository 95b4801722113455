/* Makes UCP objects, and lets the library describe them. */
#include "tools/info/info.h"

#include "tools/perf/cli.h"
#include "ucp/address.h"
#include "ucp/worker.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A stream for the library's descriptions, which are text. */
typedef struct capture {
    char *text;
    size_t length;
    FILE *stream;
} capture_t;

static FILE *capture_open(capture_t *capture)
{
    capture->stream = open_memstream(&capture->text, &capture->length);
    if (!capture->stream)
        perf_die("out of memory");
    return capture->stream;
}

static void capture_report(capture_t *capture, const char *key)
{
    fclose(capture->stream);
    report_lines(key, capture->text);
    free(capture->text);
}

static void add_table(const ucp_config_entry_t *config, const ucp_table_t *table)
{
    ucs_strbuf_t peer = { 0 }, operation = { 0 };
    ucp_config_key_print(config, &peer);
    ucp_select_key_print(table->key, &operation);
    report_object(NULL);
    report_json("peer operation", "%s %s", ucs_strbuf_text(&peer), ucs_strbuf_text(&operation));
    report_array("ranges");
    for (const ucp_choice_t *choice = table->choices; choice < table->choices + table->count;
         choice++)
        report_row("from_bytes protocol transport ns gb_per_s", "%zu %s %s %f %f",
                   choice == table->choices ? 0 : choice[-1].max_length + 1,
                   ucp_variant_name(choice->variant), uct_transport_at(choice->lane)->name,
                   choice->cost.fixed, 1 / choice->cost.per_byte);
    report_close();
    report_close();
    ucs_strbuf_free(&peer);
    ucs_strbuf_free(&operation);
}

/* In JSON only: the tables that ucp_ep_print_info has built and printed, as numbers. */
static void add_protocols(const struct ucp_worker *worker)
{
    const ucp_config_set_t *const sets[] = { &worker->ep_configs, &worker->rkey_configs };
    report_array("protocols");
    for (size_t set = 0; report_is_json() && set < PERF_COUNT_OF(sets); set++)
        for (unsigned i = 0; i < sets[set]->count; i++)
            ucs_list_for_each (link, &sets[set]->entries[i]->tables.all)
                add_table(sets[set]->entries[i], ucs_container_of(link, ucp_table_t, link));
    report_close();
}

/* Adds to UCX_TLS's own exclusions the transports that are not of `reach`. */
static ucs_status_t keep_only(ucp_config_t *config, const ucs_settings_t *settings,
                              uct_reach_t reach)
{
    uct_map_t selected;
    ucs_status_t status = uct_select(&settings->tls, &selected);
    ucs_strbuf_t excluded = { 0 };
    for (unsigned i = 0; status == UCS_OK && i < UCT_TRANSPORTS; i++) {
        const uct_transport_t *transport = uct_transport_at(i);
        if (!(selected & UCS_BIT(i)) ||
            (transport->reach != reach && transport->reach != UCT_REACH_LOCAL))
            ucs_strbuf_add(&excluded, "%c%s", excluded.length ? ',' : '^', transport->name);
    }
    if (excluded.length)
        status = ucp_config_modify(config, "TLS", excluded.text);
    ucs_strbuf_free(&excluded);
    return status;
}

/* The peer that stands for another host is on this one, where the other threshold would hold. */
static ucs_status_t use_far_threshold(ucp_config_t *config, const ucs_settings_t *settings)
{
    ucs_strbuf_t size = { 0 };
    ucs_strbuf_add_size(&size, settings->rndv_thresh.inter);
    ucs_status_t status = ucp_config_modify(config, "RNDV_THRESH", size.text);
    ucs_strbuf_free(&size);
    return status;
}

static ucs_status_t make_worker(ucp_context_h context, ucp_worker_h *worker)
{
    return ucp_worker_create(context, &(ucp_worker_params_t){ 0 }, worker);
}

static ucs_status_t query_address(ucp_worker_h worker, info_peer_t peer, ucp_worker_attr_t *attr)
{
    *attr = (ucp_worker_attr_t){
        .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = peer == INFO_PEER_INTER ? UCP_WORKER_ADDRESS_FLAG_NET_ONLY : 0,
    };
    return ucp_worker_query(worker, attr);
}

static void ignore_error(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    (void)argument, (void)ep, (void)status;
}

/* The endpoint goes with its worker. */
static ucs_status_t print_endpoint(ucp_worker_h worker, const info_ucp_t *request,
                                   const void *address)
{
    ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = address,
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler.cb = ignore_error };
    if (request->error_handling)
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    ucp_ep_h ep;
    ucs_status_t status = ucp_ep_create(worker, &params, &ep);
    if (status != UCS_OK)
        return status;
    capture_t capture;
    ucp_ep_print_info(ep, capture_open(&capture));
    capture_report(&capture, "endpoint");
    add_protocols(worker);
    return UCS_OK;
}

static ucs_status_t print_endpoint_to_self(ucp_worker_h worker, const info_ucp_t *request)
{
    ucp_worker_attr_t attr;
    ucs_status_t status = query_address(worker, request->peer, &attr);
    if (status != UCS_OK)
        return status;
    status = print_endpoint(worker, request, attr.address);
    ucp_worker_release_address(worker, attr.address);
    return status;
}

/* The child's life: it sends the address of a worker, and keeps that until the parent hangs up. */
static _Noreturn void be_peer(int parent, const ucp_config_t *config, const info_ucp_t *request)
{
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_worker_attr_t attr;
    char nothing;
    if (ucp_init(&request->params, config, &context) == UCS_OK &&
        make_worker(context, &worker) == UCS_OK &&
        query_address(worker, request->peer, &attr) == UCS_OK &&
        send(parent, attr.address, attr.address_length, MSG_NOSIGNAL) > 0)
        recv(parent, &nothing, 1, 0);
    _exit(EXIT_SUCCESS);
}

static ucs_status_t print_endpoint_to_child(ucp_worker_h worker, const ucp_config_t *config,
                                            const info_ucp_t *request)
{
    int ends[2];
    fflush(stdout);
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -1 : fork();
    if (child < 0)
        perf_die("cannot start a peer: %m");
    close(ends[child != 0]);
    if (child == 0)
        be_peer(ends[1], config, request);

    char address[UCP_ADDRESS_MAX];
    if (recv(ends[0], address, sizeof address, 0) <= 0)
        perf_die("the peer could not make a worker");
    ucs_status_t status = print_endpoint(worker, request, address);
    close(ends[0]);
    waitpid(child, NULL, 0);
    return status;
}

static ucs_status_t print_worker_and_endpoint(ucp_context_h context, const ucp_config_t *config,
                                              const info_ucp_t *request)
{
    ucp_worker_h worker;
    ucs_status_t status = make_worker(context, &worker);
    if (status != UCS_OK)
        return status;
    if (request->worker) {
        capture_t capture;
        ucp_worker_print_info(worker, capture_open(&capture));
        capture_report(&capture, "worker");
    }
    if (request->endpoint)
        status = request->peer == INFO_PEER_SELF ? print_endpoint_to_self(worker, request)
                                                 : print_endpoint_to_child(worker, config, request);
    ucp_worker_destroy(worker);
    return status;
}

/* The call returns no status: when it fails, it logs why and prints nothing. */
static ucs_status_t print_memory(ucp_context_h context, const char *spec)
{
    capture_t capture;
    ucp_mem_print_info(spec, context, capture_open(&capture));
    capture_report(&capture, "memory");
    return capture.length ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

static ucs_status_t print_all(const ucp_config_t *config, const info_ucp_t *request)
{
    ucp_context_h context;
    ucs_status_t status = ucp_init(&request->params, config, &context);
    if (status != UCS_OK)
        return status;
    if (request->context) {
        capture_t capture;
        ucp_context_print_info(context, capture_open(&capture));
        capture_report(&capture, "context");
    }
    if (request->worker || request->endpoint)
        status = print_worker_and_endpoint(context, config, request);
    if (status == UCS_OK && request->memory)
        status = print_memory(context, request->memory);
    ucp_cleanup(context);
    return status;
}

ucs_status_t info_ucp(const ucs_settings_t *settings, const info_ucp_t *request)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return status;
    if (request->reach != UCT_REACH_LOCAL)
        status = keep_only(config, settings, request->reach);
    if (status == UCS_OK && request->peer == INFO_PEER_INTER)
        status = use_far_threshold(config, settings);
    if (status == UCS_OK)
        status = print_all(config, request);
    ucp_config_release(config);
    return status;
}
