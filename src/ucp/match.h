/* Tag matching: posted receives on one side, messages that came early on the other.
 *
 * Both sides start as a plain list, since most traffic matches at its head. Whatever a longer
 * search passes over moves into hash tables, one for each mask in use, and is not passed over
 * again. All that is in a table is older than all that is still listed as fresh. */
#ifndef UCP_MATCH_H
#define UCP_MATCH_H

#include "ucs/hash.h"
#include "ucs/pool.h"

#include <ucp/api/ucp.h>

/* MPI uses four masks. A fifth costs one pass over the early messages. */
#define UCP_MATCH_INDEXES 4

struct ucp_request;

/* A posted receive's part of its request. */
typedef struct ucp_posted {
    ucp_tag_t tag, mask;
    struct ucp_mask_table *table; /* NULL while it is fresh */
    uint64_t sequence;
    ucs_hash_node_t node;
} ucp_posted_t;

typedef enum { UCP_KEPT, UCP_IN_HANDLER, UCP_TAKEN } ucp_custody_t;

/* A message that is kept until something receives it. There may be millions. */
typedef struct ucp_recv_desc {
    ucs_list_t link;
    uint64_t word;
    size_t length;      /* of the whole message */
    uint64_t size : 56; /* of what `data` holds so far */
    uint64_t form : 2, custody : 2, is_pooled : 1, carries_data : 1;
    char *data;  /* unless it is a tagged message, the 8 bytes before it point back here */
    uint64_t ep; /* its id */
    struct ucp_index_entry *entries; /* of a tagged message: one for each index that holds it */
} ucp_stored_t;

typedef struct ucp_match {
    ucs_list_t fresh_receives;
    size_t tabled_receives, message_count;
    ucs_list_t fresh_messages, indexed_messages;

    ucs_list_t old_receives, tables;
    unsigned table_count;
    uint64_t sequence;
    struct {
        bool is_built;
        ucp_tag_t mask;
        ucs_hash_t by_tag;
    } indexes[UCP_MATCH_INDEXES];
    unsigned next_index;
    ucp_tag_t missed_tag, missed_mask; /* of a search that no indexed message suits */
    ucs_pool_t entries;
} ucp_match_t;

void ucp_match_open(ucp_match_t *match);
/* Abandons the receives and frees the messages. */
void ucp_match_close(ucp_match_t *match);

UCS_INLINE bool ucp_tag_matches(ucp_tag_t tag, ucp_tag_t wanted, ucp_tag_t mask)
{
    return !((tag ^ wanted) & mask);
}

/* Whether it leaves out a whole field of the tag, which is at least eight adjacent bits. Even exact
 * receives may ignore a few flags. */
UCS_INLINE bool ucp_mask_has_wildcard(ucp_tag_t mask)
{
    for (unsigned width = 1; width < 8; width *= 2)
        mask |= mask << width | UCS_MASK(width);
    return ~mask;
}

UCS_INLINE bool ucp_match_has_receives(const ucp_match_t *match)
{
    return match->tabled_receives || !ucs_list_is_empty(&match->fresh_receives);
}

/* Removes and returns the oldest receive that takes `tag`, or NULL. */
struct ucp_request *ucp_match_take_receive(ucp_match_t *match, ucp_tag_t tag);
void ucp_match_withdraw(ucp_match_t *match, struct ucp_request *request);

UCS_INLINE bool ucp_match_has_messages(const ucp_match_t *match)
{
    return match->message_count;
}

UCS_INLINE void ucp_match_add_message(ucp_match_t *match, ucp_stored_t *message)
{
    match->message_count++;
    ucs_list_append(&match->fresh_messages, &message->link);
}

ucp_stored_t *ucp_match_search_messages(ucp_match_t *match, ucp_tag_t tag, ucp_tag_t mask);

/* The oldest message that such a receive would take, or NULL. */
UCS_INLINE ucp_stored_t *ucp_match_find_message(ucp_match_t *match, ucp_tag_t tag, ucp_tag_t mask)
{
    ucp_stored_t *first = ucs_list_first(&match->fresh_messages, ucp_stored_t, link);

    if (!ucp_match_has_messages(match))
        return NULL;
    return ucs_list_is_empty(&match->indexed_messages) && ucp_tag_matches(first->word, tag, mask)
               ? first
               : ucp_match_search_messages(match, tag, mask);
}

void ucp_match_unindex(ucp_match_t *match, ucp_stored_t *message);

UCS_INLINE void ucp_match_remove_message(ucp_match_t *match, ucp_stored_t *message)
{
    match->message_count--;
    ucs_list_remove(&message->link);
    if (message->entries)
        ucp_match_unindex(match, message);
}

/* The offer of this request of this endpoint's peer, or NULL. */
ucp_stored_t *ucp_match_find_offer(const ucp_match_t *match, uint64_t ep, uint64_t request);

/* The memory that the indexes of messages take. */
size_t ucp_match_index_bytes(const ucp_match_t *match);

#endif
