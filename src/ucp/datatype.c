#include "ucp/datatype.h"

#include "ucs/log.h"

#include <stdlib.h>

typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
} ucp_generic_t;

static ucp_generic_t *generic_of(ucp_datatype_t datatype)
{
    if (!ucp_dt_is_generic(datatype))
        return NULL;
    return (ucp_generic_t *)(datatype & ~(ucp_datatype_t)UCP_DATATYPE_CLASS_MASK);
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    if (!ops || !datatype_p || !ops->start_pack || !ops->start_unpack || !ops->packed_size ||
        !ops->pack || !ops->unpack || !ops->finish)
        return ucp_null_argument(__func__);

    ucp_generic_t *type = malloc(sizeof *type);
    if (!type)
        return UCS_ERR_NO_MEMORY;
    *type = (ucp_generic_t){ *ops, context };
    *datatype_p = (uintptr_t)type | UCP_DATATYPE_GENERIC;
    return UCS_OK;
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    free(generic_of(datatype));
}

static ucs_status_t open_iov(ucp_iter_t *iter, const ucp_dt_iov_t *pieces, size_t count,
                             const void **first)
{
    const void *start = NULL;
    size_t length = 0;

    if (count && !pieces)
        return ucs_fail(UCS_ERR_INVALID_PARAM, "the list of %zu iov pieces is NULL", count);
    for (size_t i = count; i-- > 0;) {
        if (!pieces[i].length)
            continue;
        start = pieces[i].buffer;
        if (!start || __builtin_add_overflow(length, pieces[i].length, &length))
            return ucs_fail(UCS_ERR_INVALID_PARAM, "iov piece %zu (%zu bytes at %p) is not memory",
                            i, pieces[i].length, pieces[i].buffer);
    }
    *first = start;
    iter->dt_class = UCP_CLASS_IOV;
    iter->length = length;
    iter->iov.pieces = pieces;
    iter->iov.count = count;
    iter->iov.index = iter->iov.start = 0;
    return UCS_OK;
}

void ucp_iter_open_generic(ucp_iter_t *iter, ucp_datatype_t datatype, const void *buffer,
                           size_t count, bool packs)
{
    const ucp_generic_t *type = generic_of(datatype);

    ucp_iter_open_host(iter, buffer, 0);
    iter->dt_class = UCP_CLASS_GENERIC;
    iter->generic.pack = type->ops.pack;
    iter->generic.unpack = type->ops.unpack;
    iter->generic.finish = type->ops.finish;
    iter->generic.state = packs ? type->ops.start_pack(type->context, buffer, count)
                                : type->ops.start_unpack(type->context, (void *)buffer, count);
    iter->length = type->ops.packed_size(iter->generic.state);
}

/* Sets the class and the length. `*first` is the first byte, if Weft will touch it itself. */
UCS_INLINE ucs_status_t open_layout(ucp_iter_t *iter, ucp_datatype_t datatype, const void *buffer,
                                    size_t count, bool packs, const void **first)
{
    if (ucp_dt_is_generic(datatype)) {
        ucp_iter_open_generic(iter, datatype, buffer, count, packs);
        return UCS_OK;
    }
    ucp_iter_open_host(iter, buffer, 0);
    switch (datatype & UCP_DATATYPE_CLASS_MASK) {
    case UCP_DATATYPE_CONTIG:
        if (__builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, &iter->length) ||
            (iter->length && !buffer))
            return ucs_fail(UCS_ERR_INVALID_PARAM, "%zu elements of %lu bytes at %p are not memory",
                            count, datatype >> UCP_DATATYPE_SHIFT, buffer);
        *first = iter->length ? buffer : NULL;
        return UCS_OK;
    case UCP_DATATYPE_IOV:
        return open_iov(iter, buffer, count, first);
    default:
        return ucs_fail(UCS_ERR_INVALID_PARAM,
                        "datatype %#lx is not contiguous, iov or generic, as this call needs",
                        datatype);
    }
}

