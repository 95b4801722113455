#include "ucp/rkey.h"

#include "ucp/gpu.h"
#include "ucs/clock.h"
#include "ucs/gpu/gpu.h"
#include "ucs/log.h"
#include "ucs/system.h"

#include <stdlib.h>

#define KEPT_RKEYS 8
#define MAGIC (0x6b77u | UCP_WIRE_VERSION << 16) /* "wk" */

/* For each lane of `map` a length byte follows, and then that lane's key. Last come the pieces
 * of an iov. */
typedef struct {
    uint32_t magic, device;
    uint64_t address, length, id;
    uint16_t size, access;
    uct_map_t map;
    uint8_t type, opening;
    uint32_t process, pieces;
} header_t;

_Static_assert(sizeof(header_t) <= 48, "ucp_packed_rkey_t has room for it");

static void pack(const ucp_mem_t *mem, const ucp_iter_t *data, uct_map_t map,
                 ucp_packed_rkey_t *packed)
{
    header_t header = { MAGIC, data->memory.device, .size = sizeof header,
                        .type = data->memory.type, .opening = data->opening };

    if (mem) {
        header.address = (uintptr_t)mem->region.address;
        header.length = mem->region.length;
        header.id = mem->id;
        header.process = ucs_process_id() & UCP_PROCESS_BITS;
        header.access = mem->access;
        header.map = map & mem->map;
        ucs_for_each_bit (lane, header.map) {
            memcpy(packed->bytes + header.size, &mem->keys[lane], 1 + mem->keys[lane].length);
            header.size += 1 + mem->keys[lane].length;
        }
        if (data->dt_class == UCP_CLASS_IOV) {
            header.pieces = data->iov.count;
            memcpy(packed->bytes + header.size, data->iov.pieces,
                   header.pieces * sizeof(ucp_dt_iov_t));
            header.size += header.pieces * sizeof(ucp_dt_iov_t);
        }
    }
    memcpy(packed->bytes, &header, sizeof header);
    packed->size = header.size;
}

void ucp_rkey_pack_lent(const ucp_mem_t *mem, const ucp_iter_t *data, uct_map_t lanes,
                        ucp_packed_rkey_t *packed)
{
    pack(mem, data, mem ? ucp_mem_domains(mem->context, lanes, data->memory.type, mem->lent) : 0,
         packed);
}

ucs_status_t ucp_memh_pack(ucp_mem_h memh, const ucp_memh_pack_params_t *params, void **buffer_p,
                           size_t *buffer_size_p)
{
    ucp_packed_rkey_t packed;

    if (!memh || !params || !buffer_p || !buffer_size_p)
        return ucp_null_argument(__func__);
    if (ucp_param(params, UCP_MEMH_PACK_PARAM_FIELD_FLAGS, flags, 0) & UCP_MEMH_PACK_FLAG_EXPORT)
        return ucs_fail(UCS_ERR_UNSUPPORTED, "ucp_memh_pack: no transport can export a handle");

    pthread_mutex_lock(&memh->context->lock);
    memh->packed = true;
    pthread_mutex_unlock(&memh->context->lock);
    pack(memh, &(ucp_iter_t){ .memory = memh->region.memory }, memh->map, &packed);
    *buffer_p = malloc(packed.size);
    if (!*buffer_p)
        return UCS_ERR_NO_MEMORY;
    memcpy(*buffer_p, packed.bytes, packed.size);
    *buffer_size_p = packed.size;
    return UCS_OK;
}

void ucp_memh_buffer_release(void *buffer, const ucp_memh_buffer_release_params_t *params)
{
    (void)params;
    free(buffer);
}

static ucs_status_t read_header(const void *packed, size_t limit, unsigned most_pieces,
                                header_t *header)
{
    *header = (header_t){ 0 };
    if (limit >= sizeof *header)
        memcpy(&header->magic, packed, sizeof header->magic);
    if (header->magic == MAGIC)
        memcpy(header, packed, sizeof *header);
    if (header->magic != MAGIC || header->size > limit || header->type >= UCS_MEMORY_TYPE_LAST ||
        header->pieces > most_pieces)
        return ucs_fail(UCS_ERR_INVALID_PARAM, "this is not a remote key of this version of Weft");
    return UCS_OK;
}

