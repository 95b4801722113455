/* Keys, configs and tables as text. */
#include "ucp/select.h"

static void memory_print(unsigned type, uint32_t device, unsigned opening, ucs_strbuf_t *text)
{
    ucs_strbuf_add(text, "%s memory", ucs_memory_type_name(type));
    if (device)
        ucs_strbuf_add(text, " of device %#x", device);
    if (opening == UCP_OPENING_NEVER)
        ucs_strbuf_add(text, " that no peer can map");
    else if (opening)
        ucs_strbuf_add(text, " that is opened for each message, in %.0f us",
                       ucp_opening_time(opening) / 1000);
}

void ucp_select_key_print(ucp_select_key_t key, ucs_strbuf_t *text)
{
    static const char *const ops[] = {
        [UCP_OP_TAG_SEND] = "tag send",
        [UCP_OP_AM_SEND] = "active message",
        [UCP_OP_STREAM_SEND] = "stream send",
        [UCP_OP_RNDV_RECV] = "rendezvous receive",
        [UCP_OP_PUT] = "put",
        [UCP_OP_GET] = "get",
    };
    static const char *const flags[] = { "sync",      "eager only",       "rendezvous only",
                                         "shareable", "leads on its GPU", "follows on its GPU",
                                         "pinned",    "no room left",     "in a stream" };
    const char *separator = " (";

    ucs_strbuf_add(text, "%s", ops[key.op]);
    ucs_for_each_bit (flag, key.flags) {
        ucs_strbuf_add(text, "%s%s", separator, flags[flag]);
        separator = ", ";
    }
    ucs_strbuf_add(text, "%s, ", key.flags ? ")" : "");
    if (key.dt_class == UCP_CLASS_IOV && !key.pieces)
        ucs_strbuf_add(text, "iov of many short pieces in ");
    else if (key.dt_class == UCP_CLASS_IOV)
        ucs_strbuf_add(text, "iov of %u%s pieces in ", key.pieces,
                       key.pieces == UINT8_MAX ? " or more" : "");
    else
        ucs_strbuf_add(text, key.dt_class == UCP_CLASS_CONTIG ? "contiguous " : "generic data in ");
    memory_print(key.mem_type, key.device, key.opening, text);
}

const char *ucp_variant_name(ucp_variant_t variant)
{
    static const char *const variants[] = {
        [UCP_VARIANT_EAGER] = "eager",
        [UCP_VARIANT_RNDV_INLINE] = "eager, confirmed",
        [UCP_VARIANT_RNDV_MESSAGE] = "rendezvous, in messages",
        [UCP_VARIANT_RNDV_READ] = "rendezvous, receiver reads",
        [UCP_VARIANT_RNDV_WRITE] = "rendezvous, sender writes",
        [UCP_VARIANT_RNDV_ROOM] = "rendezvous, through a room",
        [UCP_VARIANT_RNDV_HOST_ROOM] = "rendezvous, by the host",
        [UCP_VARIANT_RNDV_SHUTTLE] = "rendezvous, in pieces",
        [UCP_VARIANT_RNDV_SPLIT] = "rendezvous, both copy",
        [UCP_VARIANT_RMA_MESSAGE] = "in messages",
        [UCP_VARIANT_RMA_DIRECT] = "direct",
    };

    return variants[variant];
}

void ucp_choice_print(const ucp_choice_t *choice, ucs_strbuf_t *text)
{
    ucs_strbuf_add(text, "%-27s %-9s %.0f ns + %.1f GB/s", ucp_variant_name(choice->variant),
                   uct_transports[choice->lane]->name, choice->cost.fixed,
                   1 / choice->cost.per_byte);
}

void ucp_config_key_print(const ucp_config_entry_t *config, ucs_strbuf_t *text)
{
    static const char *const distances[] = { [UCT_REACH_WORKER] = "this worker",
                                             [UCT_REACH_HOST] = "this host",
                                             [UCT_REACH_NETWORK] = "another host" };

    ucs_strbuf_add(text, "peer on %s, messages by %s, lanes ", distances[config->ep.distance],
                   uct_transports[config->ep.message_lane]->name);
    uct_map_print(config->ep.lanes, text);
    if (!config->is_remote)
        return;
    ucs_strbuf_add(text, " (endpoint config %u); remote ", config->remote.ep_config);
    memory_print(config->remote.mem_type, config->remote.device, config->remote.opening, text);
    ucs_strbuf_add(text, " on domains ");
    uct_map_print(config->remote.map, text);
}

void ucp_table_print(const ucp_table_t *table, ucs_strbuf_t *text)
{
    size_t first = 0;

    ucs_strbuf_add(text, "#   ");
    ucp_select_key_print(table->key, text);
    ucs_strbuf_add(text, "\n");
    for (const ucp_choice_t *choice = table->choices; choice < table->choices + table->count;
         first = choice++->max_length + 1) {
        ucs_strbuf_t range = { 0 };
        ucs_strbuf_add_size(&range, first);
        ucs_strbuf_add(&range, "..");
        ucs_strbuf_add_size(&range, choice->max_length);
        ucs_strbuf_add(text, "# %20s  ", ucs_strbuf_text(&range));
        ucp_choice_print(choice, text);
        ucs_strbuf_add(text, "\n");
        ucs_strbuf_free(&range);
    }
}
