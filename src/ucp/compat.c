/* The calls of ucp_compat.h, each over its current form. The older callbacks take a prefix of the
 * arguments of today's, so they are called through the same pointer. */
#include "ucp/rma.h"
#include "ucs/log.h"

#include <sched.h>

#define TYPED (UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_FLAGS)

/* Fields that the mask does not name stay unset: clearing them takes as long as a short send. */
UCS_INLINE ucp_request_param_t params(uint32_t mask, ucp_datatype_t datatype,
                                      void (*callback)(void), uint32_t flags, void *request)
{
    ucp_request_param_t param;

    param.op_attr_mask = mask;
    param.flags = flags;
    param.request = request;
    param.cb.send = (ucp_send_nbx_callback_t)callback;
    param.datatype = datatype;
    return param;
}

/* Request parameters, for the length of the enclosing call. */
#define PARAMS(mask, type, callback, flags, request)                                               \
    ((ucp_request_param_t[]){ params(mask, type, (void (*)(void))(callback), flags, request) })
#define ONLY(mask) PARAMS(mask, 0, NULL, 0, NULL)
#define NO_PARAMS ONLY(0)
#define CALLING(callback) PARAMS(UCP_OP_ATTR_FIELD_CALLBACK, 0, callback, 0, NULL)
#define WITH(more, type, callback, flags) PARAMS(TYPED | (more), type, callback, flags, NULL)
#define INTO(more, space, type)                                                                    \
    PARAMS(UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_DATATYPE | (more), type, NULL, 0, space)

/* Lets the operation run on, unwatched. */
static ucs_status_t forget(ucs_status_ptr_t answer)
{
    ucp_request_free(answer);
    return UCS_PTR_STATUS(answer);
}

/* Progress does not nest, so a callback cannot block. */
static bool is_in_callback(ucp_worker_h worker)
{
    ucp_worker_lock(worker);
    bool in_progress = worker->in_progress;
    ucp_worker_unlock(worker);
    return in_progress;
}

/* For a blocking call with a buffer, which must not be in use after the return. */
static uint32_t blocking(ucp_ep_h ep)
{
    return ep && is_in_callback(ep->worker) ? UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL : 0;
}

/* Blocks until the operation is over; in a callback it lets it run on. */
static ucs_status_t await(ucs_status_ptr_t answer)
{
    enum { SPINS_BEFORE_YIELDING = 2000 };
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(answer))
        return UCS_PTR_RAW_STATUS(answer);

    ucp_worker_h worker = ucp_request_of(answer)->worker;
    bool in_callback = is_in_callback(worker);

    for (unsigned idle = 0;
         (status = ucp_request_check_status(answer)) == UCS_INPROGRESS && !in_callback;)
        if (!ucp_worker_progress(worker) && ++idle > SPINS_BEFORE_YIELDING)
            sched_yield();
    ucp_request_free(answer);
    return status;
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    (void)worker;
    return NULL;
}

int ucp_request_is_completed(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

ucs_status_t ucp_request_test(void *request, ucp_tag_recv_info_t *info)
{
    return ucp_tag_recv_request_test(request, info);
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    ucp_worker_attr_t attr = { UCP_WORKER_ATTR_FIELD_ADDRESS };

    if (!address_p || !address_length_p)
        return ucp_null_argument(__func__);
    ucs_status_t status = ucp_worker_query(worker, &attr);
    *address_p = attr.address;
    *address_length_p = attr.address_length;
    return status;
}

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    (void)context;
    return ucp_memh_pack(memh, &(ucp_memh_pack_params_t){ 0 }, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    return ucp_ep_close_nbx(
        ep, WITH(0, 0, NULL, mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0));
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nbx(ep, NO_PARAMS);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    await(ucp_disconnect_nb(ep));
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    if (!ep || !params)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    if (params->field_mask & ~(UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA))
        return UCS_STATUS_PTR(ucs_fail(UCS_ERR_INVALID_PARAM,
                                       "%s: only the error handler and the user's data can change",
                                       __func__));

    ucp_worker_lock(ep->worker);
    ucp_ep_set_handler(ep, params);
    ucp_worker_unlock(ep->worker);
    return NULL;
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    (void)flags;
    return ucp_ep_flush_nbx(ep, CALLING(cb));
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    (void)flags;
    return ucp_worker_flush_nbx(worker, CALLING(cb));
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return await(ucp_ep_flush_nbx(ep, NO_PARAMS));
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return await(ucp_worker_flush_nbx(worker, NO_PARAMS));
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    return ucp_tag_send_nbx(ep, buffer, count, tag, WITH(0, datatype, cb, 0));
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucs_status_ptr_t answer = ucp_tag_send_nbx(ep, buffer, count, tag, INTO(0, req, datatype));
    return UCS_PTR_STATUS(answer);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, WITH(0, datatype, cb, 0));
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask,
                            WITH(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, datatype, cb, 0));
}

