#include "ucc/detour.h"

#include "ucc/datatype.h"
#include "ucc/gpu/blocks.h"
#include "ucc/select.h"

#include <stdlib.h>

typedef struct ucc_detour {
    ucc_call_t call;
    ucc_origin_t origins[UCC_SIDES];
    ucc_dt_generic_t *reduced; /* the type, if it is the program's and the call reduces */
    char *room;
    bool running;
    ucc_range_t tables[];
} detour_t;

static char *allocate(void *state, size_t bytes)
{
    detour_t *detour = state;
    return detour->room = aligned_alloc(UCS_CACHE_LINE, ucs_align_up(bytes + 1, UCS_CACHE_LINE));
}

/* Makes the call one that leaves each rank's operand in the destination. */
static void gather_operands(ucc_call_t *call, unsigned ranks)
{
    if (!(call->kind & UCC_SCATTERS))
        call->bytes *= ranks;
    if (call->kind == UCC_COLL_TYPE_REDUCE_SCATTERV)
        call->bytes = 0;
    call->kind = call->kind == UCC_COLL_TYPE_ALLREDUCE        ? UCC_COLL_TYPE_ALLGATHER
                 : call->kind == UCC_COLL_TYPE_REDUCE         ? UCC_COLL_TYPE_GATHER
                 : call->kind == UCC_COLL_TYPE_REDUCE_SCATTER ? UCC_COLL_TYPE_ALLTOALL
                                                              : UCC_COLL_TYPE_ALLTOALLV;
    call->datatype = UCC_DT_INT8;
    call->in_place = false;
    call->received.stride = call->received.length;
}

ucc_status_t ucc_detour_open(ucc_request_t *request, ucc_origin_t src, ucc_origin_t dst)
{
    ucc_call_t *call = &request->call;
    const ucc_team_t *team = request->team;
    detour_t *detour = request->detour =
        malloc(sizeof *detour + 2 * sizeof *detour->tables * team->size);
    if (!detour)
        return UCC_ERR_NO_MEMORY;
    *detour = (detour_t){ *call,
                          { src, dst },
                          call->kind & UCC_REDUCES ? ucc_datatype_own(src.datatype) : NULL };
    if (detour->reduced)
        gather_operands(call, team->size);
    return ucc_mirror_lay_out(team, call, detour->tables, allocate, detour) ? UCC_OK
                                                                            : UCC_ERR_NO_MEMORY;
}

void ucc_detour_close(detour_t *detour)
{
    free(detour->room);
    free(detour);
}

const ucc_call_t *ucc_detour_call(const detour_t *detour)
{
    return &detour->call;
}

/* A pass over a buffer of a packed type. */
typedef struct {
    ucc_request_t *request;
    const char *buffer;
    const ucc_generic_dt_ops_t *ops;
    void *state;
} packer_t;

static int pack(void *state, char *to, const char *from, size_t length)
{
    const packer_t *packer = state;
    size_t offset = (uintptr_t)from - (uintptr_t)packer->buffer;
    for (size_t done = 0, packed; done < length; done += packed) {
        packed = packer->ops->pack(packer->state, offset + done, to + done, length - done);
        if (!packed || packed > length - done)
            return ucc_request_fail(packer->request, UCC_ERR_INVALID_PARAM,
                                    "a datatype's pack gave %zu bytes where %zu were due", packed,
                                    length - done);
    }
    return UCC_OK;
}

static int unpack(void *state, char *to, const char *from, size_t length)
{
    const packer_t *packer = state;
    size_t offset = (uintptr_t)to - (uintptr_t)packer->buffer;
    if (packer->ops->unpack(packer->state, offset, from, length) == UCC_OK)
        return UCC_OK;
    return ucc_request_fail(packer->request, UCC_ERR_INVALID_PARAM, "a datatype's unpack failed");
}

static ucc_status_t pass_over(ucc_request_t *request, ucc_side_t side)
{
    const detour_t *detour = request->detour;
    const ucc_origin_t *origin = &detour->origins[side];
    ucc_pass_t pass = ucc_pass_whole(request->team, &detour->call, &request->call, side);
    if (!origin->count)
        return UCC_OK;
    if (!ucc_datatype_is_packed(origin->datatype))
        return ucc_gpu_pass(&pass, ucc_gpu_accept_buffers(&detour->call, request->team->size));

    const ucc_dt_generic_t *type = ucc_datatype_own(origin->datatype);
    packer_t packer = { request, origin->buffer, &type->ops };
    packer.state = side == UCC_DST
                       ? type->ops.start_unpack(type->context, origin->buffer, origin->count)
                       : type->ops.start_pack(type->context, origin->buffer, origin->count);
    size_t bytes = type->ops.packed_size(packer.state);
    ucc_status_t status =
        bytes == origin->bytes
            ? ucc_pass_run(&pass, side == UCC_DST ? unpack : pack, &packer)
            : ucc_request_fail(request, UCC_ERR_INVALID_PARAM,
                               "a buffer packs to %zu bytes, not %zu: its elements have changed in "
                               "size, or differ between blocks",
                               bytes, origin->bytes);
    type->ops.finish(packer.state);
    return status;
}

/* Elements differ in size only in a buffer of one block. */
static size_t count_in(const ucc_origin_t *origin, size_t block_bytes)
{
    return block_bytes == origin->bytes ? origin->count
                                        : block_bytes / (origin->bytes / origin->count);
}

static ucc_status_t detour_progress(ucc_request_t *request)
{
    detour_t *detour = request->detour;
    const ucc_call_t *call = &detour->call;
    ucc_status_t status = ucc_gpu_check_type(request, call->memory);
    if (status == UCC_OK && !detour->running)
        status = pass_over(request, UCC_SRC);
    if (status != UCC_OK)
        return status;
    status = ucc_algorithms[request->signature.algorithm]->progress(request);
    detour->running = status != UCC_OK;
    /* A root in place that only sends starts no unpacking. */
    if (status != UCC_OK || (call->in_place && call->kind & UCC_FROM_ROOT))
        return status;
    size_t length = call->received.length;
    if (detour->reduced && length &&
        ucc_datatype_reduce(detour->reduced, request->team, request->call.dst,
                            count_in(&detour->origins[UCC_SRC], length), length) != UCC_OK)
        return ucc_request_fail(request, UCC_ERR_INVALID_PARAM, "a datatype's reduction failed");
    return pass_over(request, UCC_DST);
}

static bool detour_stop(ucc_request_t *request)
{
    const ucc_algorithm_t *inner = ucc_algorithms[request->signature.algorithm];
    return !request->detour->running || !inner->stop || inner->stop(request);
}

const ucc_algorithm_t ucc_detour = { .name = "detour",
                                     .progress = detour_progress,
                                     .stop = detour_stop };
