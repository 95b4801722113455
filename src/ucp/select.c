/* Configs, and the building of their tables from the variants' cost lines. */
#include "ucp/select.h"

#include "ucs/log.h"

#include <math.h>
#include <stdlib.h>

_Static_assert(sizeof(ucp_select_key_t) == sizeof(uint64_t), "a key is hashed as one word");
_Static_assert(UCS_MEMORY_TYPE_LAST < 16, "a remote key's config has four bits for it");

/* Room for a header beside a full fragment. Fragments end at multiples of it too, so that they
 * never cut a basic element of a generic datatype. */
#define FRAGMENT_UNIT 64

static ucp_config_entry_t *intern(ucp_config_set_t *set, ucp_context_h context, ucp_ep_key_t ep,
                                  const ucp_rkey_key_t *remote)
{
    for (unsigned i = 0; i < set->count; i++)
        if (!memcmp(&set->entries[i]->ep, &ep, sizeof ep) &&
            (!remote || !memcmp(&set->entries[i]->remote, remote, sizeof *remote)))
            return set->entries[i];

    ucp_config_entry_t **entries = reallocarray(set->entries, set->count + 1, sizeof *entries);
    if (!entries)
        return NULL;
    set->entries = entries;
    ucp_config_entry_t *config = malloc(sizeof *config);
    if (!config)
        return NULL;

    const uct_md_t *md = context->mds[ep.message_lane];
    const size_t longest = md->max_message - FRAGMENT_UNIT;
    const size_t fragment = ucs_min(md->fragment, longest);
    const size_t bulk = md->transport->commit_from ? fragment : longest;
    *config = (ucp_config_entry_t){ set->count,
                                    context,
                                    ep,
                                    remote ? *remote : (ucp_rkey_key_t){ 0 },
                                    fragment - fragment % FRAGMENT_UNIT,
                                    md->transport->commit_from ? longest : 0,
                                    bulk - bulk % FRAGMENT_UNIT,
                                    remote != NULL,
                                    md->overwrites,
                                    md->bypasses };
    ucs_list_init(&config->tables.all);
    return entries[set->count++] = config;
}

ucp_config_entry_t *ucp_ep_config(ucp_config_set_t *set, ucp_context_h context, ucp_ep_key_t key)
{
    return intern(set, context, key, NULL);
}

ucp_config_entry_t *ucp_rkey_config(ucp_config_set_t *set, const ucp_config_entry_t *ep_config,
                                    uct_map_t map, ucs_memory_t memory, unsigned opening)
{
    return intern(set, ep_config->context, ep_config->ep,
                  &(ucp_rkey_key_t){ memory.device, map, memory.type, opening, ep_config->index });
}

void ucp_config_set_close(ucp_config_set_t *set)
{
    for (unsigned i = 0; i < set->count; i++) {
        ucp_tables_t *tables = &set->entries[i]->tables;
        ucs_list_for_each_safe (link, &tables->all)
            free(ucs_container_of(link, ucp_table_t, link));
        ucs_hash_close(&tables->by_key);
        free(set->entries[i]);
    }
    free(set->entries);
    *set = (ucp_config_set_t){ 0 };
}

unsigned ucp_opening_of(double nanoseconds)
{
    unsigned opening = 0;

    if (isinf(nanoseconds))
        return UCP_OPENING_NEVER;
    while (opening < UCP_OPENING_NEVER - 1 && nanoseconds > M_SQRT2 * ucp_opening_time(opening))
        opening++;
    return opening;
}

/* What the user's settings ask for. They outrank costs, but only among variants that can run. */
typedef struct {
    size_t rndv_from, zcopy_from;
    ucs_rndv_scheme_t scheme;
} wishes_t;

static bool follows_scheme(const ucp_choice_t *choice, ucs_rndv_scheme_t scheme)
{
    if (choice->variant < UCP_VARIANT_RNDV_MESSAGE || choice->variant > UCP_VARIANT_RNDV_SPLIT)
        return true;
    switch (scheme) {
    case UCS_RNDV_GET_ZCOPY:
    case UCS_RNDV_GET_PPLN:
        return choice->variant == UCP_VARIANT_RNDV_READ;
    case UCS_RNDV_PUT_ZCOPY:
    case UCS_RNDV_PUT_PPLN:
        return choice->variant == UCP_VARIANT_RNDV_WRITE;
    case UCS_RNDV_RKEY_PTR:
        return choice->variant == UCP_VARIANT_RNDV_READ && uct_transports[choice->lane]->attach;
    case UCS_RNDV_AM:
        return choice->variant == UCP_VARIANT_RNDV_MESSAGE;
    default:
        return true;
    }
}

/* Lower is better. */
static unsigned disobedience(const ucp_choice_t *choice, const wishes_t *wishes, size_t length)
{
    bool is_eager = choice->variant <= UCP_VARIANT_RNDV_INLINE;
    bool is_direct = ucp_variant_is_direct(choice->variant);

    return 4 * (wishes->rndv_from != UCS_SIZE_AUTO && is_eager == (length >= wishes->rndv_from)) +
           2 * (wishes->zcopy_from != UCS_SIZE_AUTO &&
                is_direct != (length >= wishes->zcopy_from)) +
           !follows_scheme(choice, wishes->scheme);
}

