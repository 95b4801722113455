/* The datatype iterator: a user's buffer as a run of bytes, whatever its class and memory type. */
#ifndef UCP_DATATYPE_H
#define UCP_DATATYPE_H

#include "ucp/memory.h"
#include "ucp/wire.h"

#define UCP_LEAST_RUN 8192 /* of an iov, on average, for a transport to be given the runs */

typedef enum { UCP_CLASS_CONTIG, UCP_CLASS_IOV, UCP_CLASS_GENERIC } ucp_class_t;

typedef struct ucp_stage ucp_stage_t;

typedef struct ucp_iter {
    size_t length;
    ucs_memory_t memory;
    uint8_t dt_class;
    bool owns_mems;
    bool is_staged;  /* `stage` is open */
    bool is_seated;  /* it has `seat`; see room.h */
    uint8_t opening; /* see ucp_opening_of() */
    /* Registrations: the user's handle, or one of our own for each piece, or NULL. */
    ucp_mem_t *mems;
    union {
        struct {
            char *buffer;
            struct ucp_seat *seat;
        };
        struct {
            const ucp_dt_iov_t *pieces;
            size_t count;
            size_t index, start; /* the piece last visited, and its offset */
        } iov;
        struct { /* copies, since MPI lets a program free a datatype that is in use */
            void *state;
            size_t (*pack)(void *state, size_t offset, void *to, size_t room);
            ucs_status_t (*unpack)(void *state, size_t offset, const void *from, size_t length);
            void (*finish)(void *state);
        } generic;
    };
    ucp_stage_t *stage;
} ucp_iter_t;

/* Whether a buffer of the call is host memory. Unless it `may_ask` a GPU driver, it makes no call,
 * and says false when in doubt. */
UCS_INLINE bool ucp_is_host(const struct ucp_context *context, const void *buffer,
                            const ucp_request_param_t *param, bool may_ask)
{
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE &&
        param->memory_type != UCS_MEMORY_TYPE_UNKNOWN)
        return param->memory_type == UCS_MEMORY_TYPE_HOST;
    if (!may_ask)
        return ucp_is_clearly_host(context, buffer);
    return ucp_is_surely_host(context, buffer) ||
           ucs_memory_query(buffer).type == UCS_MEMORY_TYPE_HOST;
}

/* The same, and whether it is contiguous; `*length` is then its size. */
UCS_INLINE bool ucp_is_plain(const struct ucp_context *context, const void *buffer, size_t count,
                             const ucp_request_param_t *param, bool may_ask, size_t *length)
{
    *length = count;
    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE &&
        ((param->datatype & UCP_DATATYPE_CLASS_MASK) != UCP_DATATYPE_CONTIG ||
         __builtin_mul_overflow(count, param->datatype >> UCP_DATATYPE_SHIFT, length)))
        return false;
    if (ucs_unlikely(!buffer))
        return !*length;
    return ucp_is_host(context, buffer, param, may_ask);
}

UCS_INLINE void ucp_iter_open_host(ucp_iter_t *iter, const void *buffer, size_t length)
{
    iter->length = length;
    memset(&iter->memory, 0, offsetof(ucp_iter_t, buffer) - offsetof(ucp_iter_t, memory));
    iter->buffer = (char *)buffer;
}

UCS_INLINE void ucp_iter_open_contig(ucp_iter_t *iter, const void *buffer, size_t length,
                                     ucs_memory_t memory)
{
    ucp_iter_open_host(iter, buffer, length);
    iter->memory = memory;
}

UCS_INLINE bool ucp_iter_is_plain(const ucp_iter_t *iter)
{
    return iter->dt_class == UCP_CLASS_CONTIG && iter->memory.type == UCS_MEMORY_TYPE_HOST;
}

UCS_INLINE bool ucp_dt_is_generic(ucp_datatype_t datatype)
{
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_GENERIC &&
           datatype != UCP_DATATYPE_GENERIC;
}

void ucp_iter_open_generic(ucp_iter_t *iter, ucp_datatype_t datatype, const void *buffer,
                           size_t count, bool packs);

/* The four calls below deal with plain memory themselves, and leave the rest to these. */
ucs_status_t ucp_iter_open_any(ucp_iter_t *iter, ucp_context_h context, const void *buffer,
                               size_t count, const ucp_request_param_t *param, bool packs);
ucs_status_t ucp_iter_close_any(ucp_iter_t *iter);
ucs_status_t ucp_iter_pack_any(ucp_iter_t *iter, size_t offset, void *to, size_t *length);
ucs_status_t ucp_iter_unpack_any(ucp_iter_t *iter, size_t offset, const void *from, size_t length);

