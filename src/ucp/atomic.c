/* Atomics. Each is one atomic instruction of a processor: the origin's if it has the memory
 * mapped, else the target's. So the two ways can be mixed on one word. A word of GPU memory is
 * always changed by its owner, under a lock.
 *
 * If the region allows it, an RDMA device adds to and swaps 64-bit words instead. Where that is not
 * atomic with the processor, every other 64-bit atomic goes to the owner, which has the same device
 * apply it. */
#include "ucp/rma.h"
#include "ucp/transfer.h"
#include "ucs/log.h"

#define APPLY(type, atomic, word, old)                                                             \
    do {                                                                                           \
        type value = (type)(atomic)->value, seen = (type)(atomic)->compare;                        \
        switch ((atomic)->op) {                                                                    \
        case UCP_ATOMIC_OP_ADD:                                                                    \
            seen = __atomic_fetch_add((type *)(word), value, __ATOMIC_SEQ_CST);                    \
            break;                                                                                 \
        case UCP_ATOMIC_OP_AND:                                                                    \
            seen = __atomic_fetch_and((type *)(word), value, __ATOMIC_SEQ_CST);                    \
            break;                                                                                 \
        case UCP_ATOMIC_OP_OR:                                                                     \
            seen = __atomic_fetch_or((type *)(word), value, __ATOMIC_SEQ_CST);                     \
            break;                                                                                 \
        case UCP_ATOMIC_OP_XOR:                                                                    \
            seen = __atomic_fetch_xor((type *)(word), value, __ATOMIC_SEQ_CST);                    \
            break;                                                                                 \
        case UCP_ATOMIC_OP_SWAP:                                                                   \
            seen = __atomic_exchange_n((type *)(word), value, __ATOMIC_SEQ_CST);                   \
            break;                                                                                 \
        default:                                                                                   \
            __atomic_compare_exchange_n((type *)(word), &seen, value, false, __ATOMIC_SEQ_CST,     \
                                        __ATOMIC_SEQ_CST);                                         \
        }                                                                                          \
        if (old)                                                                                   \
            memcpy(old, &seen, sizeof seen);                                                       \
    } while (0)

/* Stores the word's former value in `old`, unless that is NULL. */
UCS_INLINE void apply(const ucp_atomic_t *atomic, void *word, void *old)
{
    if (atomic->size == sizeof(uint32_t))
        APPLY(uint32_t, atomic, word, old);
    else
        APPLY(uint64_t, atomic, word, old);
}

static ucs_status_t apply_on_gpu(const ucp_atomic_t *atomic, const ucp_iter_t *word, void *old)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    union {
        uint32_t narrow;
        uint64_t wide;
    } value = { .wide = 0 };

    pthread_mutex_lock(&lock);
    ucs_status_t status = ucs_memory_copy(word->memory, &value, word->buffer, atomic->size);
    const uint64_t before = value.wide;
    apply(atomic, &value, old);
    if (status == UCS_OK && value.wide != before)
        status = ucs_memory_copy(word->memory, word->buffer, &value, atomic->size);
    pthread_mutex_unlock(&lock);
    return status;
}

/* The lock keeps the registration. */
static ucs_status_t apply_beside_device(ucp_context_h context, const ucp_atomic_t *atomic,
                                        void *old)
{
    uint64_t *word = (uint64_t *)atomic->place.address;

    pthread_mutex_lock(&context->lock);
    const ucp_mem_t *mem = ucs_idmap_find(&context->regions, atomic->place.region);
    ucs_status_t status = mem ? UCS_OK : UCS_ERR_INVALID_ADDR;
    if (mem && (mem->access & UCP_MEM_PROCESSOR_ATOMICS || !(mem->map & UCS_BIT(UCT_VERBS)))) {
        apply(atomic, word, old);
    } else if (mem) {
        uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED), expected, value;
        do {
            expected = value = seen;
            apply(atomic, &value, old);
            status = uct_verbs.swap_own(context->mds[UCT_VERBS], mem->registrations[UCT_VERBS],
                                        word, value, &seen);
        } while (status == UCS_OK && seen != expected);
    }
    pthread_mutex_unlock(&context->lock);
    return status;
}

/* What a key must allow for this processor to apply the atomic itself. */
static unsigned direct_access(const ucp_atomic_t *atomic)
{
    return UCP_MEM_REMOTE_ACCESS |
           (atomic->size == sizeof(uint64_t) ? UCP_MEM_PROCESSOR_ATOMICS : 0);
}