static const ucp_choice_t *best_at(const ucp_choice_t *list, unsigned count, const wishes_t *wishes,
                                   size_t length)
{
    const ucp_choice_t *best = NULL;
    unsigned best_rank = UINT32_MAX;
    double best_time = 0;

    for (const ucp_choice_t *choice = list; choice < list + count; choice++) {
        unsigned rank = disobedience(choice, wishes, length);
        double time = choice->cost.fixed + choice->cost.per_byte * (double)length;
        if (length <= choice->max_length &&
            (rank < best_rank || (rank == best_rank && time < best_time))) {
            best = choice;
            best_rank = rank;
            best_time = time;
        }
    }
    return best;
}

/* The last length from `start` on before anything happens that could unseat `best`. */
static size_t safe_until(const ucp_choice_t *best, const ucp_choice_t *list, unsigned count,
                         const wishes_t *wishes, size_t start)
{
    const size_t thresholds[] = { wishes->rndv_from, wishes->zcopy_from };
    size_t last = best->max_length;

    for (size_t i = 0; i < ucs_static_array_size(thresholds); i++)
        if (thresholds[i] > start && thresholds[i] < UCS_SIZE_AUTO)
            last = ucs_min(last, thresholds[i] - 1);
    for (const ucp_choice_t *rival = list; rival < list + count; rival++) {
        if (rival->cost.per_byte >= best->cost.per_byte)
            continue;
        double crossing =
            (rival->cost.fixed - best->cost.fixed) / (best->cost.per_byte - rival->cost.per_byte);
        if (crossing + 1 >= (double)start && crossing < 0x1p50)
            last = ucs_min(last, ucs_max((size_t)ucs_max(crossing, 0), start));
    }
    return last;
}

/* The first length at which the costs alone choose a rendezvous. */
static size_t rendezvous_from(const ucp_choice_t *list, unsigned count)
{
    const wishes_t none = { UCS_SIZE_AUTO, UCS_SIZE_AUTO, UCS_RNDV_AUTO };

    for (size_t start = 0, last = 0; last != SIZE_MAX; start = last + 1) {
        const ucp_choice_t *best = best_at(list, count, &none, start);
        if (best->variant > UCP_VARIANT_RNDV_INLINE)
            return start;
        last = safe_until(best, list, count, &none, start);
    }
    return UCS_SIZE_AUTO;
}

static ucp_table_t *build(const ucp_config_entry_t *config, ucp_select_key_t key)
{
    const ucs_settings_t *settings = config->context->settings;
    bool is_far = config->ep.distance == UCT_REACH_NETWORK;
    wishes_t wishes = { is_far ? settings->rndv_thresh.inter : settings->rndv_thresh.intra,
                        settings->zcopy_thresh, settings->rndv_scheme };
    ucp_choice_t list[UCP_MAX_CHOICES];
    unsigned count = ucp_variants_list(config, key, list);
    const ucp_choice_t *previous = NULL;

    /* Else a scheme that is dearer than eager messages would never be used. */
    if (wishes.scheme != UCS_RNDV_AUTO && wishes.rndv_from == UCS_SIZE_AUTO &&
        wishes.zcopy_from == UCS_SIZE_AUTO)
        wishes.rndv_from = rendezvous_from(list, count);

    /* Between two thresholds each variant wins at most once. */
    ucp_table_t *table = malloc(sizeof *table + 3 * count * sizeof *list);
    if (!table)
        return NULL;
    table->key = key;
    table->count = 0;
    for (size_t start = 0, last = 0; last != SIZE_MAX; start = last + 1) {
        const ucp_choice_t *best = best_at(list, count, &wishes, start);
        last = safe_until(best, list, count, &wishes, start);
        if (best != previous && table->count < 3 * count)
            table->choices[table->count++] = *best;
        table->choices[table->count - 1].max_length = last;
        previous = best;
    }
    return table;
}

static void announce(const ucp_config_entry_t *config, const ucp_table_t *table)
{
    ucs_strbuf_t text = { 0 };
    char *rest = NULL;

    ucs_strbuf_add(&text, "# ");
    ucp_config_key_print(config, &text);
    ucs_strbuf_add(&text, "\n");
    ucp_table_print(table, &text);
    for (char *line = text.text; text.text && (line = strtok_r(line, "\n", &rest)); line = NULL)
        ucs_log_write(UCS_LOG_UCX, UCS_LOG_LEVEL_PRINT, "%s", line);
    ucs_strbuf_free(&text);
}

const ucp_table_t *ucp_select_table(ucp_config_entry_t *config, ucp_select_key_t key)
{
    uint64_t word;

    memcpy(&word, &key, sizeof word);
    ucs_hash_node_t *node = ucs_hash_find(&config->tables.by_key, word);
    if (ucs_likely(node != NULL))
        return ucs_container_of(node, ucp_table_t, node);

    ucp_table_t *table = build(config, key);
    if (!table || ucs_hash_add(&config->tables.by_key, &table->node, word) != UCS_OK) {
        free(table);
        return NULL;
    }
    ucs_list_append(&config->tables.all, &table->link);
    if (config->context->settings->proto_info)
        announce(config, table);
    return table;
}