ucs_status_t ucp_iter_open_any(ucp_iter_t *iter, ucp_context_h context, const void *buffer,
                               size_t count, const ucp_request_param_t *param, bool packs)
{
    uint32_t mask = param->op_attr_mask;
    ucp_datatype_t datatype =
        mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype : ucp_dt_make_contig(1);
    ucs_memory_type_t stated =
        mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE ? param->memory_type : UCS_MEMORY_TYPE_UNKNOWN;
    ucp_mem_t *memh = mask & UCP_OP_ATTR_FIELD_MEMH ? param->memh : NULL;
    const void *first = NULL;

    ucs_status_t status = open_layout(iter, datatype, buffer, count, packs, &first);
    if (status != UCS_OK || !first)
        return status;

    if (memh && iter->dt_class == UCP_CLASS_CONTIG) {
        if (!ucp_region_holds(&memh->region, (uintptr_t)first, iter->length))
            return ucs_fail(UCS_ERR_INVALID_PARAM,
                            "%zu bytes at %p lie outside the memory handle that came with them",
                            iter->length, first);
        iter->mems = memh;
        iter->memory = memh->region.memory;
    } else if (stated != UCS_MEMORY_TYPE_HOST) {
        if (stated != UCS_MEMORY_TYPE_UNKNOWN)
            status = ucp_context_check_type(context, stated);
        if (status == UCS_OK && !ucp_is_surely_host(context, first))
            iter->memory = ucs_memory_accept(first);
        if (iter->memory.type != UCS_MEMORY_TYPE_HOST && iter->dt_class == UCP_CLASS_IOV)
            for (size_t i = 1; i < count; i++)
                ucs_memory_accept(iter->iov.pieces[i].buffer);
    }
    return status == UCS_OK ? ucp_context_check_type(context, iter->memory.type) : status;
}

ucs_status_t ucp_iter_close_any(ucp_iter_t *iter)
{
    ucs_status_t status = ucs_unlikely(iter->is_staged) ? ucp_stage_close(iter) : UCS_OK;

    ucp_iter_deregister(iter);
    if (iter->dt_class == UCP_CLASS_GENERIC) {
        iter->generic.finish(iter->generic.state);
        iter->dt_class = UCP_CLASS_CONTIG;
    }
    return status;
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    const void *first = NULL;
    ucp_iter_t iter;

    if (!attr)
        return ucp_null_argument(__func__);
    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE))
        return UCS_OK;

    size_t count = ucp_param(attr, UCP_DATATYPE_ATTR_FIELD_COUNT, count, 1);
    if ((datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG) {
        attr->packed_size = count * (datatype >> UCP_DATATYPE_SHIFT);
        return UCS_OK;
    }
    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER))
        return ucs_fail(UCS_ERR_INVALID_PARAM, "ucp_dt_query: this datatype needs a buffer");

    ucs_status_t status = open_layout(&iter, datatype, attr->buffer, count, true, &first);
    attr->packed_size = iter.length;
    ucp_iter_close(&iter);
    return status;
}

ucp_dt_iov_t ucp_iter_piece(ucp_iter_t *iter, size_t offset)
{
    if (iter->dt_class == UCP_CLASS_CONTIG)
        return (ucp_dt_iov_t){ iter->buffer + offset, iter->length - offset };

    if (offset < iter->iov.start)
        iter->iov.index = iter->iov.start = 0;
    while (offset - iter->iov.start >= iter->iov.pieces[iter->iov.index].length)
        iter->iov.start += iter->iov.pieces[iter->iov.index++].length;

    const ucp_dt_iov_t *piece = &iter->iov.pieces[iter->iov.index];
    size_t skip = offset - iter->iov.start;
    return (ucp_dt_iov_t){ (char *)piece->buffer + skip, piece->length - skip };
}

/* Walks the list itself, since pieces are often too short to be worth a call each. */
UCS_INLINE void copy_host_iov(ucp_iter_t *iter, size_t offset, char *packed, size_t length,
                              bool packs)
{
    ucp_dt_iov_t piece = ucp_iter_piece(iter, offset);
    const ucp_dt_iov_t *next = &iter->iov.pieces[iter->iov.index + 1];
    const size_t end = offset + length;

    for (;; piece = *next++) {
        size_t step = ucs_min(piece.length, length);
        if (packs)
            ucs_copy_for_reader(packed, piece.buffer, step);
        else
            ucs_copy(piece.buffer, packed, step);
        packed += step;
        if (!(length -= step)) {
            iter->iov.index = next - 1 - iter->iov.pieces;
            iter->iov.start = end - step - (next[-1].length - piece.length);
            return;
        }
    }
}