/* False unless there are `size` bytes of them, and they make up the region. */
static bool unpack_pieces(ucp_rkey_h rkey, ucp_dt_iov_t *pieces, size_t count, const void *packed,
                          size_t size)
{
    size_t left = rkey->region.length;

    if (size != count * sizeof *pieces || rkey->map & ~UCP_IOV_LANES)
        return false;
    rkey->pieces = memcpy(pieces, packed, size);
    for (size_t i = 0; i < count; i++)
        if (__builtin_sub_overflow(left, pieces[i].length, &left))
            return false;
    return !left;
}

static ucs_status_t unpack(const header_t *header, const uint8_t *packed, ucp_rkey_h *result)
{
    const size_t front = ucs_align_up(
        sizeof(struct ucp_rkey) + __builtin_popcount(header->map) * sizeof(uct_key_t), 8);
    ucp_rkey_h rkey = malloc(front + header->pieces * sizeof(ucp_dt_iov_t));
    size_t at = sizeof *header, count = 0;

    if (!rkey)
        return UCS_ERR_NO_MEMORY;
    *rkey = (struct ucp_rkey){
        .region = { (void *)header->address,
                    header->length,
                    { .type = header->type, .device = header->device } },
        .id = header->id,
        .process = header->process,
        .access = header->access,
        .holders = 1,
        .map = header->map & UCS_MASK(UCT_TRANSPORTS),
        .key_map = header->map,
        .opening = ucs_min(header->opening, UCP_OPENING_NEVER),
    };
    ucs_for_each_bit (lane, header->map) {
        size_t size = at < header->size ? (size_t)1 + packed[at] : SIZE_MAX;
        if (size > sizeof(uct_key_t) || size > header->size - at) {
            free(rkey);
            return ucs_fail(UCS_ERR_INVALID_PARAM, "part %lu of the remote key is damaged", lane);
        }
        memcpy(&rkey->keys[count++], packed + at, size);
        at += size;
    }
    if (header->pieces && !unpack_pieces(rkey, (ucp_dt_iov_t *)((char *)rkey + front),
                                         header->pieces, packed + at, header->size - at)) {
        free(rkey);
        return ucs_fail(UCS_ERR_INVALID_PARAM, "the iov in the remote key is damaged");
    }
    *result = rkey;
    return UCS_OK;
}

uint64_t ucp_rkey_locate(const struct ucp_rkey *rkey, uint64_t address, size_t *length)
{
    const ucp_dt_iov_t *piece = rkey->pieces;
    size_t offset = address - (uintptr_t)rkey->region.address;

    if (!piece)
        return address;
    while (offset >= piece->length)
        offset -= piece++->length;
    *length = ucs_min(*length, piece->length - offset);
    return (uintptr_t)piece->buffer + offset;
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    if (!rkey || __atomic_sub_fetch(&rkey->holders, 1, __ATOMIC_ACQ_REL))
        return;
    if (rkey->mapped_md)
        uct_transports[rkey->mapped_lane]->detach(&rkey->mapping);
    free(rkey);
}

static ucs_status_t try_mapping(ucp_rkey_h rkey, ucs_memory_t local)
{
    unsigned lane = rkey->mapped_lane;

    if (rkey->mapped_status != UCS_INPROGRESS)
        return rkey->mapped_status;
    rkey->mapped_status = uct_transports[lane]->attach(
        rkey->mapped_md, &rkey->region, ucp_rkey_key(rkey, lane), local, &rkey->mapping);
    bool is_host = rkey->region.memory.type == UCS_MEMORY_TYPE_HOST;
    if (rkey->mapped_status == UCS_OK || (rkey->mapped_status == UCS_INPROGRESS && !is_host))
        rkey->map |= UCS_BIT(lane);
    else
        rkey->map &= ~UCS_BIT(lane);
    if (rkey->mapped_status == UCS_OK && is_host)
        rkey->host_view = rkey->mapping.address;
    rkey->ep_config = NULL;
    return rkey->mapped_status;
}

