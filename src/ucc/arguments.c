/* Turns a program's arguments into a call. They are checked here, and nowhere below. */
#include "ucc/arguments.h"

#include "ucc/context.h"
#include "ucc/datatype.h"
#include "ucc/detour.h"
#include "ucc/lib.h"
#include "ucc/names.h"
#include "ucs/log.h"
#include "ucs/memory.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_BYTES ((1ull << 44) - 1) /* what a signature holds */
/* A GPU's buffer is lent and synchronised as one allocation. */
#define NULL_OFF_HOST "a buffer is NULL, which only a call on host memory allows"

/* One of the two buffers. */
typedef struct {
    char *buffer;
    ucc_datatype_t datatype;
    ucc_memory_type_t memory;
    ucc_blocks_t blocks;
    size_t bytes;       /* of all its blocks */
    size_t count, span; /* the elements that they span, and the bytes of those */
    size_t own;    /* where the own block starts, if the side has been narrowed to that in place */
    bool was_null; /* so its blocks may be any distance apart */
} side_t;

typedef struct {
    const ucc_coll_args_t *args;
    uint64_t flags;
    unsigned kind, rank, size;
    ucc_range_t *tables;       /* for a V form: those of the source, and then of the destination */
    bool signed_displacements; /* Open MPI passes its ints as UCC's unsigned ones */
    ucc_recipe_t *recipe;
    side_t src, dst;
} reader_t;

ucc_status_t ucc_decline(const char *reason)
{
    ucs_log_write(UCS_LOG_UCC, UCS_LOG_LEVEL_INFO, "a collective is not supported: %s", reason);
    return UCC_ERR_NOT_SUPPORTED;
}

/* The bytes of an element. For a packed type that takes a buffer that has one. */
UCS_INLINE ucc_status_t read_unit(const side_t *side, size_t *unit)
{
    uint64_t type = side->datatype >> UCC_DATATYPE_SHIFT;
    unsigned class = side->datatype & UCC_DATATYPE_CLASS_MASK;
    if (ucs_likely(class == UCC_DATATYPE_PREDEFINED && type < UCC_DT_PREDEFINED_LAST) ||
        ucc_datatype_is_float8(side->datatype))
        *unit = (size_t)1 << ucc_types[type].size_log2;
    else if (class == UCC_DATATYPE_GENERIC && type)
        *unit = ucc_datatype_bytes(ucc_datatype_own(side->datatype), side->buffer,
                                   side->count && side->buffer);
    else
        return ucc_refuse("%#zx is no datatype", (size_t)side->datatype);
    return side->count && !side->buffer
               ? ucc_refuse("a buffer of %zu elements is NULL", side->count)
               : UCC_OK;
}

UCS_INLINE ucc_status_t to_bytes(uint64_t count, size_t unit, size_t *bytes)
{
    if (ucs_likely(!__builtin_mul_overflow(count, unit, bytes) && *bytes <= MAX_BYTES))
        return UCC_OK;
    return ucc_refuse("%zu elements are 16 TiB or more", (size_t)count);
}

/* A buffer of `blocks` equal ones. */
UCS_INLINE ucc_status_t read_even(const ucc_coll_buffer_info_t *info, unsigned blocks, side_t *side)
{
    size_t unit = 0;
    *side = (side_t){ info->buffer, info->datatype, info->mem_type, .count = info->count };
    ucc_status_t status = read_unit(side, &unit);
    /* Within a single block, packed elements may differ in size. */
    if (status == UCC_OK && blocks == 1 && ucs_unlikely(ucc_datatype_is_packed(info->datatype)))
        status = to_bytes(
            ucc_datatype_bytes(ucc_datatype_own(info->datatype), info->buffer, info->count), 1,
            &side->bytes);
    else if (status == UCC_OK)
        status = to_bytes(info->count, unit, &side->bytes);
    side->blocks.length = side->span = side->bytes;
    if (status != UCC_OK || blocks == 1)
        return status;
    side->blocks.length = side->blocks.stride = info->count / blocks * unit;
    if (info->count % blocks)
        return ucc_refuse("%zu elements do not divide among %u ranks", (size_t)info->count, blocks);
    return UCC_OK;
}

