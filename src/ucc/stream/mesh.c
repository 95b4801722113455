/* The routes of collectives in a mesh: one launch for each piece. */
#include "ucc/stream/team.h"

enum { TO_EACH = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_BCAST };

/* The longest piece that a method takes. */
static size_t longest(const ucc_stream_team_t *st, const ucc_stream_call_t *call,
                      ucc_mesh_method_t method)
{
    size_t row = UCC_MESH_DATA / (st->size - 1) / 256 * 256;
    size_t staged = ucc_stream_piece(st, call, st->max_room);
    if (method == UCC_MESH_DIRECT)
        return staged;
    return ucs_min(staged, method == UCC_MESH_ONE_SHOT ? row : row / 2 * st->size);
}

/* Cuts the piece among ranks and blocks, and gives the number of blocks. */
static unsigned share_out(const ucc_stream_team_t *st, const ucc_stream_call_t *call,
                          ucc_mesh_call_t *args)
{
    bool is_direct = args->method == UCC_MESH_DIRECT;
    args->is_sliced = args->method != UCC_MESH_ONE_SHOT && call->kind & TO_EACH;
    args->slice = args->piece;
    if (args->is_sliced)
        args->slice = ucs_align_up((args->piece + st->size - 1) / st->size, 128);
    /* A pack for each thread, and two if there are not blocks enough. */
    args->tile = (is_direct ? UCC_GPU_THREADS : UCC_MESH_PACKERS / st->size / 2 * 2) * UCC_GPU_PACK;
    if (!is_direct && args->slice > (size_t)args->tile * st->mesh.blocks)
        args->tile *= 2;
    /* Ranks that shared a warp would be waited for in turn. */
    args->tile = ucs_min(args->tile, ucs_align_up(args->slice, 32 * UCC_GPU_PACK));
    return args->piece ? ucs_min((args->slice - 1) / args->tile + 1, st->mesh.blocks) : 1;
}

static void enqueue(ucc_stream_team_t *st, const ucc_stream_call_t *call, ucc_mesh_method_t method)
{
    size_t length = longest(st, call, method), index = 0;
    ucc_place_t place;
    if (!ucc_place_find(st, call, method == UCC_MESH_DIRECT, &place))
        ucc_place_in_room(st, call, length, &place);
    ucc_mesh_call_t args = { st->mesh.head, method, .word = ucc_stream_word(call),
                             .datatype = call->datatype };
    args.word.is_staged = place.room != NULL;
    do {
        ucc_range_t piece = ucc_slice(call->block, length, index++);
        for (unsigned rank = 0; method == UCC_MESH_DIRECT && rank < st->size; rank++)
            ucc_place_piece(st, call, &place, piece, rank, args.seen[rank]);
        uint64_t own[2];
        ucc_place_piece(st, call, &place, piece, st->rank, own);
        if (ucc_stream_has_failed(st))
            return;
        args.src = (const char *)own[0];
        args.dst = (char *)own[1];
        args.piece = piece.length;
        unsigned blocks = share_out(st, call, &args);
        if (place.room)
            ucc_stage_in(st, call, piece, place.room);
        ucc_script_launch_mesh(st, st->mesh.kernel, blocks, &args);
        if (place.room)
            ucc_stage_out(st, call, piece, place.room);
    } while (index * length < call->block);
}

static void compare(ucc_stream_team_t *st, const ucc_stream_call_t *call)
{
    ucc_mesh_call_t args = { st->mesh.head, UCC_MESH_ONE_SHOT, .word = ucc_stream_word(call) };
    ucc_script_launch_mesh(st, st->mesh.kernel, 1, &args);
}

/* Each piece has a fixed cost, and each byte that a rank sends one that is fitted to an H100 whose
 * ranks share it. Between GPUs, it is that of a link of 200 GB/s. */
static double cost(const ucc_stream_team_t *st, const ucc_stream_call_t *call,
                   ucc_mesh_method_t method)
{
    static const struct {
        double fixed, per_byte;
    } lines[][2] = { [UCC_MESH_ONE_SHOT] = { { 5000, 0.010 }, { 3500, 0.0019 } },
                     [UCC_MESH_TWO_SHOT] = { { 7000, 0.010 }, { 4500, 0.0013 } },
                     [UCC_MESH_DIRECT] = { { 14000, 0.005 }, { 5200, 0.00091 } } };
    if (!st->mesh.is_on || call->role != UCC_STREAM_COLLECTIVE ||
        (call->kind & UCC_REDUCES && !ucc_gpu_reduces(call->datatype)) ||
        (method == UCC_MESH_TWO_SHOT && !(call->kind & TO_EACH)))
        return INFINITY;
    bool is_one_gpu = st->mesh.head.is_one_gpu;
    double sent = (double)call->block * (st->size - 1);
    if (method != UCC_MESH_ONE_SHOT && call->kind & TO_EACH)
        sent *= 2.0 / st->size;
    if (method == UCC_MESH_DIRECT && is_one_gpu) /* no link is crossed, and each byte read once */
        sent = (double)call->block * ucc_stream_width(st, call);
    size_t pieces = call->block ? (call->block - 1) / longest(st, call, method) + 1 : 1;
    return (double)pieces * lines[method][is_one_gpu].fixed +
           sent * (is_one_gpu ? st->size : 1) * lines[method][is_one_gpu].per_byte;
}

#define ROUTE(name, method)                                                                        \
    static double name##_cost(const ucc_stream_team_t *st, const ucc_stream_call_t *call)          \
    {                                                                                              \
        return cost(st, call, method);                                                             \
    }                                                                                              \
    static void name##_enqueue(ucc_stream_team_t *st, const ucc_stream_call_t *call)               \
    {                                                                                              \
        enqueue(st, call, method);                                                                 \
    }                                                                                              \
    const ucc_route_t ucc_route_##name = { name##_cost, name##_enqueue, compare }

ROUTE(one_shot, UCC_MESH_ONE_SHOT);
ROUTE(two_shot, UCC_MESH_TWO_SHOT);
ROUTE(direct, UCC_MESH_DIRECT);
