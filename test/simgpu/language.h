/* CUDA C++ for the host's compiler. The toolkit's own headers give the vector and half types. */
#ifndef SIMGPU_LANGUAGE_H
#define SIMGPU_LANGUAGE_H

#include "grid.h"

#include <cuda_fp16.h>
#include <vector_functions.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>

// NOLINTBEGIN(*-reserved-*,bugprone-macro-parentheses): the names are CUDA's
#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __shared__ static thread_local
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __grid_constant__

constexpr int warpSize = simgpu::WARP;

/* Makes an argument take the type that another one decides. */
template <class T>
using Same = std::common_type_t<T>;

template <class To, class From>
To simgpu_bits(From from)
{
    To to = {};
    memcpy(&to, &from, std::min(sizeof(to), sizeof(from)));
    return to;
}

// clang-format off
inline void __nanosleep(unsigned) { simgpu::let_others_run(); }
inline void __trap() { simgpu::fatal("a kernel trapped"); }
inline long long clock64() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

inline void __syncthreads() { simgpu::meet_block(false); }
inline int __syncthreads_count(int vote) { return simgpu::meet_block(vote); }
inline int __syncthreads_or(int vote) { return simgpu::meet_block(vote) != 0; }
inline int __syncthreads_and(int vote) { return simgpu::meet_block(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { simgpu::meet_warp(mask, 0); }

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __float_as_uint(float x) { return simgpu_bits<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return simgpu_bits<float>(x); }
inline long long __double_as_longlong(double x) { return simgpu_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return simgpu_bits<double>(x); }
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a ? b : a; }

template <class T> T __ldcv(const T *from) { return __threadfence_block(), *from; }
template <class T> T __ldcg(const T *from) { return __ldcv(from); }
template <class T> T __ldg(const T *from) { return *from; }
template <class T> void __stwt(T *to, Same<T> value) { *to = value, __threadfence_block(); }
template <class T> void __stcg(T *to, Same<T> value) { __stwt(to, value); }
// clang-format on

inline unsigned __ballot_sync(unsigned mask, int vote)
{
    const uint64_t *votes = simgpu::meet_warp(mask, vote != 0);
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < simgpu::WARP; lane++)
        ballot |= votes[lane] << lane;
    return ballot;
}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned from)
{
    return simgpu_bits<T>(simgpu::meet_warp(mask, simgpu_bits<uint64_t>(value))[from % warpSize]);
}

// clang-format off
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
// clang-format on

/* Defines an atomic function at each scope. `update` is the new value, in terms of `old`. */
#define SIMGPU_ATOMIC_AS(name, update, ...)                                                        \
    template <class T>                                                                             \
    T name(T *at, __VA_ARGS__)                                                                     \
    {                                                                                              \
        T old, next;                                                                               \
        __atomic_load(at, &old, __ATOMIC_RELAXED);                                                 \
        do                                                                                         \
            next = (update);                                                                       \
        while (!__atomic_compare_exchange(at, &old, &next, true, __ATOMIC_SEQ_CST,                 \
                                          __ATOMIC_RELAXED));                                      \
        return old;                                                                                \
    }
#define SIMGPU_ATOMIC(name, ...)                                                                   \
    SIMGPU_ATOMIC_AS(name, __VA_ARGS__)                                                            \
    SIMGPU_ATOMIC_AS(name##_block, __VA_ARGS__)                                                    \
    SIMGPU_ATOMIC_AS(name##_system, __VA_ARGS__)

SIMGPU_ATOMIC(atomicAdd, old + value, Same<T> value)
SIMGPU_ATOMIC(atomicSub, old - value, Same<T> value)
SIMGPU_ATOMIC(atomicExch, value, Same<T> value)
SIMGPU_ATOMIC(atomicMin, min(old, value), Same<T> value)
SIMGPU_ATOMIC(atomicMax, max(old, value), Same<T> value)
SIMGPU_ATOMIC(atomicAnd, (old & value), Same<T> value)
SIMGPU_ATOMIC(atomicOr, old | value, Same<T> value)
SIMGPU_ATOMIC(atomicInc, old >= limit ? 0 : old + 1, Same<T> limit)
SIMGPU_ATOMIC(atomicCAS, old == expected ? value : old, Same<T> expected, Same<T> value)
// NOLINTEND(*-reserved-*,bugprone-macro-parentheses)

#endif
