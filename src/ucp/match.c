#include "ucp/match.h"

#include "ucp/receive.h"

#include <stdlib.h>

enum {
    SHORT_SEARCH = 8, /* passing over so few costs less than hashing them */
    KEPT_TABLES = 4
};

typedef struct ucp_mask_table {
    ucs_list_t link;
    ucp_tag_t mask;
    ucs_hash_t by_tag;
} table_t;

typedef struct ucp_index_entry {
    ucs_hash_node_t node;
    ucp_stored_t *message;
    struct ucp_index_entry *next; /* of the same message */
    unsigned index;
} entry_t;

void ucp_match_open(ucp_match_t *match)
{
    *match = (ucp_match_t){ 0 };
    ucs_list_init(&match->fresh_receives);
    ucs_list_init(&match->old_receives);
    ucs_list_init(&match->fresh_messages);
    ucs_list_init(&match->indexed_messages);
    ucs_list_init(&match->tables);
    ucs_pool_open(&match->entries, sizeof(entry_t), NULL, NULL);
}

static void table_free(ucp_match_t *match, table_t *table)
{
    match->table_count--;
    ucs_list_remove(&table->link);
    ucs_hash_close(&table->by_tag);
    free(table);
}

static table_t *table_for(ucp_match_t *match, ucp_tag_t mask)
{
    ucs_list_for_each (link, &match->tables)
        if (ucs_container_of(link, table_t, link)->mask == mask)
            return ucs_container_of(link, table_t, link);

    table_t *table = calloc(1, sizeof *table);
    if (table) {
        table->mask = mask;
        match->table_count++;
        ucs_list_append(&match->tables, &table->link);
    }
    return table;
}

/* Moves the oldest fresh receive into its table; false if out of memory. */
static bool table_receive(ucp_match_t *match)
{
    ucp_request_t *request = ucs_list_first(&match->fresh_receives, ucp_request_t, link);
    ucp_posted_t *posted = &request->posted;
    table_t *table = table_for(match, posted->mask);

    if (!table || ucs_hash_add(&table->by_tag, &posted->node, posted->tag & table->mask) != UCS_OK)
        return false;
    posted->table = table;
    posted->sequence = match->sequence++;
    match->tabled_receives++;
    ucs_list_move(&match->old_receives, &request->link);
    return true;
}

void ucp_match_withdraw(ucp_match_t *match, ucp_request_t *request)
{
    table_t *table = request->posted.table;

    ucs_list_remove(&request->link);
    request->info = (ucp_tag_recv_info_t){ 0 };
    if (!table)
        return;
    match->tabled_receives--;
    ucs_hash_remove(&table->by_tag, &request->posted.node);
    if (!table->by_tag.count && match->table_count > KEPT_TABLES)
        table_free(match, table);
}

static ucp_request_t *find_tabled_receive(const ucp_match_t *match, ucp_tag_t tag)
{
    ucp_request_t *oldest = NULL;

    ucs_list_for_each (link, &match->tables) {
        const table_t *table = ucs_container_of(link, table_t, link);
        ucs_hash_node_t *node = ucs_hash_find(&table->by_tag, tag & table->mask);
        ucp_request_t *request = node ? ucs_container_of(node, ucp_request_t, posted.node) : NULL;
        if (request && (!oldest || request->posted.sequence < oldest->posted.sequence))
            oldest = request;
    }
    return oldest;
}

static ucp_request_t *find_fresh_receive(ucp_match_t *match, ucp_tag_t tag)
{
    ucp_request_t *found = NULL;
    size_t passed = 0;

    ucs_list_for_each (link, &match->fresh_receives) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (ucp_tag_matches(tag, request->posted.tag, request->posted.mask)) {
            found = request;
            break;
        }
        passed++;
    }
    if (passed > SHORT_SEARCH)
        while (passed-- && table_receive(match))
            continue;
    return found;
}

ucp_request_t *ucp_match_take_receive(ucp_match_t *match, ucp_tag_t tag)
{
    ucp_request_t *request = match->tabled_receives ? find_tabled_receive(match, tag) : NULL;

    if (!request)
        request = find_fresh_receive(match, tag);
    if (request)
        ucp_match_withdraw(match, request);
    return request;
}

static void index_drop(ucp_match_t *match, unsigned index)
{
    if (!match->indexes[index].is_built)
        return;
    ucs_list_for_each (link, &match->indexed_messages) {
        entry_t **place = &ucs_container_of(link, ucp_stored_t, link)->entries, *entry;
        while ((entry = *place) && entry->index != index)
            place = &entry->next;
        if (entry) {
            *place = entry->next;
            ucs_pool_put(entry);
        }
    }
    ucs_hash_close(&match->indexes[index].by_tag);
    match->indexes[index].is_built = false;
}

/* Enters the indexed messages from `link` on. */
static void index_extend(ucp_match_t *match, unsigned index, ucs_list_t *link)
{
    const ucp_tag_t mask = match->indexes[index].mask;

    for (; link != &match->indexed_messages; link = link->next) {
        ucp_stored_t *message = ucs_container_of(link, ucp_stored_t, link);
        entry_t *entry = ucs_pool_get(&match->entries);
        if (entry) {
            entry->message = message;
            entry->next = message->entries;
            entry->index = index;
            message->entries = entry;
        }
        if (!entry || ucs_hash_add(&match->indexes[index].by_tag, &entry->node,
                                   message->word & mask) != UCS_OK) {
            index_drop(match, index);
            return;
        }
    }
}