/* The request holds the receive's outcome, even if that is known at once. */
ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucs_status_ptr_t answer = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask,
                                               INTO(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, req, datatype));
    return UCS_PTR_IS_ERR(answer) ? UCS_PTR_RAW_STATUS(answer) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message,
                                WITH(UCP_OP_ATTR_FLAG_NO_IMM_CMPL, datatype, cb, 0));
}

/* The handlers of this interface cannot fetch a rendezvous. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count,
                           WITH(0, datatype, cb, flags | UCP_AM_SEND_FLAG_EAGER));
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    return ucp_stream_send_nbx(ep, buffer, count, WITH(0, datatype, cb, flags));
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    return ucp_stream_recv_nbx(ep, buffer, count, length, WITH(0, datatype, cb, flags));
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, CALLING(cb));
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, CALLING(cb));
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    ucs_status_t status;

    if (ucp_rma_start_unwatched(ep, buffer, length, remote_addr, rkey, true, &status))
        return status;
    return forget(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, NO_PARAMS));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    ucs_status_t status;

    if (ucp_rma_start_unwatched(ep, buffer, length, remote_addr, rkey, false, &status))
        return status;
    return forget(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, NO_PARAMS));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return await(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, ONLY(blocking(ep))));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return await(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, ONLY(blocking(ep))));
}

static ucs_status_ptr_t atomic(ucp_ep_h ep, ucp_atomic_op_t op, uint64_t value, void *result,
                               size_t size, uint64_t remote_addr, ucp_rkey_h rkey,
                               ucp_send_callback_t cb, uint32_t attributes)
{
    ucp_request_param_t *param =
        WITH(UCP_OP_ATTR_FIELD_REPLY_BUFFER | attributes, ucp_dt_make_contig(size), cb, 0);
    const uint32_t narrow = (uint32_t)value;

    param->reply_buffer = result;
    return ucp_atomic_op_nbx(ep, op, size == sizeof narrow ? (const void *)&narrow : &value, 1,
                             remote_addr, rkey, param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t ops[] = { UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                           UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_LAST };
    ucs_status_t status = forget(atomic(ep, ops[ucs_min((unsigned)opcode, UCP_ATOMIC_POST_OP_LAST)],
                                        value, NULL, op_size, remote_addr, rkey, NULL, 0));
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

/* The fetching operations are numbered as today's are. */
ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    if (!result)
        return UCS_STATUS_PTR(ucp_null_argument(__func__));
    return atomic(ep, (ucp_atomic_op_t)opcode, value, result, op_size, remote_addr, rkey, cb, 0);
}

static ucs_status_t fetch(ucp_ep_h ep, ucp_atomic_op_t op, uint64_t value, void *result,
                          size_t size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    if (!result)
        return ucp_null_argument("a fetching atomic");
    return await(atomic(ep, op, value, result, size, remote_addr, rkey, NULL, blocking(ep)));
}

#define BLOCKING_ATOMICS(bits)                                                                     \
    ucs_status_t ucp_atomic_add##bits(ucp_ep_h ep, uint##bits##_t add, uint64_t remote_addr,       \
                                      ucp_rkey_h rkey)                                             \
    {                                                                                              \
        return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof add, remote_addr, rkey);    \
    }                                                                                              \
    ucs_status_t ucp_atomic_fadd##bits(ucp_ep_h ep, uint##bits##_t add, uint64_t remote_addr,      \
                                       ucp_rkey_h rkey, uint##bits##_t *result)                    \
    {                                                                                              \
        return fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof add, remote_addr, rkey);           \
    }                                                                                              \
    ucs_status_t ucp_atomic_swap##bits(ucp_ep_h ep, uint##bits##_t swap, uint64_t remote_addr,     \
                                       ucp_rkey_h rkey, uint##bits##_t *result)                    \
    {                                                                                              \
        return fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof swap, remote_addr, rkey);        \
    }                                                                                              \
    ucs_status_t ucp_atomic_cswap##bits(ucp_ep_h ep, uint##bits##_t compare, uint##bits##_t swap,  \
                                        uint64_t remote_addr, ucp_rkey_h rkey,                     \
                                        uint##bits##_t *result)                                    \
    {                                                                                              \
        if (result)                                                                                \
            *result = swap;                                                                        \
        return fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof swap, remote_addr, rkey);    \
    }

BLOCKING_ATOMICS(32)
BLOCKING_ATOMICS(64)