static uint64_t number_at(const void *numbers, bool wide, unsigned index)
{
    return wide ? ((const uint64_t *)numbers)[index] : ((const uint32_t *)numbers)[index];
}

/* In a null buffer, as MPI_BOTTOM is, displacements are addresses, so it starts at the lowest. One
 * in the first page, or before it, leaves the buffer null. */
static UCS_COLD ucc_status_t read_addresses(const reader_t *reader, ucc_range_t *table,
                                            side_t *side)
{
    size_t unit = 0;
    ucc_status_t status = read_unit(&(side_t){ (char *)table, side->datatype, .count = 1 }, &unit);
    if (status != UCC_OK)
        return status;
    int64_t lowest = INT64_MAX, address;
    for (ucc_range_t *block = table; block < table + reader->size; block++) {
        if (!block->length)
            continue;
        if (__builtin_mul_overflow((int64_t)block->offset, unit, &address) ||
            address < getpagesize())
            return UCC_OK;
        lowest = ucs_min(lowest, (int64_t)block->offset);
        if (side->memory == UCC_MEMORY_TYPE_UNKNOWN &&
            ucs_memory_query(ucc_at(NULL, address)).type != UCS_MEMORY_TYPE_HOST)
            return ucc_refuse(NULL_OFF_HOST);
    }
    ucc_recipe_void(reader->recipe); /* it would not ask about each block again */
    side->was_null = true;
    side->buffer = ucc_at(NULL, lowest * unit);
    side->count -= lowest;
    for (ucc_range_t *block = table; block < table + reader->size; block++)
        block->offset = block->length ? block->offset - lowest : 0;
    return UCC_OK;
}

/* The blocks of a reduction lie end to end. Others may lie before the buffer, as in MPI. */
UCS_INLINE ucc_status_t read_uneven(const reader_t *reader, const ucc_coll_buffer_info_v_t *info,
                                    ucc_range_t *table, side_t *side)
{
    bool displaced = !(reader->kind & UCC_REDUCES);
    bool wide = reader->flags & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    size_t unit = 0;
    *side = (side_t){ info->buffer, info->datatype, info->mem_type, { .table = table } };
    if (!info->counts || (displaced && !info->displacements))
        return ucc_refuse("the counts or the displacements are NULL");
    bool wide_counts = reader->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    ucc_recipe_add_array(reader->recipe, info->counts, (size_t)reader->size * (4 << wide_counts));
    if (displaced)
        ucc_recipe_add_array(reader->recipe, info->displacements,
                             (size_t)reader->size * (4 << wide));
    /* First in elements. */
    for (unsigned rank = 0; rank < reader->size; rank++) {
        uint64_t count = number_at(info->counts, wide_counts, rank);
        uint64_t start =
            displaced && count ? number_at(info->displacements, wide, rank) : side->count;
        if (displaced && count && !wide && reader->signed_displacements)
            start = (int64_t)(int32_t)start;
        if ((int64_t)start < 0 && ucc_datatype_is_packed(info->datatype))
            return ucc_refuse("a displacement in a packed type is negative");
        table[rank] = (ucc_range_t){ start, count };
        if (count)
            side->count = ucs_max(side->count, (int64_t)start < 0 ? count : start + count);
    }
    /* Such an output has only the own block, and so may lack an element to measure. */
    bool is_share = !displaced && !(reader->flags & UCC_COLL_ARGS_FLAG_IN_PLACE);
    if (is_share)
        side->count = table[reader->rank].length;
    ucc_status_t status = UCC_OK;
    if (ucs_unlikely(!side->buffer) && side->count && displaced &&
        !ucc_datatype_is_packed(info->datatype))
        status = read_addresses(reader, table, side);
    if (status == UCC_OK)
        status = read_unit(side, &unit);
    if (status == UCC_OK && is_share)
        status = read_unit(&reader->src, &unit);
    for (ucc_range_t *block = table; status == UCC_OK && block < table + reader->size; block++) {
        size_t distance;
        status = to_bytes(block->length, unit, &block->length);
        if (status == UCC_OK && !side->was_null)
            status = to_bytes(ucs_min(block->offset, -block->offset), unit, &distance);
        block->offset *= unit;
        side->bytes += block->length;
    }
    side->span = side->count * unit;
    if (status == UCC_OK && side->bytes > MAX_BYTES)
        return ucc_refuse("the blocks together are 16 TiB or more");
    return status;
}