size_t ucp_match_index_bytes(const ucp_match_t *match)
{
    size_t entries = 0;

    for (unsigned index = 0; index < UCP_MATCH_INDEXES; index++)
        entries += match->indexes[index].by_tag.count;
    return entries * (sizeof(ucs_pool_header_t) + sizeof(entry_t) + 2 * sizeof(ucs_list_t));
}

/* The index of this mask, built if need be. It is left unbuilt if out of memory. */
static unsigned index_for(ucp_match_t *match, ucp_tag_t mask)
{
    for (unsigned index = 0; index < UCP_MATCH_INDEXES; index++)
        if (match->indexes[index].is_built && match->indexes[index].mask == mask)
            return index;

    unsigned index = match->next_index++ % UCP_MATCH_INDEXES;
    index_drop(match, index);
    match->indexes[index].is_built = true;
    match->indexes[index].mask = mask;
    index_extend(match, index, match->indexed_messages.next);
    return index;
}

static ucp_stored_t *scan_messages(const ucs_list_t *list, ucp_tag_t tag, ucp_tag_t mask,
                                   size_t *passed)
{
    ucs_list_for_each (link, list) {
        ucp_stored_t *message = ucs_container_of(link, ucp_stored_t, link);
        if (ucp_tag_matches(message->word, tag, mask))
            return message;
        ++*passed;
    }
    return NULL;
}

static ucp_stored_t *find_indexed_message(ucp_match_t *match, ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_stored_t *oldest = ucs_list_first(&match->indexed_messages, ucp_stored_t, link);
    size_t passed = 0;

    /* So a probe that is repeated, and receives in order after it, build no index. */
    if (tag == match->missed_tag && mask == match->missed_mask)
        return NULL;
    if (ucp_tag_matches(oldest->word, tag, mask))
        return oldest;
    unsigned index = index_for(match, mask);
    if (!match->indexes[index].is_built)
        return scan_messages(&match->indexed_messages, tag, mask, &passed);
    ucs_hash_node_t *node = ucs_hash_find(&match->indexes[index].by_tag, tag & mask);
    return node ? ucs_container_of(node, entry_t, node)->message : NULL;
}

/* Moves the fresh messages before `end`, of which there are some, to the indexed ones. */
static __attribute__((noinline)) void pass_over(ucp_match_t *match, const ucs_list_t *end)
{
    ucs_list_t *first = match->fresh_messages.next;

    if (ucs_list_is_empty(&match->indexed_messages))
        for (unsigned index = match->next_index = 0; index < UCP_MATCH_INDEXES; index++)
            match->indexes[index].is_built = false;
    ucs_list_move_range(&match->indexed_messages, first, end->prev);
    for (unsigned index = 0; index < UCP_MATCH_INDEXES; index++)
        if (match->indexes[index].is_built)
            index_extend(match, index, first);
}

ucp_stored_t *ucp_match_search_messages(ucp_match_t *match, ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_stored_t *found = NULL;
    size_t passed = 0;

    if (!ucs_list_is_empty(&match->indexed_messages) &&
        (found = find_indexed_message(match, tag, mask)))
        return found;
    found = scan_messages(&match->fresh_messages, tag, mask, &passed);
    if (passed > SHORT_SEARCH) {
        match->missed_tag = tag;
        match->missed_mask = mask;
        pass_over(match, found ? &found->link : &match->fresh_messages);
    }
    return found;
}

void ucp_match_unindex(ucp_match_t *match, ucp_stored_t *message)
{
    for (entry_t *entry; (entry = message->entries); ucs_pool_put(entry)) {
        ucs_hash_remove(&match->indexes[entry->index].by_tag, &entry->node);
        message->entries = entry->next;
    }
}

ucp_stored_t *ucp_match_find_offer(const ucp_match_t *match, uint64_t ep, uint64_t request)
{
    const ucs_list_t *const lists[] = { &match->indexed_messages, &match->fresh_messages };

    for (int i = 0; i < 2; i++)
        ucs_list_for_each (link, lists[i]) {
            ucp_stored_t *message = ucs_container_of(link, ucp_stored_t, link);
            if (message->form == UCP_FORM_OFFER && message->ep == ep &&
                ((const ucp_offer_t *)message->data)->request == request)
                return message;
        }
    return NULL;
}

void ucp_match_close(ucp_match_t *match)
{
    ucs_list_t *const receives[] = { &match->old_receives, &match->fresh_receives };
    ucs_list_t *const messages[] = { &match->indexed_messages, &match->fresh_messages };

    for (int i = 0; i < 2; i++) {
        ucs_list_for_each_safe (link, receives[i])
            ucp_request_abandon(ucs_container_of(link, ucp_request_t, link));
        ucs_list_for_each_safe (link, messages[i])
            ucp_stored_free(ucs_container_of(link, ucp_stored_t, link));
    }
    ucs_list_for_each_safe (link, &match->tables)
        table_free(match, ucs_container_of(link, table_t, link));
    for (unsigned index = 0; index < UCP_MATCH_INDEXES; index++)
        ucs_hash_close(&match->indexes[index].by_tag);
    ucs_pool_close(&match->entries);
}
