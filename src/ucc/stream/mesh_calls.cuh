/* Any collective in a mesh, by one kernel on each rank.
 *
 * - One shot: a rank sends each other its whole input, in packets.
 * - Two shots: it sends each a slice, and then all who need it the result of its own slice.
 * - Direct: the letters name the ranks' buffers, and each rank does a share of the work on them.
 *
 * With packets, a block works on the same tiles in every step, which makes calls in place safe. */
#include "ucc/stream/mesh.cuh"

namespace ucc_mesh_kernel
{

using namespace ucc_gpu;

DEVICE ucc_gpu_job_t &block_job()
{
    __shared__ ucc_gpu_job_t job;
    return job;
}

/* The kernel's one copy of all types and operators. */
static __device__ __noinline__ void reduce_job(Crew crew)
{
    reduce_any(block_job(), crew);
}

struct Call {
    const ucc_mesh_call_t &args;
    const ucc_mesh_t &mesh;
    const unsigned kind, root, me;
    unsigned count;

    __device__ bool is(unsigned kinds) const { return kind & kinds; }
    __device__ bool is_sliced() const { return args.is_sliced; }
    __device__ ucc_half_t &half(unsigned rank) const
    {
        return mesh.arenas[rank]->halves[count % 2];
    }

    __device__ bool reduces() const
    {
        return is(UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_REDUCE_SCATTER);
    }

    /* The bytes of the piece that a rank works on. */
    __device__ size_t start(unsigned rank) const
    {
        return is_sliced() ? min(rank * args.slice, args.piece) : 0;
    }

    __device__ size_t length(unsigned rank) const
    {
        return min(args.slice, args.piece - start(rank));
    }

