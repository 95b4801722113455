/* Remote keys: a peer's region, and the lanes through which it can be reached. */
#ifndef UCP_RKEY_H
#define UCP_RKEY_H

#include "ucp/ep.h"

struct ucp_rkey {
    /* The region's first byte as host memory of this process, or NULL. */
    char *host_view;
    uct_region_t region; /* its address is the owner's */
    /* If not NULL, the region's bytes lie in these, and only the first is where its address says.
     */
    const ucp_dt_iov_t *pieces;
    uint64_t id, owner;
    uint32_t process; /* see UCP_PROCESS_BITS */
    unsigned access;
    unsigned holders;
    uct_map_t map;     /* the lanes that can be used now */
    uct_map_t key_map; /* those that came with a key */

    /* At most one lane maps the region. */
    uint8_t mapped_lane;
    uint8_t opening; /* see ucp_opening_of() */
    ucs_status_t mapped_status;
    uct_md_t *mapped_md; /* NULL if none was tried */
    uct_mapping_t mapping;

    /* `config` holds for this endpoint config and this `map`. */
    const ucp_config_entry_t *ep_config;
    ucp_config_entry_t *config;
    uct_key_t keys[];
};

typedef struct ucp_packed_rkey {
    size_t size;
    uint8_t
        bytes[48 + UCT_TRANSPORTS * sizeof(uct_key_t) + UCP_MAX_LENT_PIECES * sizeof(ucp_dt_iov_t)];
} ucp_packed_rkey_t;

/* The key that goes with a rendezvous, for those of `lanes` that have it. Without `mem` it only
 * tells of the data's memory. That of an iov starts at its first byte, and has its length. */
void ucp_rkey_pack_lent(const ucp_mem_t *mem, const ucp_iter_t *data, uct_map_t lanes,
                        ucp_packed_rkey_t *packed);

/* Opens such a key, for ucp_rkey_destroy(). The endpoint keeps the last few that name shareable
 * memory, mapped; until a mapping is ready, the key offers the other lanes. */
ucs_status_t ucp_rkey_borrow(ucp_ep_h ep, const void *packed, size_t size, ucp_rkey_h *rkey);
void ucp_rkey_forget_kept(ucp_ep_h ep);

UCS_INLINE ucp_rkey_h ucp_rkey_hold(ucp_rkey_h rkey)
{
    __atomic_add_fetch(&rkey->holders, 1, __ATOMIC_RELAXED);
    return rkey;
}

/* The key's config as seen from `ep`; NULL if out of memory. */
ucp_config_entry_t *ucp_rkey_config_for(ucp_rkey_h rkey, ucp_ep_h ep);

/* Selects for the request's data and key, and sets `exchange.variant` and `exchange.lane`. */
ucs_status_t ucp_rkey_choose(ucp_request_t *request, ucp_op_t op, size_t length);

/* Maps the region through `lane`, unless it is mapped already. The lane leaves `map` if that
 * fails, and for host memory, which has other lanes as good, also while it is under way. */
ucs_status_t ucp_rkey_attach(ucp_rkey_h rkey, ucp_context_h context, unsigned lane,
                             ucs_memory_t local);

UCS_INLINE void *ucp_rkey_pointer(const struct ucp_rkey *rkey, uint64_t address)
{
    return (char *)rkey->mapping.address + (address - (uintptr_t)rkey->region.address);
}

/* Where the owner has the byte that is at `address` in the region. It cuts `*length` to the bytes
 * that follow it there. */
uint64_t ucp_rkey_locate(const struct ucp_rkey *rkey, uint64_t address, size_t *length);

UCS_INLINE const uct_key_t *ucp_rkey_key(const struct ucp_rkey *rkey, unsigned lane)
{
    return &rkey->keys[__builtin_popcount(rkey->key_map & (UCS_BIT(lane) - 1))];
}

UCS_INLINE bool ucp_rkey_is_of(const struct ucp_rkey *rkey, const struct ucp_ep *ep)
{
    return rkey->process == (ep->peer.worker & UCP_PROCESS_BITS);
}

/* Logs it if the key is of another process than the endpoint's peer, which is known. */
ucs_status_t ucp_rkey_check_owner(const struct ucp_rkey *rkey, const struct ucp_ep *ep);

/* Logs what is wrong with a one-sided access, if anything is. */
ucs_status_t ucp_rkey_check(const struct ucp_rkey *rkey, uint64_t address, size_t length,
                            unsigned access);

#endif
