/* How kernels walk over memory and move it: a pack at a time, at any alignment. */
#ifndef UCC_GPU_PACKS_CUH
#define UCC_GPU_PACKS_CUH

#ifdef __HIPCC__
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#else
#include <cuda_fp16.h>
#endif

#include "ucc/gpu/kernel.h"

#define DEVICE static __device__ __forceinline__

/* Of a kernel's argument: references to it make no copy for each thread. */
#ifdef __NVCC__
#define UCC_IN_PLACE __grid_constant__
#else
#define UCC_IN_PLACE
#endif

namespace ucc_gpu
{

/* For about that long. */
DEVICE void nap(unsigned nanoseconds)
{
#ifdef __HIPCC__
    for (unsigned slept = 0; slept < nanoseconds; slept += 500)
        __builtin_amdgcn_s_sleep(14); /* times 64 cycles */
#else
    __nanosleep(nanoseconds);
#endif
}

/* A short or misaligned pack takes a slower way, which all types share. One that starts `lead`
 * bytes before a word is three whole words, and four bytes that lie before and after those. */

DEVICE uint4 load_words(const unsigned *words, unsigned bytes)
{
    return make_uint4(words[0], bytes > 4 ? words[1] : 0, bytes > 8 ? words[2] : 0,
                      bytes > 12 ? words[3] : 0);
}

static __device__ __noinline__ uint4 load_odd(const char *from, unsigned bytes)
{
    unsigned lead = -(uintptr_t)from % 4, up = 8 * lead, down = 32 - up, loose = 0;
    const unsigned *words = (const unsigned *)(from + lead);
    if (!lead && bytes % 4 == 0)
        return load_words(words, bytes);
    if (bytes < UCC_GPU_PACK) {
        uint4 pack = {};
        memcpy(&pack, from, bytes);
        return pack;
    }
    unsigned a = words[0], b = words[1], c = words[2];
#pragma unroll
    for (unsigned i = 0; i < 4; i++)
        loose |= (unsigned)(uint8_t)from[i < lead ? i : 12 + i] << 8 * i;
    return make_uint4(loose << down >> down | a << up, a >> down | b << up, b >> down | c << up,
                      c >> down | loose >> up << up);
}

static __device__ __noinline__ void store_odd(char *to, uint4 pack, unsigned bytes)
{
    unsigned lead = -(uintptr_t)to % 4, down = 8 * lead, up = 32 - down;
    unsigned *words = (unsigned *)(to + lead);
    if (!lead && bytes % 4 == 0) {
        const unsigned held[] = { pack.x, pack.y, pack.z, pack.w };
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            if (4 * i < bytes)
                words[i] = held[i];
    } else if (bytes < UCC_GPU_PACK) {
        uint4 copy = pack;
        memcpy(to, &copy, bytes);
    } else {
        words[0] = pack.x >> down | pack.y << up;
        words[1] = pack.y >> down | pack.z << up;
        words[2] = pack.z >> down | pack.w << up;
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            to[i < lead ? i : 12 + i] = (char)((i < lead ? pack.x : pack.w) >> 8 * i);
    }
}

DEVICE bool is_whole(const char *address, unsigned bytes)
{
    return ((uintptr_t)address | bytes) % UCC_GPU_PACK == 0;
}

/* These take from 1 to UCC_GPU_PACK bytes. */

DEVICE uint4 load(const char *from, unsigned bytes)
{
    return is_whole(from, bytes) ? *(const uint4 *)from : load_odd(from, bytes);
}

/* For a short call. A last pack of whole words then takes the way of the others in its warp. */
DEVICE uint4 load_soon(const char *from, unsigned bytes)
{
    return ((uintptr_t)from | bytes) % 4 ? load_odd(from, bytes)
                                         : load_words((const unsigned *)from, bytes);
}

DEVICE void store(char *to, uint4 pack, unsigned bytes)
{
    if (is_whole(to, bytes))
        *(uint4 *)to = pack;
    else
        store_odd(to, pack, bytes);
}

template <class To, class From>
DEVICE To bits_as(From from)
{
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
}

/* The threads that share some work, and this one's number among them. */
struct Crew {
    unsigned thread, threads;
};

DEVICE Crew whole_grid()
{
    return { blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x };
}

/* Shares `rows` rows of `length` bytes among the threads of a crew, in steps of `step` bytes. It
 * calls work(row, at, bytes) for each of this thread's, with at most UCC_GPU_PACK as `bytes`. */
template <unsigned step = UCC_GPU_PACK, class Work>
DEVICE void for_each_pack(unsigned rows, size_t length, Work work, Crew crew = whole_grid())
{
    /* Each row starts on a whole cache line's worth of threads. */
    size_t span = (length + 127) / 128 * 128, stride = (size_t)crew.threads * step;
    size_t at = (size_t)crew.thread * step;
#pragma unroll 1
    for (unsigned row = 0; row < rows; row++, at -= span)
#pragma unroll 1
        for (; at < span; at += stride)
            if (at < length)
                work(row, at, length - at < UCC_GPU_PACK ? (unsigned)(length - at) : UCC_GPU_PACK);
}

} // namespace ucc_gpu

#endif
