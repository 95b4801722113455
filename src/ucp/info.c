/* The calls that describe contexts, workers, endpoints, memory and requests. */
#include "ucp/address.h"
#include "ucp/ep.h"
#include "ucp/listener.h"
#include "ucs/log.h"

#include <stdlib.h>
#include <strings.h>

static void emit(ucs_strbuf_t *text, FILE *stream)
{
    fputs(ucs_strbuf_text(text), stream);
    fputs("#\n", stream);
    ucs_strbuf_free(text);
}

/* Open MPI reads the resource lines to learn which transports there are. */
void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    ucs_strbuf_t text = { 0 };
    unsigned number = 0;

    if (!context || !stream)
        return;
    ucs_strbuf_add(&text, "#\n# UCP context '%s' (Weft)\n#\n", context->name);
    ucs_for_each_bit (index, context->transports) {
        ucs_strbuf_add(&text, "#      resource %-2u :  md %-2u dev %-2u flags -- %s/%.64s\n",
                       number, number, number, uct_transports[index]->name,
                       context->mds[index]->device);
        number++;
    }
    emit(&text, stream);
}

static void config_set_print(const char *title, const ucp_config_set_t *set, ucs_strbuf_t *text)
{
    for (unsigned i = 0; i < set->count; i++) {
        ucs_strbuf_add(text, "#   %s config %u: ", title, i);
        ucp_config_key_print(set->entries[i], text);
        ucs_strbuf_add(text, "\n");
    }
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    ucs_strbuf_t text = { 0 };
    ucp_address_t *address;
    size_t length;

    if (!worker || !stream || ucp_address_pack(worker, false, &address, &length) != UCS_OK)
        return;
    free(address);
    ucp_worker_lock(worker);
    ucs_strbuf_add(&text, "#\n# UCP worker '%s'\n#\n#   address: %zu bytes\n", worker->name,
                   length);
    config_set_print("endpoint", &worker->ep_configs, &text);
    config_set_print("rkey", &worker->rkey_configs, &text);
    ucp_worker_unlock(worker);
    emit(&text, stream);
}

static void tables_print(const ucp_config_entry_t *config, ucs_strbuf_t *text)
{
    ucs_list_for_each (link, &config->tables.all) {
        ucs_strbuf_add(text, "#\n");
        ucp_table_print(ucs_container_of(link, ucp_table_t, link), text);
    }
}

/* Builds the tables for contiguous buffers of each memory type, so that there is something to show
 * before the first send. */
static void build_usual_tables(ucp_ep_h ep)
{
    ucp_context_h context = ep->worker->context;
    static const uint64_t features[] = { UCP_FEATURE_TAG, UCP_FEATURE_AM, UCP_FEATURE_STREAM };

    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; type++) {
        ucp_select_key_t key = { .mem_type = type, .pieces = 1 };
        if (type != UCS_MEMORY_TYPE_HOST && !context->copiers[type])
            continue;
        for (key.op = 0; key.op < UCP_KINDS; key.op++)
            if (context->features & features[key.op])
                ucp_select_table(ep->config, key);

        uct_map_t map = ucp_mem_domains(context, ep->config->ep.lanes, type, false);
        ucs_for_each_bit (lane, context->features & UCP_FEATURE_TAG ? map : 0)
            if (uct_transports[lane]->open_cost) /* also for a buffer that is not registered */
                ucp_select_table(ep->config,
                                 (ucp_select_key_t){ .opening = 1, .mem_type = type, .pieces = 1 });
        ucp_config_entry_t *remote = context->features & UCP_FEATURE_RMA
                                         ? ucp_rkey_config(&ep->worker->rkey_configs, ep->config,
                                                           map, (ucs_memory_t){ type }, 0)
                                         : NULL;
        for (key.op = UCP_OP_PUT; remote && key.op <= UCP_OP_GET; key.op++)
            ucp_select_table(remote, key);
    }
}

static void ep_config_print(ucp_ep_h ep, ucs_strbuf_t *text)
{
    const ucp_config_set_t *remotes = &ep->worker->rkey_configs;

    build_usual_tables(ep);
    ucs_strbuf_add(text, "#   pid %u, endpoint config %u: ", ep->peer.pid, ep->config->index);
    ucp_config_key_print(ep->config, text);
    ucs_strbuf_add(text, "\n");
    tables_print(ep->config, text);

    for (unsigned i = 0; i < remotes->count; i++) {
        const ucp_config_entry_t *remote = remotes->entries[i];
        if (remote->remote.ep_config != ep->config->index || ucs_list_is_empty(&remote->tables.all))
            continue;
        ucs_strbuf_add(text, "#\n#   rkey config %u: ", i);
        ucp_config_key_print(remote, text);
        ucs_strbuf_add(text, "\n");
        tables_print(remote, text);
    }
}

void ucp_ep_print_info(ucp_ep_h ep, FILE *stream)
{
    ucs_strbuf_t text = { 0 };
    char name[UCP_ENTITY_NAME_MAX];

    if (!ep || !stream)
        return;
    ucp_worker_lock(ep->worker);
    ucp_name_set(name, ep->annex ? ep->annex->name : NULL, ep);
    ucs_strbuf_add(&text, "#\n# UCP endpoint '%s'\n#\n", name);
    if (ep->config)
        ep_config_print(ep, &text);
    else
        ucs_strbuf_add(&text, "#   the peer is not known yet\n");
    ucp_worker_unlock(ep->worker);
    emit(&text, stream);
}