UCS_INLINE ucc_status_t read_src(reader_t *reader)
{
    const ucc_coll_args_t *args = reader->args;
    if (reader->kind & UCC_SCATTERS & UCC_PAIRWISE)
        return read_uneven(reader, &args->src.info_v, reader->tables, &reader->src);
    return read_even(&args->src.info, reader->kind & UCC_SCATTERS & ~UCC_VARIES ? reader->size : 1,
                     &reader->src);
}

UCS_INLINE ucc_status_t read_dst(reader_t *reader, unsigned kinds_with_blocks)
{
    const ucc_coll_args_t *args = reader->args;
    if (reader->kind & UCC_VARIES & ~UCC_COLL_TYPE_SCATTERV)
        return read_uneven(reader, &args->dst.info_v, reader->tables + reader->size, &reader->dst);
    return read_even(&args->dst.info, reader->kind & kinds_with_blocks ? reader->size : 1,
                     &reader->dst);
}

/* Where the first block with any bytes starts. */
UCS_INLINE const void *first_byte(const reader_t *reader, const side_t *side)
{
    for (unsigned rank = 0; side->blocks.table && rank < reader->size; rank++)
        if (side->blocks.table[rank].length)
            return ucc_at(side->buffer, side->blocks.table[rank].offset);
    return side->buffer;
}

/* The two enumerations agree on the types that UCC names. */
UCS_INLINE ucc_status_t check_side(const reader_t *reader, side_t *side)
{
    ucc_recipe_t *recipe = reader->recipe;
    if (side->memory == UCC_MEMORY_TYPE_UNKNOWN && side->bytes) {
        const void *buffer = recipe->buffers[recipe->buffer_count++] = first_byte(reader, side);
        side->memory = (ucc_memory_type_t)ucs_memory_query(buffer).type;
    } else if (side->memory == UCC_MEMORY_TYPE_UNKNOWN) {
        side->memory = UCC_MEMORY_TYPE_HOST;
    }
    /* A type of the program's may be destroyed, and another take its place. */
    if (side->memory != UCC_MEMORY_TYPE_HOST || ucc_datatype_own(side->datatype))
        ucc_recipe_void(recipe);
    if ((unsigned)side->memory >= UCC_MEMORY_TYPE_LAST)
        return ucc_refuse("a buffer's memory type is not one of ucc_memory_type_t");
    return UCC_OK;
}

/* Narrows a buffer to one rank's block. */
UCS_INLINE void narrow(side_t *side, unsigned rank, bool stays)
{
    ucc_range_t block = ucc_block(&side->blocks, rank);
    side->own = stays ? block.offset : 0;
    side->buffer = ucc_at(side->buffer, side->own);
    side->blocks = (ucc_blocks_t){ block.length };
    side->bytes = block.length;
}