    __device__ size_t stride(ucc_stream_word_t word) const
    {
        return word.is_staged ? args.piece : (size_t)word.block;
    }
};

/* --- Packets --- */

DEVICE bool gives(const Call &call, unsigned rank)
{
    return !call.is(UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_SCATTER) || rank == call.root;
}

DEVICE bool takes(const Call &call, unsigned rank)
{
    return !call.is(UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_GATHER) || rank == call.root;
}

DEVICE const char *input_for(const Call &call, unsigned to)
{
    bool scatters =
        call.is(UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_ALLTOALL);
    return call.args.src + (scatters ? to * call.stride(call.args.word) : call.start(to));
}

DEVICE char *output_from(const Call &call, unsigned from)
{
    bool gathers = call.is(UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_ALLTOALL);
    return call.args.dst + (gathers ? from * call.stride(call.args.word) : call.start(from));
}

DEVICE weft_packet_t *inbox(const Call &call, unsigned shot, unsigned from, unsigned to,
                            unsigned at)
{
    unsigned row = shot * (call.mesh.ranks - 1) + from - (from > to);
    return call.half(to).packets + (row * (((unsigned)call.args.slice + 31) & ~31u) + at) / 8;
}

DEVICE void send(const Call &call, unsigned shot, unsigned to, unsigned at, uint4 pack)
{
    weft_packet_t *packets = inbox(call, shot, call.me, to, at);
    weft_packet_write(packets, (uint64_t)pack.y << 32 | pack.x, flag_of(call.count));
    weft_packet_write(packets + 1, (uint64_t)pack.w << 32 | pack.z, flag_of(call.count));
}

DEVICE uint4 receive(const Call &call, unsigned shot, unsigned from, unsigned at, bool &has_failed)
{
    const weft_packet_t *packets = inbox(call, shot, from, call.me, at);
    uint64_t words[2];
    has_failed |= !await(call.mesh, from,
                         [&] { return weft_packet_poll<2>(packets, flag_of(call.count), words); });
    return make_uint4(words[0], words[0] >> 32, words[1], words[1] >> 32);
}

template <class Work>
DEVICE void for_each_tile(const Call &call, Work work)
{
#pragma unroll 1
    for (unsigned tile = blockIdx.x * call.args.tile; tile < call.args.slice;
         tile += gridDim.x * call.args.tile)
        work(tile);
}

/* Calls work(rank, at, bytes) for each pack that a tile has in the slice of that rank, or of this
 * one if `is_own`. */
template <class Work>
DEVICE void for_each_rank(const Call &call, unsigned tile, bool is_own, Work work)
{
    unsigned size = call.args.tile;
    if (threadIdx.x >= UCC_MESH_PACKERS)
        return;
#pragma unroll 1
    for (unsigned i = threadIdx.x * UCC_GPU_PACK; i < call.mesh.ranks * size;
         i += UCC_MESH_PACKERS * UCC_GPU_PACK) {
        unsigned rank = i / size, at = tile + i % size;
        unsigned length = (unsigned)call.length(is_own ? call.me : rank);
        if (at < length)
            work(rank, at, min(length - at, (unsigned)UCC_GPU_PACK));
    }
}

/* The input's load does not wait for that of `is_out`. */
DEVICE void send_input(const Call &call, bool is_out)
{
    for_each_tile(call, [&](unsigned tile) {
        for_each_rank(call, tile, false, [&](unsigned to, unsigned at, unsigned bytes) {
            if (to == call.me || !gives(call, call.me) || !(call.is_sliced() || takes(call, to)))
                return;
            uint4 pack = load_soon(input_for(call, to) + at, bytes);
            if (!is_out)
                send(call, 0, to, at, pack);
        });
    });
}

/* Gathers a tile of each rank in shared memory, unless it can go straight to the output. */
DEVICE bool take_tile(const Call &call, unsigned tile, bool has_failed)
{
    __shared__ uint4 rows[UCC_MESH_TILE / UCC_GPU_PACK];
    const unsigned size = call.args.tile, length = (unsigned)call.length(call.me);
    auto in_row = [&](unsigned rank, unsigned at) -> uint4 & {
        return rows[(rank * size + at - tile) / UCC_GPU_PACK];
    };
    bool is_through = !call.reduces() && !call.is_sliced();
    if (tile >= length)
        return true;
    for_each_rank(call, tile, true, [&](unsigned from, unsigned at, unsigned bytes) {
        if (!gives(call, from))
            return;
        uint4 pack = from == call.me ? load_soon(input_for(call, from) + at, bytes)
                                     : receive(call, 0, from, at, has_failed);
        if (is_through)
            store(output_from(call, from) + at, pack, bytes);
        else
            in_row(from, at) = pack;
    });
    if (is_through)
        return true;

    ucc_gpu_job_t &job = block_job();
    if (threadIdx.x < call.mesh.ranks) {
        char *row = (char *)&in_row(threadIdx.x, tile);
        job.buffers[threadIdx.x] = { row, call.is_sliced() ? row : call.args.dst + tile, 0, 0 };
        if (!threadIdx.x)
            job.bytes = min(length - tile, size);
    }
    /* A rank that has failed must pass nothing on. */
    if (__syncthreads_or(has_failed))
        return false;
    if (call.reduces()) {
        let_next_start();
        reduce_job({ threadIdx.x, UCC_GPU_THREADS });
    }
    __syncthreads();
    if (!call.is_sliced())
        return true;
    for_each_rank(call, tile, true, [&](unsigned to, unsigned at, unsigned bytes) {
        uint4 pack = in_row(call.root, at);
        if (takes(call, to) && to == call.me)
            store(output_from(call, to) + at, pack, bytes);
        else if (takes(call, to))
            send(call, 1, to, at, pack);
    });
    __syncthreads();
    return true;
}

DEVICE void take_packets(const Call &call, bool has_failed)
{
    bool goes_on = call.is_sliced() || takes(call, call.me);
    for_each_tile(call,
                  [&](unsigned tile) { goes_on = goes_on && take_tile(call, tile, has_failed); });
    has_failed |= !goes_on;
    if (!call.is_sliced() || !takes(call, call.me))
        return;
    for_each_tile(call, [&](unsigned tile) {
        for_each_rank(call, tile, false, [&](unsigned from, unsigned at, unsigned bytes) {
            if (from != call.me && !has_failed)
                store(output_from(call, from) + at, receive(call, 1, from, at, has_failed), bytes);
        });
    });
}

/* --- Direct. The job has all ranks' buffers, from this rank's slice on. --- */

/* Each of two ranks moves half of both their blocks, which in place land on each other. */
DEVICE void swap_halves(const ucc_gpu_job_t &job, unsigned me, unsigned other)
{
    size_t half = other == me ? job.bytes : job.bytes / 256 * 128, start = me <= other ? 0 : half;
    const char *out = sent(job, me, other) + start, *in = sent(job, other, me) + start;
    char *there = received(job, me, other) + start, *here = received(job, other, me) + start;
    if (out != there)
        for_each_pack(1, me <= other ? half : job.bytes - half,
                      [&](unsigned, size_t at, unsigned bytes) {
                          uint4 going = load(out + at, bytes);
                          if (other != me)
                              store(here + at, load(in + at, bytes), bytes);
                          store(there + at, going, bytes);
                      });
}

DEVICE void work_directly(const Call &call)
{
    const ucc_gpu_job_t &job = block_job();
    const Crew grid = whole_grid();
    const unsigned me = call.me, root = call.root;
    if (call.reduces()) {
        reduce_job(grid);
    } else if (call.is(UCC_COLL_TYPE_ALLTOALL)) {
#pragma unroll 1
        for (unsigned step = 0; step < job.ranks; step++)
            swap_halves(job, me, (me + step) % job.ranks);
    } else if (call.is(UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_ALLGATHER)) {
        spread(job);
    } else {
        bool gathers = call.is(UCC_COLL_TYPE_GATHER);
        const char *from = gathers ? sent(job, me, 0) : sent(job, root, me);
        char *to = gathers ? received(job, me, root) : received(job, 0, me);
        if (to != from)
            weft_copy(to, from, job.bytes, grid.thread, grid.threads);
    }
}

/* --- The frame --- */

/* A rank's share of a reduce-scatter is a reduction to itself, and of an allgather a broadcast. */
DEVICE void describe(const Call &call, ucc_gpu_job_t &job)
{
    bool is_direct = call.args.method == UCC_MESH_DIRECT;
    bool is_own_row = call.is(UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_ALLGATHER);
    job.kind = !call.reduces()                                 ? UCC_COLL_TYPE_BCAST
               : is_direct && call.is(UCC_COLL_TYPE_ALLREDUCE) ? UCC_COLL_TYPE_ALLREDUCE
                                                               : UCC_COLL_TYPE_REDUCE;
    job.root = is_own_row ? call.me : call.root;
    job.ranks = call.mesh.ranks;
    job.op = (ucc_reduction_op_t)call.args.word.op;
    job.datatype = call.args.datatype;
    if (is_direct)
        job.bytes = call.length(call.me);
}

/* False unless that rank has come with the same call. */
DEVICE bool meet(const Call &call, unsigned peer)
{
    const ucc_mesh_call_t &args = call.args;
    uint64_t words[3] = { args.word.bits, (uintptr_t)args.src, (uintptr_t)args.dst };
    if (peer != call.me && !collect(call.mesh, peer, call.half(call.me).letters[peer],
                                    flag_of(call.count), args.word.bits, false, words))
        return false;
    if (args.method != UCC_MESH_DIRECT)
        return true;
    ucc_stream_word_t word;
    word.bits = words[0];
    size_t stride = call.stride(word), start = call.start(call.me), row = call.me * stride;
    block_job().buffers[peer] = {
        (char *)(words[1] + (call.is(UCC_COLL_TYPE_REDUCE_SCATTER) ? row : start)),
        (char *)(words[2] + (call.is(UCC_COLL_TYPE_ALLGATHER) ? row : start)), stride, stride
    };
    weft_fence(call.mesh.is_one_gpu); /* the peer's input was written before its kernel began */
    return true;
}

/* No rank may go on while another still uses its buffers. Each block waits for its like. One
 * that has quit did go on, and may have changed what this block was reading. */
DEVICE void part(const Call &call)
{
    const ucc_mesh_t &mesh = call.mesh;
    const unsigned peer = threadIdx.x, flag = flag_of(call.count);
    const bool is_peer = peer < mesh.ranks && peer != call.me;
    __syncthreads();
    if (is_peer) {
        weft_fence(mesh.is_one_gpu); /* pairs with the end of the peer's kernel */
        weft_store(&call.half(peer).farewells[blockIdx.x][call.me], flag);
    }
    __syncthreads();
    const uint32_t *farewell = call.half(call.me).farewells[blockIdx.x];
    if (is_peer)
        await(mesh, peer, [&] {
            bool is_void = has_quit(mesh, peer);
            return weft_load(farewell + peer) == flag && !is_void;
        });
}

/* No flag may stay until its number comes again. The block that ends last does this; peers next
 * write to the half after they have had the letter of this rank's next call. */
DEVICE void clear_half(const Call &call)
{
    const unsigned last = gridDim.x - 1;
    weft_fence(true);
    __syncthreads();
    if (__syncthreads_or(!threadIdx.x && atomicInc(&own(call.mesh).ended_blocks, last) == last))
        clear(&call.half(call.me), sizeof(ucc_half_t), { threadIdx.x, UCC_GPU_THREADS });
}

/* Between them a grid's blocks add 1 to the high half, so each finds it as it was. However early
 * a kernel starts, all blocks of the earlier ones have done this. */
DEVICE uint32_t count_call(const ucc_mesh_t &mesh)
{
    __shared__ uint32_t count;
    if (!threadIdx.x)
        count = atomicAdd(&own(mesh).calls, blockIdx.x ? 1 : (1ull << 32) - (gridDim.x - 1)) >> 32;
    __syncthreads();
    return count;
}

} // namespace ucc_mesh_kernel