/* "SIZE" or "SIZE,TYPE" */
static bool parse_mem_spec(const char *spec, ucp_mem_map_params_t *params)
{
    char size[64];
    size_t length = strcspn(spec, ",");

    if (length >= sizeof size)
        return false;
    snprintf(size, sizeof size, "%.*s", (int)length, spec);
    while (spec[length] && params->memory_type < UCS_MEMORY_TYPE_LAST &&
           strcasecmp(spec + length + 1, ucs_memory_type_name(params->memory_type)) != 0)
        params->memory_type++;
    return ucs_parse_size(size, &params->length) && params->length < UCS_SIZE_AUTO &&
           params->memory_type < UCS_MEMORY_TYPE_LAST;
}

void ucp_mem_print_info(const char *mem_spec, ucp_context_h context, FILE *stream)
{
    ucp_mem_map_params_t params = { UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                    .flags = UCP_MEM_MAP_ALLOCATE };
    ucs_strbuf_t text = { 0 };
    ucp_mem_h memh;
    void *key;
    size_t key_size;

    if (!mem_spec || !context || !stream)
        return;
    if (!parse_mem_spec(mem_spec, &params)) {
        ucs_log_error("'%s' is not a size with an optional memory type, such as 2M,host", mem_spec);
        return;
    }
    if (ucp_mem_map(context, &params, &memh) != UCS_OK)
        return;
    ucs_strbuf_add(&text, "#\n# UCP memory allocation\n#\n#   allocated ");
    ucs_strbuf_add_size(&text, memh->region.length);
    ucs_strbuf_add(&text, " of %s memory at %p\n#   registered on: ",
                   ucs_memory_type_name(params.memory_type), memh->region.address);
    uct_map_print(memh->map, &text);
    if (ucp_rkey_pack(context, memh, &key, &key_size) == UCS_OK) {
        ucs_strbuf_add(&text, "\n#   rkey size: %zu", key_size);
        ucp_rkey_buffer_release(key);
    }
    ucs_strbuf_add(&text, "\n");
    ucp_mem_unmap(context, memh);
    emit(&text, stream);
}

/* The caller's entries may be shorter than ours. */
static void list_transports(const struct ucp_ep *ep, ucp_transports_t *list)
{
    unsigned count = 0;

    ucs_for_each_bit (lane, ep->config ? ep->config->ep.lanes : 0) {
        const ucp_transport_entry_t entry = { uct_transports[lane]->name,
                                              ep->worker->context->mds[lane]->device };
        if (count < list->num_entries)
            memcpy((char *)list->entries + count++ * list->entry_size, &entry,
                   ucs_min(list->entry_size, sizeof entry));
    }
    list->num_entries = count;
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr)
{
    ucs_status_t status = UCS_OK;

    if (!ep || !attr ||
        (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS && attr->transports.num_entries &&
         !attr->transports.entries))
        return ucp_null_argument(__func__);

    ucp_worker_lock(ep->worker);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_NAME)
        ucp_name_set(attr->name, ep->annex ? ep->annex->name : NULL, ep);
    if (attr->field_mask & UCP_EP_ATTR_FIELD_USER_DATA)
        attr->user_data = ep->user_data;
    if (attr->field_mask & UCP_EP_ATTR_FIELD_TRANSPORTS)
        list_transports(ep, &attr->transports);
    if (attr->field_mask & (UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR))
        status = ucp_call_query(ep->call, attr);
    ucp_worker_unlock(ep->worker);
    return status;
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    const ucp_select_key_t plain = { .op = UCP_OP_TAG_SEND, .pieces = 1 };

    if (!ep || !param || !attr)
        return ucp_null_argument(__func__);
    if (!(param->field_mask & UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE))
        return ucs_fail(UCS_ERR_INVALID_PARAM, "%s: it needs a message size", __func__);

    ucp_worker_lock(ep->worker);
    const ucp_choice_t *choice =
        ep->config ? ucp_select(ep->config, plain, param->message_size) : NULL;
    ucp_worker_unlock(ep->worker);
    if (!choice)
        return UCS_ERR_NOT_CONNECTED;
    if (attr->field_mask & UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME)
        attr->estimated_time =
            (choice->cost.fixed + choice->cost.per_byte * (double)param->message_size) * 1e-9;
    return UCS_OK;
}

static void request_print(const ucp_request_t *request, char *text, size_t size)
{
    snprintf(text, size, "%zu bytes of %s memory: %s", request->data.length,
             ucs_memory_type_name(request->data.memory.type), ucp_request_state(request));
}

ucs_status_t ucp_request_query(void *handle, ucp_request_attr_t *attr)
{
    if (!UCS_PTR_IS_PTR(handle) || !attr)
        return ucp_null_argument(__func__);

    const ucp_request_t *request = ucp_request_of(handle);
    bool wants_text = attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING;
    if (wants_text &&
        (!(attr->field_mask & UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE) || !attr->debug_string))
        return ucs_fail(UCS_ERR_INVALID_PARAM, "%s: the string needs a buffer and its size",
                        __func__);

    ucp_worker_lock(request->worker);
    if (wants_text)
        request_print(request, attr->debug_string, attr->debug_string_size);
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_STATUS)
        attr->status = request->status;
    if (attr->field_mask & UCP_REQUEST_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = request->data.memory.type;
    ucp_worker_unlock(request->worker);
    return UCS_OK;
}