/* One buffer holds both sides. The own block stays where it is. */
UCS_INLINE ucc_status_t read_in_place(reader_t *reader)
{
    unsigned kind = reader->kind;
    ucc_status_t status;
    if (kind & UCC_FROM_ROOT) {
        status = read_src(reader);
        if (status == UCC_OK)
            status = check_side(reader, &reader->src);
        reader->dst = reader->src;
    } else {
        status = read_dst(reader, UCC_GATHERS | UCC_SCATTERS);
        if (status == UCC_OK)
            status = check_side(reader, &reader->dst);
        reader->src = reader->dst;
    }
    if (status == UCC_OK && !(kind & UCC_SCATTERS))
        narrow(&reader->src, reader->rank, true);
    if (status == UCC_OK && !(kind & UCC_GATHERS))
        narrow(&reader->dst, reader->rank, true);
    return status;
}

UCS_INLINE ucc_status_t read_both(reader_t *reader)
{
    side_t *src = &reader->src, *dst = &reader->dst;
    ucc_status_t status = read_src(reader);
    if (status == UCC_OK)
        status = read_dst(reader, UCC_GATHERS);
    if (status != UCC_OK)
        return status;
    if (reader->kind == UCC_COLL_TYPE_REDUCE_SCATTERV) {
        if (src->bytes != dst->bytes)
            return ucc_refuse("the source has %zu bytes, but the counts add up to %zu", src->bytes,
                              dst->bytes);
        src->blocks = dst->blocks;
        narrow(dst, reader->rank, false);
    }
    size_t sent = ucc_block(&src->blocks, reader->rank).length;
    size_t received = ucc_block(&dst->blocks, reader->rank).length;
    if (sent != received || (reader->kind & UCC_REDUCES && src->datatype != dst->datatype))
        return ucc_refuse("the source and the destination differ in datatype or count: this rank's "
                          "own block has %zu bytes in one and %zu in the other",
                          sent, received);
    return UCC_OK;
}

/* What a rank does not use, it need not have filled in. */
UCS_INLINE ucc_status_t read_sides(reader_t *reader, bool is_root)
{
    unsigned kind = reader->kind;
    if (kind & UCC_NO_DATA)
        return UCC_OK;
    if (is_root || !(kind & UCC_ROOTED)) {
        bool in_place = reader->flags & UCC_COLL_ARGS_FLAG_IN_PLACE || kind == UCC_COLL_TYPE_BCAST;
        return in_place ? read_in_place(reader) : read_both(reader);
    }
    if (kind & UCC_TO_ROOT)
        return read_src(reader);
    const ucc_coll_args_t *args = reader->args;
    return read_even(kind == UCC_COLL_TYPE_BCAST ? &args->src.info : &args->dst.info, 1,
                     &reader->dst);
}

/* Buffers that coincide as they would in place count as in place, with or without the flag. An
 * all-to-all needs the flag, on which ranks can agree even where their buffers are empty. */
UCS_INLINE ucc_status_t check_overlap(const reader_t *reader, ucc_call_t *call)
{
    const side_t *src = &reader->src, *dst = &reader->dst;
    uintptr_t from = (uintptr_t)src->buffer, to = (uintptr_t)dst->buffer;
    if (call->kind & UCC_GATHERS & UCC_SCATTERS)
        call->in_place = reader->flags & UCC_COLL_ARGS_FLAG_IN_PLACE;
    else
        call->in_place = from + ucc_block(&src->blocks, reader->rank).offset ==
                         to + ucc_block(&dst->blocks, reader->rank).offset;
    if (call->kind == UCC_COLL_TYPE_ALLTOALLV && !call->in_place && from == to && src->bytes &&
        memcmp(src->blocks.table, dst->blocks.table, reader->size * sizeof(ucc_range_t)) == 0)
        return ucc_refuse("the source and the destination coincide, but the call is not in place");
    /* Displaced blocks may rightly lie between those of the other side, and packed ones anywhere.
     */
    if (call->in_place || ucc_datatype_is_packed(src->datatype) ||
        ucc_datatype_is_packed(dst->datatype) || call->kind & UCC_VARIES & ~UCC_REDUCES ||
        !src->bytes || !dst->bytes ||
        (from < to ? to - from >= src->bytes : from - to >= dst->bytes))
        return UCC_OK;
    return ucc_refuse("the source and the destination overlap in part");
}

