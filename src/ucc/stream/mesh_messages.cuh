/* A group's sends and receives in a mesh, all at once. Each block has one lane of one link, and
 * takes that link's messages in order.
 *
 * A sender offers chunks, and the receiver copies each from where the offer says: the sender's own
 * buffer, a ring to which that was copied, or with address 0 a slot in the receiver's arena. */
#include "ucc/stream/mesh.cuh"

namespace ucc_mesh_kernel
{

struct Lane {
    const ucc_mesh_messages_t &all;
    const ucc_mesh_t &mesh;
    const unsigned peer, index;

    __device__ ucc_lane_t &here() const { return own(mesh).lanes[peer * all.lanes + index]; }

    __device__ ucc_lane_t &there() const
    {
        return mesh.arenas[peer]->lanes[mesh.rank * all.lanes + index];
    }

    __device__ char *slot(unsigned from, unsigned to, uint32_t count) const
    {
        return mesh.arenas[to]->slots + (from * UCC_MESH_DEPTH + count % UCC_MESH_DEPTH) * all.slot;
    }
};

static __device__ __noinline__ void copy_chunk(char *to, const char *from, size_t bytes)
{
    weft_copy(to, from, bytes, threadIdx.x, UCC_GPU_THREADS);
}

/* Waits until at most `left` of the chunks that were sent have yet to be taken. */
DEVICE bool drain(const Lane &lane, uint32_t sent, uint32_t left)
{
    bool has_failed = false;
    if (!threadIdx.x) {
        const uint32_t *taken = &lane.here().taken_there;
        has_failed = !await(lane.mesh, lane.peer, [&] { return sent - weft_load(taken) <= left; });
        weft_fence(lane.mesh.is_one_gpu);
    }
    return !__syncthreads_or(has_failed);
}

DEVICE bool send_part(const Lane &lane, const ucc_message_t &message, size_t at, size_t end,
                      uint32_t &sent)
{
    const ucc_mesh_messages_t &all = lane.all;
    const bool is_short = ucc_message_is_short(&all, message.length);
    do {
        size_t bytes = end - at, seen = message.seen + at;
        if (!drain(lane, sent, UCC_MESH_DEPTH - 1))
            return false;
        if (!message.is_mapped) {
            size_t place =
                (lane.peer * all.lanes + lane.index) * UCC_MESH_DEPTH + sent % UCC_MESH_DEPTH;
            bytes = is_short ? bytes : min(bytes, (size_t)all.chunk);
            seen = is_short ? 0 : message.seen + place * all.chunk;
            copy_chunk(is_short ? lane.slot(lane.mesh.rank, lane.peer, sent)
                                : all.rings + place * all.chunk,
                       message.buffer + at, bytes);
            __syncthreads();
        }
        if (!threadIdx.x) {
            weft_fence(lane.mesh.is_one_gpu); /* pairs with the first in receive_part() */
            post(lane.there().offers[sent % UCC_MESH_DEPTH], flag_of(sent), message.length, seen,
                 bytes);
        }
        sent++;
        at += bytes;
    } while (at < end);
    return is_short || drain(lane, sent, 0);
}

DEVICE bool receive_part(const Lane &lane, const ucc_message_t &message, size_t at, size_t end,
                         uint32_t &taken)
{
    __shared__ uint64_t seen, length;
    do {
        bool has_failed = false;
        if (!threadIdx.x) {
            uint64_t words[3];
            has_failed = !collect(lane.mesh, lane.peer, lane.here().offers[taken % UCC_MESH_DEPTH],
                                  flag_of(taken), message.length, true, words);
            seen = words[1], length = words[2];
            weft_fence(lane.mesh.is_one_gpu);
        }
        if (__syncthreads_or(has_failed))
            return false;
        size_t bytes = min(end - at, (size_t)length);
        copy_chunk(message.buffer + at,
                   seen ? (const char *)seen : lane.slot(lane.peer, lane.mesh.rank, taken), bytes);
        __syncthreads();
        taken++;
        at += bytes;
        if (!threadIdx.x) {
            weft_fence(lane.mesh.is_one_gpu); /* pairs with the one in drain() */
            /* A sender that has quit may have changed its buffer during the copy. */
            if (!seen ||
                await(lane.mesh, lane.peer, [&] { return !has_quit(lane.mesh, lane.peer); }))
                weft_store(&lane.there().taken_there, taken);
        }
    } while (at < end);
    return true;
}

} // namespace ucc_mesh_kernel

extern "C" __global__ void __launch_bounds__(UCC_GPU_THREADS, 4)
    weft_messages(const UCC_IN_PLACE ucc_mesh_messages_t all)
{
    using namespace ucc_mesh_kernel;
    follow();
    const unsigned link = all.links[blockIdx.x / all.busy_lanes];
    const Lane lane = { all, all.mesh, link / 2, blockIdx.x % all.busy_lanes };
    uint32_t &counter = link % 2 ? lane.here().sent : lane.here().taken, count = counter;
    bool is_good = !__syncthreads_or(has_quit(all.mesh, all.mesh.rank));

#pragma unroll 1
    for (size_t i = 0; is_good && i < all.count; i++) {
        const ucc_message_t message =
            i < UCC_INLINE_MESSAGES ? all.first[i] : all.more[i - UCC_INLINE_MESSAGES];
        const size_t length = message.length, lanes = ucc_message_lanes(&all, length);
        if (message.link != link || lane.index >= lanes)
            continue;
        size_t part = (length / lanes + 128) / 128 * 128;
        size_t at = min(lane.index * part, length), end = min(at + part, length);
        is_good = link % 2 ? send_part(lane, message, at, end, count)
                           : receive_part(lane, message, at, end, count);
    }
    if (!threadIdx.x)
        counter = count;
}
