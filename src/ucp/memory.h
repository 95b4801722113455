/* A region of this process's memory, and its registrations on memory domains. The user's come
 * from ucp_mem_map; the datatype iterator makes short-lived ones, which have no id. */
#ifndef UCP_MEMORY_H
#define UCP_MEMORY_H

#include "ucp/context.h"
#include "ucp/wire.h"
#include "ucs/gpu/host.h"

#define UCP_MEM_REMOTE_ACCESS (UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE)

UCS_INLINE unsigned ucp_access_for(bool writes)
{
    return writes ? UCP_MEM_MAP_PROT_REMOTE_WRITE : UCP_MEM_MAP_PROT_REMOTE_READ;
}

/* Who may apply 64-bit atomics: processors, the owner's RDMA device, or both. */
#define UCP_MEM_PROCESSOR_ATOMICS (1u << 14)
#define UCP_MEM_DEVICE_ATOMICS (1u << 15)

typedef struct ucp_mem {
    ucp_context_h context;
    uct_region_t region;
    uint64_t id;
    unsigned access;   /* UCP_MEM_MAP_PROT_REMOTE_ bits, and those for atomics */
    uct_map_t map;     /* the domains on which it is registered */
    uct_map_t refused; /* those that would not take it */
    bool allocated, locked;
    /* Under the context's lock. Peers keep their mappings of a lent region, so unmapping it
     * discards its pages. Those of a packed one must last as long as the keys. */
    bool lent, packed;
    ucs_list_t link;
    ucs_segment_t segment;
    void *registrations[UCT_TRANSPORTS];
    uct_key_t keys[UCT_TRANSPORTS];
} ucp_mem_t;

/* The domains of `map` that take memory of this kind. */
uct_map_t ucp_mem_domains(const struct ucp_context *context, uct_map_t map, unsigned type,
                          bool has_segment);

void ucp_mem_init(ucp_mem_t *mem, ucp_context_h context, const uct_region_t *region);

/* Adds registrations on those domains of `map` that can take the region; `mem->map` says which
 * did. After an error the earlier ones remain. */
ucs_status_t ucp_mem_register(ucp_mem_t *mem, uct_map_t map);
void ucp_mem_deregister(ucp_mem_t *mem);

UCS_INLINE bool ucp_region_holds(const uct_region_t *region, uint64_t address, size_t length)
{
    uint64_t offset = address - (uintptr_t)region->address;
    return offset <= region->length && length <= region->length - offset;
}

#define UCP_PAGE_BITS 12 /* no host's pages are smaller */
#define UCP_COUNT_BITS 20

/* True only for host memory. It makes no call, and so says false for much that is. */
UCS_INLINE bool ucp_is_clearly_host(const struct ucp_context *context, const void *address)
{
    return !context->has_gpu || ucs_is_heap(address);
}

/* The same, but it also knows what the context has allocated. That search costs its caller three
 * saved registers. */
UCS_INLINE bool ucp_is_surely_host(const struct ucp_context *context, const void *address)
{
    if (ucs_likely(ucp_is_clearly_host(context, address)))
        return true;
    for (size_t i = 0; i < ucs_static_array_size(context->allocated); i++) {
        uint64_t range = __atomic_load_n(&context->allocated[i], __ATOMIC_RELAXED);
        if (((uintptr_t)address >> UCP_PAGE_BITS) - (range >> UCP_COUNT_BITS) <
            (range & UCS_MASK(UCP_COUNT_BITS)))
            return true;
    }
    return false;
}

/* The shareable region that holds this buffer, or NULL. Weft allocated it, so the address cannot
 * have changed its meaning. The region is marked as lent, unless its key was packed: then it is
 * given only if it spares an RDMA registration. */
ucp_mem_t *ucp_mem_lend(ucp_context_h context, const void *buffer, size_t length);

/* A worker's copy of the region that peers reached last, which spares it the context's lock. */
typedef struct ucp_admitted {
    uint64_t id;       /* 0 if there is none */
    uint64_t unmapped; /* it holds for as long as the context's count is this */
    unsigned access;
    uct_region_t region;
} ucp_admitted_t;

/* Checks a peer's access to a region, which `last` then describes. */
ucs_status_t ucp_mem_admit(ucp_context_h context, ucp_admitted_t *last, ucp_place_t place,
                           size_t length, unsigned access);

void ucp_mem_unmap_all(ucp_context_h context);

#endif