extern "C" __global__ void __launch_bounds__(UCC_GPU_THREADS, 4)
    weft_mesh(const UCC_IN_PLACE ucc_mesh_call_t args)
{
    using namespace ucc_mesh_kernel;
    const ucc_mesh_t &mesh = args.mesh;
    Call call = { args, mesh, 1u << args.word.kind, (unsigned)args.word.root, mesh.rank };
    const bool is_direct = args.method == UCC_MESH_DIRECT;
    if (threadIdx.x == UCC_MESH_PACKERS)
        describe(call, block_job());
    call.count = count_call(mesh);
    follow();

    const bool is_out = has_quit(mesh, call.me);
    const unsigned peer = UCC_GPU_THREADS - 1 - threadIdx.x;
    if (!blockIdx.x && peer < mesh.ranks && peer != call.me && !is_out)
        post(call.half(peer).letters[call.me], flag_of(call.count), args.word.bits,
             args.seen[peer][0], args.seen[peer][1]);
    if (!is_direct)
        send_input(call, is_out);
    const bool has_met = !is_out && (peer >= mesh.ranks || meet(call, peer));
    if (!is_direct) {
        take_packets(call, !has_met);
    } else if (__syncthreads_and(has_met)) {
        work_directly(call);
        part(call);
    }
    if (number_of(call.count) % (1 << 20) < 2)
        clear_half(call);
}