UCS_INLINE bool has_whole_pairs(const reader_t *reader)
{
    size_t lengths = 0;
    for (unsigned rank = 0; rank < reader->size; rank++)
        lengths |= ucc_block(&reader->src.blocks, rank).length;
    return !(lengths >> ucc_types[reader->src.datatype >> UCC_DATATYPE_SHIFT].size_log2 & 1);
}

UCS_INLINE ucc_status_t read_operator(const reader_t *reader, ucc_request_t *request)
{
    ucc_call_t *call = &request->call;
    const ucc_dt_generic_t *own = ucc_datatype_own(reader->src.datatype);
    if (ucs_unlikely(own)) {
        call->datatype = UCC_PREDEFINED_DT(UCC_TYPE_OWN);
        return own->ops.flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE
                   ? UCC_OK
                   : ucc_decline("its datatype has no reduction");
    }
    call->op = reader->args->op;
    call->datatype = reader->src.datatype;
    if ((unsigned)call->op >= UCC_OP_LAST)
        return ucc_refuse("%d is no operator", call->op);
    if (ucs_unlikely(call->op == UCC_OP_MAXLOC || call->op == UCC_OP_MINLOC) &&
        !has_whole_pairs(reader))
        return ucc_refuse("%s takes pairs of elements, but a count is odd", ucc_op_names[call->op]);
    request->kernel =
        ucc_kernel_find(request->context->kernels, call->datatype >> UCC_DATATYPE_SHIFT, call->op);
    return request->kernel ? UCC_OK : ucc_decline("its operator does not apply to its datatype");
}

UCS_INLINE size_t agreed_bytes(const reader_t *reader)
{
    size_t bytes = ucs_max(reader->src.bytes, reader->dst.bytes);
    if (reader->kind & (UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_SCATTER))
        return ucs_max(reader->src.blocks.length, reader->dst.blocks.length) * reader->size;
    return reader->kind & UCC_PAIRWISE ? 0 : bytes;
}

UCS_INLINE bool needs_detour(const reader_t *reader)
{
    return (reader->kind & UCC_REDUCES && ucc_datatype_own(reader->src.datatype)) ||
           ucc_datatype_is_packed(reader->src.datatype) ||
           ucc_datatype_is_packed(reader->dst.datatype);
}

UCS_INLINE ucc_origin_t origin_of(const side_t *side)
{
    return (ucc_origin_t){ ucc_at(side->buffer, -side->own), side->datatype, side->count,
                           side->span };
}