/* What is not plain, and not generic. */
UCS_INLINE ucs_status_t copy_pieces(ucp_iter_t *iter, size_t offset, char *packed, size_t length,
                                    bool packs)
{
    if (iter->memory.type != UCS_MEMORY_TYPE_HOST)
        return ucp_stage_copy(iter, offset, packed, length, packs);
    if (length)
        copy_host_iov(iter, offset, packed, length, packs);
    return UCS_OK;
}

ucs_status_t ucp_iter_pack_any(ucp_iter_t *iter, size_t offset, void *to, size_t *length)
{
    if (iter->dt_class != UCP_CLASS_GENERIC)
        return copy_pieces(iter, offset, to, *length, true);

    size_t room = *length, done = 0;
    bool reaches_end = offset + room == iter->length;
    while (done < room && (!done || reaches_end)) {
        size_t step =
            iter->generic.pack(iter->generic.state, offset + done, (char *)to + done, room - done);
        if (!step || step > room - done)
            return ucs_fail(UCS_ERR_IO_ERROR,
                            "a generic datatype packed %zu bytes at offset %zu of %zu, with room "
                            "for %zu",
                            step, offset + done, iter->length, room - done);
        done += step;
    }
    *length = done;
    return UCS_OK;
}

ucs_status_t ucp_iter_unpack_any(ucp_iter_t *iter, size_t offset, const void *from, size_t length)
{
    if (iter->dt_class != UCP_CLASS_GENERIC)
        return copy_pieces(iter, offset, (char *)from, length, false);
    return length ? iter->generic.unpack(iter->generic.state, offset, from, length) : UCS_OK;
}

ucs_status_t ucp_iter_register(ucp_iter_t *iter, ucp_context_h context, uct_map_t map,
                               bool is_source)
{
    size_t count = ucp_iter_pieces(iter);
    ucs_status_t status = UCS_OK;

    if (!count || (iter->mems && !iter->owns_mems))
        return UCS_OK;
    if (!iter->mems) {
        iter->mems = reallocarray(NULL, count, sizeof *iter->mems);
        if (!iter->mems)
            return UCS_ERR_NO_MEMORY;
        iter->owns_mems = true;
        for (size_t i = 0; i < count; i++) {
            ucp_dt_iov_t piece =
                iter->dt_class == UCP_CLASS_IOV ? iter->iov.pieces[i] : ucp_iter_piece(iter, 0);
            ucp_mem_init(&iter->mems[i], context,
                         &(uct_region_t){ piece.buffer, piece.length, iter->memory,
                                          .bars_reads = !is_source, .is_source = is_source,
                                          .is_brief = true });
        }
    }
    for (size_t i = 0; status == UCS_OK && i < count; i++)
        status = ucp_mem_register(&iter->mems[i], map);
    return status;
}

void ucp_iter_deregister(ucp_iter_t *iter)
{
    if (!iter->owns_mems)
        return;
    for (size_t i = 0; i < ucp_iter_pieces(iter); i++)
        ucp_mem_deregister(&iter->mems[i]);
    free(iter->mems);
    iter->mems = NULL;
    iter->owns_mems = false;
}

void ucp_iter_find_shareable(ucp_iter_t *iter, ucp_context_h context)
{
    ucp_mem_t *mem = ucp_iter_is_plain(iter) && !iter->owns_mems
                         ? ucp_mem_lend(context, iter->buffer, iter->length)
                         : NULL;
    if (mem)
        iter->mems = mem;
}

const ucp_mem_t *ucp_iter_mem(const ucp_iter_t *iter)
{
    bool one_each = iter->owns_mems && iter->dt_class == UCP_CLASS_IOV;
    return one_each ? &iter->mems[iter->iov.index] : iter->mems;
}