/* Takes the datatype, memory type and handle from `param`. `packs`: the buffer will be read.
 * The iterator can be closed whatever the result. */
UCS_INLINE ucs_status_t ucp_iter_open(ucp_iter_t *iter, ucp_context_h context, const void *buffer,
                                      size_t count, const ucp_request_param_t *param, bool packs)
{
    size_t length;

    if (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH ||
        !ucp_is_plain(context, buffer, count, param, false, &length))
        return ucp_iter_open_any(iter, context, buffer, count, param, packs);
    ucp_iter_open_host(iter, buffer, length);
    return UCS_OK;
}

/* Deregisters, and finishes a generic datatype. What was unpacked into GPU memory is in place only
 * if this succeeds. Closing twice is harmless. */
UCS_INLINE ucs_status_t ucp_iter_close(ucp_iter_t *iter)
{
    return iter->is_staged || iter->owns_mems || iter->dt_class == UCP_CLASS_GENERIC
               ? ucp_iter_close_any(iter)
               : UCS_OK;
}

/* Packs up to `*length` bytes from `offset`, and sets it to how many it did: fewer only if a
 * generic datatype stops short of the end, and then at least one. */
UCS_INLINE ucs_status_t ucp_iter_pack(ucp_iter_t *iter, size_t offset, void *to, size_t *length)
{
    if (!ucp_iter_is_plain(iter) || !*length)
        return ucp_iter_pack_any(iter, offset, to, length);
    uct_copy_to_message(to, iter->buffer + offset, *length);
    return UCS_OK;
}

UCS_INLINE ucs_status_t ucp_iter_unpack(ucp_iter_t *iter, size_t offset, const void *from,
                                        size_t length)
{
    if (!ucp_iter_is_plain(iter) || !length)
        return ucp_iter_unpack_any(iter, offset, from, length);
    ucs_copy_steadily(iter->buffer + offset, from, length);
    return UCS_OK;
}

/* The number of runs of adjacent bytes; 0 for a generic datatype, whose layout is hidden. */
UCS_INLINE size_t ucp_iter_pieces(const ucp_iter_t *iter)
{
    return iter->dt_class == UCP_CLASS_IOV ? iter->iov.count : iter->dt_class == UCP_CLASS_CONTIG;
}

/* Whether a rendezvous had better copy it through messages, since a call for each piece would take
 * longer. */
UCS_INLINE bool ucp_iter_is_shredded(const ucp_iter_t *iter)
{
    return iter->dt_class == UCP_CLASS_IOV && iter->memory.type == UCS_MEMORY_TYPE_HOST &&
           iter->iov.count > UCP_MAX_LENT_PIECES && iter->length / iter->iov.count < UCP_LEAST_RUN;
}

/* The run of adjacent bytes that starts at `offset`, which is below the length. Not for generic
 * datatypes. Walking forward costs constant time. */
ucp_dt_iov_t ucp_iter_piece(ucp_iter_t *iter, size_t offset);

/* Registers every piece on those domains of `map` that can take it. A generic datatype, and a
 * buffer that came with the user's handle, need nothing. A source is only read, and any other
 * buffer only written. */
ucs_status_t ucp_iter_register(ucp_iter_t *iter, ucp_context_h context, uct_map_t map,
                               bool is_source);
void ucp_iter_deregister(ucp_iter_t *iter);

/* Takes the handle of the shareable region that holds a contiguous buffer, if there is one. */
void ucp_iter_find_shareable(ucp_iter_t *iter, ucp_context_h context);

/* The registrations of the piece that ucp_iter_piece() gave last, or NULL. */
const ucp_mem_t *ucp_iter_mem(const ucp_iter_t *iter);

/* --- stage.c, for packing and unpacking GPU memory --- */

/* Host memory for at least one byte from `offset` on: it has the data if the stage `packs`, and
 * takes it otherwise. */
ucs_status_t ucp_stage_view(ucp_iter_t *iter, size_t offset, bool packs, ucp_dt_iov_t *view);
/* So much of that view is done with. At the end of the data this closes the stage. */
ucs_status_t ucp_stage_advance(ucp_iter_t *iter, size_t offset, size_t length);
ucs_status_t ucp_stage_copy(ucp_iter_t *iter, size_t offset, char *packed, size_t length,
                            bool packs);
/* Until the next piece, the GPU then leaves the buffer alone. Accepts any iterator. */
ucs_status_t ucp_stage_rest(ucp_iter_t *iter);
ucs_status_t ucp_stage_close(ucp_iter_t *iter);

#endif