ucs_status_t ucp_rkey_attach(ucp_rkey_h rkey, ucp_context_h context, unsigned lane,
                             ucs_memory_t local)
{
    if (!rkey->mapped_md) {
        rkey->mapped_lane = lane;
        rkey->mapped_md = context->mds[lane];
        rkey->mapped_status = UCS_INPROGRESS;
    }
    return try_mapping(rkey, local);
}

/* Leaves only the nearest of the lanes that map, and returns it; UCT_TRANSPORTS if none. */
static unsigned keep_one_mapping_lane(ucp_rkey_h rkey, const struct ucp_ep *ep)
{
    uct_map_t lanes = ep->config ? ep->config->ep.lanes : 0;
    unsigned kept = UCT_TRANSPORTS;

    ucs_for_each_bit (lane, rkey->map) {
        if (!uct_transports[lane]->attach)
            continue;
        if (kept == UCT_TRANSPORTS && lanes & UCS_BIT(lane))
            kept = lane;
        else
            rkey->map &= ~UCS_BIT(lane);
    }
    return kept;
}

/* A thread without a GPU leaves the mapping to the first operation, whose buffer may name one. */
static bool maps_at_once(const struct ucp_rkey *rkey, unsigned lane)
{
    ucs_memory_t current;

    return lane < UCT_TRANSPORTS && (!uct_transports[lane]->open_cost ||
                                     ucs_gpu_current(rkey->region.memory.type, &current));
}

static ucs_status_t open_key(ucp_ep_h ep, const void *packed, ucp_rkey_h *result)
{
    ucp_worker_h worker = ep->worker;
    ucp_rkey_h rkey = NULL;
    header_t header;

    ucs_status_t status = read_header(packed, SIZE_MAX, 0, &header);
    if (status == UCS_OK)
        status = unpack(&header, packed, &rkey);
    if (!rkey)
        return status;

    ucp_worker_lock(worker);
    rkey->owner = ep->peer.worker;
    if (ep->config && rkey->region.length)
        status = ucp_rkey_check_owner(rkey, ep);
    unsigned lane = keep_one_mapping_lane(rkey, ep);
    if (status == UCS_OK && maps_at_once(rkey, lane))
        ucp_rkey_attach(rkey, worker->context, lane, (ucs_memory_t){ 0 });
    ucp_worker_unlock(worker);
    if (status == UCS_OK)
        *result = rkey;
    else
        ucp_rkey_destroy(rkey);
    return status;
}