static bool suits_device(const ucp_request_t *request)
{
    const struct ucp_rkey *rkey = request->exchange.rkey;
    const ucp_atomic_t *atomic = &request->atomic;

    return rkey->access & UCP_MEM_DEVICE_ATOMICS && atomic->size == sizeof(uint64_t) &&
           rkey->map & request->ep->config->ep.lanes & UCS_BIT(UCT_VERBS) &&
           (atomic->op == UCP_ATOMIC_OP_ADD || atomic->op == UCP_ATOMIC_OP_CSWAP);
}

static ucs_status_t post_to_device(ucp_request_t *request)
{
    const ucp_atomic_t *atomic = &request->atomic;
    const uct_transfer_t word = { .buffer = request->data.buffer,
                                  .length = atomic->size,
                                  .address = atomic->place.address,
                                  .key = ucp_rkey_key(request->exchange.rkey, UCT_VERBS),
                                  .memory = request->data.memory };
    ucs_status_t status =
        uct_verbs.atomic(request->ep->link, &word, atomic->value,
                         atomic->op == UCP_ATOMIC_OP_CSWAP ? &atomic->compare : NULL,
                         ucp_request_completion(request));

    request->exchange.is_unconfirmed = true;
    if (status == UCS_INPROGRESS)
        request->worker->traffic[UCT_VERBS].direct_bytes += atomic->size;
    return ucp_request_track(request, status);
}

static bool is_valid(const ucp_atomic_t *atomic)
{
    return atomic->op < UCP_ATOMIC_OP_LAST && (atomic->size == 4 || atomic->size == 8) &&
           !(atomic->place.address & (atomic->size - 1));
}

/* A buffer of the caller's. */
typedef struct {
    void *address;
    ucs_memory_t memory;
} word_t;

UCS_INLINE word_t word_at(const struct ucp_context *context, const void *address)
{
    return (word_t){ (void *)address, address && !ucp_is_surely_host(context, address)
                                          ? ucs_memory_accept(address)
                                          : (ucs_memory_t){ 0 } };
}

UCS_INLINE uint64_t read_host_operand(const void *address, size_t size)
{
    uint32_t narrow;
    uint64_t wide;

    if (size == sizeof narrow)
        return *(uint32_t *)memcpy(&narrow, address, sizeof narrow);
    return *(uint64_t *)memcpy(&wide, address, sizeof wide);
}

static UCS_COLD ucs_status_t fetch_operand(const struct ucp_context *context, word_t word,
                                           size_t size, uint64_t *copy)
{
    ucs_status_t status = ucp_context_check_type(context, word.memory.type);
    return status == UCS_OK ? ucp_context_copy(context, word.memory, copy, word.address, size)
                            : status;
}

UCS_INLINE ucs_status_t read_operand(const struct ucp_context *context, word_t word, size_t size,
                                     uint64_t *operand)
{
    if (ucs_likely(word.memory.type == UCS_MEMORY_TYPE_HOST)) {
        *operand = read_host_operand(word.address, size);
        return UCS_OK;
    }
    uint64_t copy = 0;
    ucs_status_t status = fetch_operand(context, word, size, &copy);
    *operand = read_host_operand(&copy, size);
    return status;
}

static ucs_status_t step_atomic(ucp_request_t *request)
{
    ucp_exchange_t *exchange = &request->exchange;
    ucp_atomic_t *atomic = &request->atomic;
    ucp_ep_h ep = request->ep;
    const bool is_direct =
        exchange->rkey->host_view && !(direct_access(atomic) & ~exchange->rkey->access);
    const bool is_message = !is_direct && !suits_device(request);
    const uint64_t ahead = ucs_max(ep->rma_confirmed, is_message ? ep->annex->rma_in_line : 0);
    ucs_status_t status = ucp_rma_may_run(request, ahead);

    if (status != UCS_OK)
        return status;
    if (is_direct) {
        uint64_t old;
        apply(atomic, ucp_rkey_pointer(exchange->rkey, atomic->place.address), &old);
        return ucp_iter_unpack(&request->data, 0, &old, request->data.length);
    }
    if (!is_message)
        return post_to_device(request);

    if (request->data.length)
        status = ucp_request_publish(request, UCP_ROLE_TAKES);
    atomic->request = exchange->id;
    ucp_rma_needs_target(request, request->data.length);
    if (status == UCS_OK)
        status = ucp_request_send(request, UCP_WIRE_ATOMIC, atomic, sizeof *atomic);
    if (status != UCS_OK)
        return status;
    exchange->owed = request->data.length;
    if (request->place == UCP_PLACE_NONE && ahead == ep->rma_issued)
        ep->annex->rma_in_line = ahead + 1;
    return UCS_OK;
}

