/* Protocol selection. For a key, every variant that can serve it states a cost line, and the
 * cheapest for each range of sizes goes into a table. Tables are built on first use, and belong
 * to a config that all like endpoints, or all like remote keys, share. */
#ifndef UCP_SELECT_H
#define UCP_SELECT_H

#include "ucp/datatype.h"
#include "ucs/hash.h"

/* The first three equal their ucp_kind_t, and are looked up in an endpoint's config; the others
 * in a remote key's. */
typedef enum {
    UCP_OP_TAG_SEND,
    UCP_OP_AM_SEND,
    UCP_OP_STREAM_SEND,
    UCP_OP_RNDV_RECV,
    UCP_OP_PUT,
    UCP_OP_GET
} ucp_op_t;

enum {
    UCP_SELECT_SYNC = 1,      /* completes only once matched */
    UCP_SELECT_EAGER = 2,     /* the user forbids a rendezvous */
    UCP_SELECT_RNDV = 4,      /* the user demands one */
    UCP_SELECT_SHAREABLE = 8, /* the buffer is host memory that Weft allocated */
    /* The buffer and the peer's are on one GPU, where processes take turns to copy. While only the
     * one that leads does, no turn is ever needed. */
    UCP_SELECT_LEADS = 16,
    UCP_SELECT_FOLLOWS = 32,
    UCP_SELECT_PINNED = 64,    /* the buffer is registered with the RDMA device */
    UCP_SELECT_ROOMLESS = 128, /* other messages hold the rooms on its GPU */
    UCP_SELECT_STREAK = 256,   /* long messages have lately gone only this way */
};

/* An opening is what it costs a peer to map a buffer for one message, in four bits: nothing, 70 us
 * times a power of two, or this. */
#define UCP_OPENING_NEVER 15

unsigned ucp_opening_of(double nanoseconds);

UCS_INLINE double ucp_opening_time(unsigned opening)
{
    return opening ? 35000.0 * (1 << opening) : 0;
}

typedef struct {
    uint16_t op : 3, flags : 9, opening : 4;
    uint8_t dt_class : 3, mem_type : 5;
    uint8_t pieces; /* stops at 255; 0 if they are hidden, or too short to copy one by one */
    uint32_t device;
} ucp_select_key_t;

typedef enum {
    UCP_VARIANT_EAGER,          /* in messages, unasked */
    UCP_VARIANT_RNDV_INLINE,    /* in the offer, which the receiver confirms */
    UCP_VARIANT_RNDV_MESSAGE,   /* in messages, once asked */
    UCP_VARIANT_RNDV_READ,      /* the receiver copies */
    UCP_VARIANT_RNDV_WRITE,     /* the sender copies */
    UCP_VARIANT_RNDV_ROOM,      /* the sender copies to a room on the GPU, and the receiver on */
    UCP_VARIANT_RNDV_HOST_ROOM, /* the same with a room on the host */
    UCP_VARIANT_RNDV_SHUTTLE,   /* and that a piece at a time */
    UCP_VARIANT_RNDV_SPLIT,     /* each copies half */
    UCP_VARIANT_RMA_MESSAGE,    /* the target's progress does it */
    UCP_VARIANT_RMA_DIRECT
} ucp_variant_t;

typedef struct ucp_choice {
    size_t max_length;
    uint8_t variant;
    uint8_t lane; /* the transport that moves the data */
    uct_cost_t cost;
} ucp_choice_t;

#define UCP_MAX_CHOICES 16

/* Choices by rising length; the last ends at SIZE_MAX. */
typedef struct ucp_table {
    ucs_hash_node_t node;
    ucs_list_t link;
    ucp_select_key_t key;
    unsigned count;
    ucp_choice_t choices[];
} ucp_table_t;

typedef struct ucp_tables {
    ucs_hash_t by_key;
    ucs_list_t all;
    const ucp_table_t *last; /* that was looked up, or NULL */
} ucp_tables_t;

typedef struct ucp_ep_key {
    uint8_t message_lane;
    uint8_t distance; /* uct_reach_t */
    uct_map_t lanes;  /* all the transports that reach the peer */
} ucp_ep_key_t;

typedef struct {
    uint32_t device;
    uct_map_t map;
    uint8_t mem_type : 4, opening : 4;
    uint8_t ep_config;
} ucp_rkey_key_t;