UCS_INLINE ucc_status_t read_call(const ucc_coll_args_t *args, ucc_request_t *request,
                                  unsigned kind)
{
    ucc_collective_t *collective = ucc_collective_of(request);
    const ucc_team_t *team = request->team;
    uint64_t root = kind & UCC_ROOTED ? args->root : 0;
    if (root >= team->size)
        return ucc_refuse("a team of %u ranks has no root %zu", team->size, (size_t)root);
    bool has_tables = kind & UCC_VARIES && (!(kind & UCC_ROOTED) || root == team->rank);
    if (has_tables && team->size > UCC_FEW_RANKS &&
        !(collective->tables = malloc(2 * sizeof(ucc_range_t) * team->size)))
        return UCC_ERR_NO_MEMORY;

    reader_t reader = { args,
                        ucc_arguments_flags(args),
                        kind,
                        team->rank,
                        team->size,
                        collective->tables ? collective->tables : collective->few_tables,
                        request->context->under_open_mpi,
                        &collective->recipe };
    const side_t *src = &reader.src, *dst = &reader.dst;
    ucc_status_t status = read_sides(&reader, root == team->rank);
    if (status == UCC_OK)
        status = check_side(&reader, &reader.src);
    if (status == UCC_OK)
        status = check_side(&reader, &reader.dst);
    if (status != UCC_OK)
        return status;
    ucc_call_t *call = &request->call;
    call->kind = kind;
    call->memory = dst->memory != UCC_MEMORY_TYPE_HOST ? dst->memory : src->memory;
    call->op = UCC_OP_SUM;
    call->root = root;
    call->datatype = UCC_DT_INT8;
    call->src = src->buffer;
    call->dst = dst->buffer;
    call->bytes = agreed_bytes(&reader);
    call->sent = src->blocks;
    call->received = dst->blocks;
    if (call->bytes > MAX_BYTES)
        return ucc_refuse("the blocks together are 16 TiB or more");
    if (ucs_unlikely(src->was_null || dst->was_null) && call->memory != UCC_MEMORY_TYPE_HOST)
        return ucc_refuse(NULL_OFF_HOST);
    status = kind & UCC_REDUCES ? read_operator(&reader, request) : UCC_OK;
    if (status == UCC_OK)
        status = check_overlap(&reader, call);
    if (status != UCC_OK || ucs_likely(!needs_detour(&reader)))
        return status;
    return ucc_detour_open(request, origin_of(src), origin_of(dst));
}

ucc_status_t ucc_arguments_read(const ucc_coll_args_t *args, ucc_request_t *request)
{
    /* Small calls spend much of their time here. Each case is a copy of the code without what is
     * not about its kind. */
    switch ((unsigned)args->coll_type) {
    case UCC_COLL_TYPE_ALLGATHER:
        return read_call(args, request, UCC_COLL_TYPE_ALLGATHER);
    case UCC_COLL_TYPE_ALLGATHERV:
        return read_call(args, request, UCC_COLL_TYPE_ALLGATHERV);
    case UCC_COLL_TYPE_ALLREDUCE:
        return read_call(args, request, UCC_COLL_TYPE_ALLREDUCE);
    case UCC_COLL_TYPE_ALLTOALL:
        return read_call(args, request, UCC_COLL_TYPE_ALLTOALL);
    case UCC_COLL_TYPE_ALLTOALLV:
        return read_call(args, request, UCC_COLL_TYPE_ALLTOALLV);
    case UCC_COLL_TYPE_BARRIER:
        return read_call(args, request, UCC_COLL_TYPE_BARRIER);
    case UCC_COLL_TYPE_BCAST:
        return read_call(args, request, UCC_COLL_TYPE_BCAST);
    case UCC_COLL_TYPE_FANIN:
        return read_call(args, request, UCC_COLL_TYPE_FANIN);
    case UCC_COLL_TYPE_FANOUT:
        return read_call(args, request, UCC_COLL_TYPE_FANOUT);
    case UCC_COLL_TYPE_GATHER:
        return read_call(args, request, UCC_COLL_TYPE_GATHER);
    case UCC_COLL_TYPE_GATHERV:
        return read_call(args, request, UCC_COLL_TYPE_GATHERV);
    case UCC_COLL_TYPE_REDUCE:
        return read_call(args, request, UCC_COLL_TYPE_REDUCE);
    case UCC_COLL_TYPE_REDUCE_SCATTER:
        return read_call(args, request, UCC_COLL_TYPE_REDUCE_SCATTER);
    case UCC_COLL_TYPE_REDUCE_SCATTERV:
        return read_call(args, request, UCC_COLL_TYPE_REDUCE_SCATTERV);
    case UCC_COLL_TYPE_SCATTER:
        return read_call(args, request, UCC_COLL_TYPE_SCATTER);
    case UCC_COLL_TYPE_SCATTERV:
        return read_call(args, request, UCC_COLL_TYPE_SCATTERV);
    default:
        return ucc_refuse("%#x is no collective", args->coll_type);
    }
}