/* It waits only for the owner's helper thread, since ucp_rkey_ptr() has no way to say "later". A
 * region that cannot be mapped is still reached through the other lanes. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    if (!ep || !rkey_buffer || !rkey_p)
        return ucp_null_argument(__func__);

    ucs_status_t status = open_key(ep, rkey_buffer, rkey_p);
    if (status != UCS_OK)
        return status;
    while (try_mapping(*rkey_p, (ucs_memory_t){ 0 }) == UCS_INPROGRESS)
        nanosleep(&(struct timespec){ .tv_nsec = 20 * UCS_USEC }, NULL);
    ucp_worker_lock(ep->worker);
    if (ep->config)
        ucp_rkey_config_for(*rkey_p, ep);
    ucp_worker_unlock(ep->worker);
    return UCS_OK;
}

ucs_status_t ucp_rkey_borrow(ucp_ep_h ep, const void *packed, size_t size, ucp_rkey_h *result)
{
    if (!ep->kept_rkeys)
        ep->kept_rkeys = calloc(KEPT_RKEYS, sizeof(ucp_rkey_h));
    ucp_rkey_h *kept = ep->kept_rkeys, rkey = NULL;
    header_t header;
    unsigned at = 0;

    ucs_status_t status =
        kept ? read_header(packed, size, UCP_MAX_LENT_PIECES, &header) : UCS_ERR_NO_MEMORY;
    if (status != UCS_OK)
        return status;
    while (at < KEPT_RKEYS - 1 && kept[at] && kept[at]->id != header.id)
        at++;

    if (kept[at] && kept[at]->id == header.id) {
        rkey = kept[at];
        try_mapping(rkey, (ucs_memory_t){ 0 });
    } else {
        status = unpack(&header, packed, &rkey);
        if (!rkey)
            return status;
        unsigned lane = keep_one_mapping_lane(rkey, ep);
        if (lane == UCT_TRANSPORTS || !ep->worker->context->mds[lane]->segments_only) {
            rkey->mapping.is_kept = true;
            *result = rkey;
            return UCS_OK;
        }
        ucp_rkey_attach(rkey, ep->worker->context, lane, (ucs_memory_t){ 0 });
        ucp_rkey_destroy(kept[at]);
    }
    memmove(kept + 1, kept, at * sizeof *kept);
    kept[0] = rkey;
    *result = ucp_rkey_hold(rkey);
    return UCS_OK;
}

void ucp_rkey_forget_kept(ucp_ep_h ep)
{
    for (unsigned i = 0; ep->kept_rkeys && i < KEPT_RKEYS; i++)
        ucp_rkey_destroy(ep->kept_rkeys[i]);
    free(ep->kept_rkeys);
    ep->kept_rkeys = NULL;
}

ucp_config_entry_t *ucp_rkey_config_for(ucp_rkey_h rkey, ucp_ep_h ep)
{
    if (rkey->ep_config != ep->config || !rkey->config) {
        rkey->ep_config = ep->config;
        rkey->config =
            ucp_rkey_config(&ep->worker->rkey_configs, ep->config, rkey->map & ep->config->ep.lanes,
                            rkey->region.memory, rkey->opening);
    }
    return rkey->config;
}

ucs_status_t ucp_rkey_choose(ucp_request_t *request, ucp_op_t op, size_t length)
{
    ucp_config_entry_t *config = ucp_rkey_config_for(request->exchange.rkey, request->ep);
    unsigned flags = op == UCP_OP_RNDV_RECV ? ucp_gpu_flags(request) : 0;
    const ucp_choice_t *choice =
        config ? ucp_select(config, ucp_select_key(op, flags, &request->data), length) : NULL;

    if (!choice)
        return UCS_ERR_NO_MEMORY;
    request->exchange.variant = choice->variant;
    request->exchange.lane = choice->lane;
    return UCS_OK;
}

ucs_status_t ucp_rkey_check_owner(const struct ucp_rkey *rkey, const struct ucp_ep *ep)
{
    if (ucp_rkey_is_of(rkey, ep))
        return UCS_OK;
    return ucs_fail(UCS_ERR_INVALID_PARAM,
                    "the remote key is not one of pid %u; a peer that was restarted has to send "
                    "its keys again",
                    ep->peer.pid);
}

ucs_status_t ucp_rkey_check(const struct ucp_rkey *rkey, uint64_t address, size_t length,
                            unsigned access)
{
    if (!ucp_region_holds(&rkey->region, address, length))
        return ucs_fail(UCS_ERR_INVALID_ADDR,
                        "%zu bytes at %#lx lie outside the remote key's %zu bytes at %p", length,
                        address, rkey->region.length, rkey->region.address);
    if (access & ~rkey->access)
        return ucs_fail(
            UCS_ERR_REJECTED, "the memory at %#lx was not mapped for remote %s", address,
            access & ~rkey->access & UCP_MEM_MAP_PROT_REMOTE_WRITE ? "writes" : "reads");
    return UCS_OK;
}

ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t raddr, void **addr_p)
{
    if (!rkey || !addr_p)
        return ucp_null_argument(__func__);
    if (!rkey->mapped_md || rkey->mapped_status != UCS_OK)
        return UCS_ERR_UNREACHABLE;
    if (!ucp_region_holds(&rkey->region, raddr, 0))
        return UCS_ERR_INVALID_ADDR;
    *addr_p = ucp_rkey_pointer(rkey, raddr);
    return UCS_OK;
}

ucs_status_t ucp_rkey_compare(ucp_worker_h worker, ucp_rkey_h rkey1, ucp_rkey_h rkey2,
                              const ucp_rkey_compare_params_t *params, int *result)
{
    if (!worker || !rkey1 || !rkey2 || !params || !result)
        return ucp_null_argument(__func__);
    if (params->field_mask)
        return ucs_fail(UCS_ERR_INVALID_PARAM, "ucp_rkey_compare: field_mask must be 0");

    const uint64_t first[] = { rkey1->owner, rkey1->id }, second[] = { rkey2->owner, rkey2->id };
    *result = memcmp(first, second, sizeof first);
    return UCS_OK;
}