typedef struct ucp_config_entry {
    unsigned index;
    ucp_context_h context;
    ucp_ep_key_t ep;
    ucp_rkey_key_t remote; /* zero in an endpoint's config */
    size_t fragment;       /* the most data that goes into one message */
    size_t in_place;       /* the same, if the transport takes it where it lies; or 0 */
    size_t bulk_fragment;  /* the same, if much more follows */
    bool is_remote;
    bool overwrites, bypasses; /* as in the domain of its messages */
    ucp_tables_t tables;
} ucp_config_entry_t;

/* A worker has one such set for endpoints and one for remote keys. Zeroed, it is empty. */
typedef struct ucp_config_set {
    ucp_config_entry_t **entries;
    unsigned count;
} ucp_config_set_t;

/* Equal keys give the same entry. NULL if out of memory. */
ucp_config_entry_t *ucp_ep_config(ucp_config_set_t *set, ucp_context_h context, ucp_ep_key_t key);
ucp_config_entry_t *ucp_rkey_config(ucp_config_set_t *set, const ucp_config_entry_t *ep_config,
                                    uct_map_t map, ucs_memory_t memory, unsigned opening);
void ucp_config_set_close(ucp_config_set_t *set);

UCS_INLINE ucp_select_key_t ucp_select_key(ucp_op_t op, unsigned flags, const ucp_iter_t *data)
{
    const size_t pieces =
        op <= UCP_OP_RNDV_RECV && ucp_iter_is_shredded(data) ? 0 : ucp_iter_pieces(data);

    if (data->mems && data->mems->lent)
        flags |= UCP_SELECT_SHAREABLE;
    if (data->mems && data->mems->map & UCS_BIT(UCT_VERBS))
        flags |= UCP_SELECT_PINNED;
    return (ucp_select_key_t){ .op = (uint16_t)op,
                               .flags = (uint16_t)flags,
                               .opening = data->opening,
                               .dt_class = data->dt_class,
                               .mem_type = data->memory.type,
                               .pieces = (uint8_t)ucs_min(pieces, UINT8_MAX),
                               .device = data->memory.device };
}

/* The kernel needs no registration, so through it a peer can reach each piece of an iov. */
#define UCP_IOV_LANES UCS_BIT(UCT_CMA)

/* Those of `lanes` through which a peer may reach data of this layout. */
UCS_INLINE uct_map_t ucp_lanes_for_layout(uct_map_t lanes, unsigned dt_class, size_t pieces)
{
    return dt_class == UCP_CLASS_CONTIG              ? lanes
           : pieces && pieces <= UCP_MAX_LENT_PIECES ? lanes & UCP_IOV_LANES
                                                     : 0;
}

/* Both give NULL if out of memory. */
const ucp_table_t *ucp_select_table(ucp_config_entry_t *config, ucp_select_key_t key);

UCS_INLINE const ucp_choice_t *ucp_select(ucp_config_entry_t *config, ucp_select_key_t key,
                                          size_t length)
{
    const ucp_table_t *table = config->tables.last;

    if (ucs_unlikely(!table || memcmp(&table->key, &key, sizeof key) != 0) &&
        !(table = config->tables.last = ucp_select_table(config, key)))
        return NULL;

    const ucp_choice_t *choice = table->choices;
    while (length > choice->max_length)
        choice++;
    return choice;
}

/* variants.c: all that can serve the key; `max_length` is each one's own limit. At least one has
 * none. Returns their number. */
unsigned ucp_variants_list(const ucp_config_entry_t *config, ucp_select_key_t key,
                           ucp_choice_t list[UCP_MAX_CHOICES]);

UCS_INLINE bool ucp_variant_is_direct(unsigned variant)
{
    return (variant >= UCP_VARIANT_RNDV_READ && variant <= UCP_VARIANT_RNDV_SPLIT) ||
           variant == UCP_VARIANT_RMA_DIRECT;
}

/* select_print.c */
void ucp_select_key_print(ucp_select_key_t key, ucs_strbuf_t *text);
const char *ucp_variant_name(ucp_variant_t variant);
void ucp_choice_print(const ucp_choice_t *choice, ucs_strbuf_t *text);
void ucp_config_key_print(const ucp_config_entry_t *config, ucs_strbuf_t *text);
/* Lines that begin with '#'. */
void ucp_table_print(const ucp_table_t *table, ucs_strbuf_t *text);

#endif