static __attribute__((noinline)) ucs_status_ptr_t start_request(ucp_ep_h ep,
                                                                const ucp_atomic_t *atomic,
                                                                ucp_rkey_h rkey, word_t old,
                                                                const ucp_request_param_t *param)
{
    if (!ucp_may_wait(param))
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);

    ucp_request_t *request = ucp_request_new(ep->worker, param, UCP_REPORTS_STATUS);
    if (!request)
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    request->atomic = *atomic;
    ucp_iter_open_contig(&request->data, old.address, old.address ? atomic->size : 0, old.memory);
    return ucp_request_answer(request,
                              ucp_rma_start(request, ep, rkey, atomic->place.address, atomic->size,
                                            UCP_MEM_REMOTE_ACCESS, step_atomic),
                              param);
}

UCS_INLINE ucs_status_ptr_t start(ucp_ep_h ep, const ucp_atomic_t *atomic, ucp_rkey_h rkey,
                                  word_t old, const ucp_request_param_t *param)
{
    void *word = ucp_rma_view(ep, rkey, atomic->place.address, atomic->size, direct_access(atomic));

    if (!word || old.memory.type != UCS_MEMORY_TYPE_HOST) {
        const ucp_atomic_t copy = *atomic; /* so that the other path keeps it in registers */
        return start_request(ep, &copy, rkey, old, param);
    }
    apply(atomic, word, old.address);
    ep->worker->traffic[rkey->mapped_lane].direct_bytes += atomic->size;
    return ucp_request_answer_done(ep->worker, param);
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    if (ucs_unlikely(!ep || !buffer || !rkey || !param))
        return UCS_STATUS_PTR(ucp_null_argument(__func__));

    ucp_datatype_t datatype =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : 0;
    void *old = param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER ? param->reply_buffer : NULL;
    ucp_atomic_t atomic = { .place = { rkey->id, remote_addr },
                            .op = opcode,
                            .size = datatype >> UCP_DATATYPE_SHIFT };

    if (ucs_unlikely(count != 1 || datatype != ucp_dt_make_contig(atomic.size) ||
                     !is_valid(&atomic) || (opcode == UCP_ATOMIC_OP_CSWAP && !old)))
        return UCS_STATUS_PTR(ucs_fail(
            UCS_ERR_INVALID_PARAM,
            "%s: operation %u on %zu elements of datatype %#lx at %#lx; it takes one aligned, "
            "contiguous element of 4 or 8 bytes, and for CSWAP a reply buffer",
            __func__, opcode, count, datatype, remote_addr));

    const struct ucp_context *context = ep->worker->context;
    word_t reply = word_at(context, old);
    ucs_status_t status =
        read_operand(context, word_at(context, buffer), atomic.size, &atomic.compare);
    atomic.value = atomic.compare;
    if (status == UCS_OK && opcode == UCP_ATOMIC_OP_CSWAP)
        status = read_operand(context, reply, atomic.size, &atomic.value);
    else if (status == UCS_OK && reply.memory.type != UCS_MEMORY_TYPE_HOST)
        status = ucp_context_check_type(context, reply.memory.type);
    if (status != UCS_OK)
        return UCS_STATUS_PTR(status);

    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t answer = start(ep, &atomic, rkey, reply, param);
    ucp_worker_unlock(ep->worker);
    return answer;
}

static void on_atomic(void *owner, const void *message, size_t length)
{
    ucp_ep_h ep = owner;
    ucp_context_h context = ep->worker->context;
    ucp_atomic_t atomic;
    ucp_iter_t word;

    if (!ucp_header_read(ep, &atomic, sizeof atomic, message, length))
        return;
    if (!is_valid(&atomic)) {
        ucp_ep_refuse(ep, "atomic");
        return;
    }
    ucs_status_t status =
        ucp_region_open(ep, atomic.place, atomic.size, UCP_MEM_REMOTE_ACCESS, &word);

    struct {
        ucp_data_t header;
        uint64_t old;
    } reply = { { atomic.request } };
    void *old = &reply.old;
    if (status == UCS_OK && !ucp_iter_is_plain(&word))
        status = apply_on_gpu(&atomic, &word, old);
    else if (status == UCS_OK && context->mds[UCT_VERBS] && atomic.size == sizeof(uint64_t))
        status = apply_beside_device(context, &atomic, old);
    else if (status == UCS_OK)
        apply(&atomic, word.buffer, old);
    if (!atomic.request)
        ucp_ep_note_rma(ep, status);
    else if (status != UCS_OK)
        ucp_ep_reply_done(ep, atomic.request, atomic.size, status);
    else
        ucp_ep_reply(ep, UCP_WIRE_DATA, &reply, sizeof reply.header + atomic.size);
}

void ucp_atomic_handlers(uct_upcalls_t *upcalls)
{
    upcalls->handlers[UCP_WIRE_ATOMIC] = on_atomic;
}
