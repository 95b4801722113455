/* The processor: what it can do, and how much of it this process may use. */
#ifndef UCS_CPU_H
#define UCS_CPU_H

#include "ucs/base.h"

/* Vector instruction sets. Each includes those before it. */
typedef enum { UCS_SIMD_BASE, UCS_SIMD_AVX2, UCS_SIMD_AVX512, UCS_SIMD_AUTO } ucs_simd_t;

/* The widest that the processor and the kernel support. */
ucs_simd_t ucs_cpu_simd(void);

/* Whether the last cache is spread over a mesh, as in Xeons. There a line takes about as long
 * from another core, or from that cache, as from memory. */
bool ucs_cpu_has_mesh(void);

/* Whether only groups of cores share a last cache, as in AMD's processors. */
bool ucs_cpu_has_clusters(void);

/* Whether ucs_cache_overwrite() takes lines from another core without waiting for each, as on
 * AMD's processors since Zen 5. A copy through shared memory then beats the kernel's. */
bool ucs_cpu_overwrites_quickly(void);

/* The bytes of all of a processor's last caches together; typical ones if unknown. */
size_t ucs_cpu_shared_cache(void);

/* The bytes of cache that each of so many busy processes can count on to be nearer than memory. */
size_t ucs_cpu_near_cache(unsigned processes);

/* How many whole cores' worth of time the process's cgroups allow, at least 1; UINT_MAX without
 * a quota. `root` stands before /proc and /sys, and is "" but in tests. */
unsigned ucs_cpu_quota(const char *root);

/* For one turn of a spinning wait. Without it the processor runs many turns ahead, and has to
 * undo them all when the wait ends. */
UCS_INLINE void ucs_cpu_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* memcpy to lines that another core has read, for at least UCS_LEAST_OVERWRITE bytes. It does not
 * fetch those that it replaces whole. A part of a line at the front is written last. */
#define UCS_LEAST_OVERWRITE 2048
void ucs_cache_overwrite(void *to, const void *from, size_t length);

/* The same for zeros, over whole lines. */
void ucs_cache_wipe(void *lines, size_t length);

void ucs_copy_in_steps(void *to, const void *from, size_t length);

/* Some of AMD's processors take ten times as long over a string copy that goes less than 32 bytes
 * forward within a page. */
UCS_INLINE bool ucs_string_copy_stalls(const void *to, const void *from)
{
    return ((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 31;
}

/* ucs_copy(), between places that stay the same from call to call. */
UCS_INLINE void ucs_copy_steadily(void *to, const void *from, size_t length)
{
    if (ucs_unlikely(length >= UCS_LEAST_OVERWRITE && ucs_string_copy_stalls(to, from)))
        ucs_copy_in_steps(to, from, length);
    else
        ucs_copy(to, from, length);
}

UCS_INLINE void ucs_copy_for_reader(void *to, const void *from, size_t length)
{
    if (length < UCS_LEAST_OVERWRITE)
        ucs_copy(to, from, length);
    else
        ucs_cache_overwrite(to, from, length);
}

/* Hints about the cache lines of a range. Neither changes what memory holds. */

/* This core will read them next. */
UCS_INLINE void ucs_cache_fetch(const void *address, size_t length)
{
    for (size_t at = 0; at < length; at += UCS_CACHE_LINE)
        __builtin_prefetch((const char *)address + at);
}

/* This core will write them next. */
UCS_INLINE void ucs_cache_claim(const void *address, size_t length)
{
    for (size_t at = 0; at < length; at += UCS_CACHE_LINE)
#ifdef __x86_64__
        __asm__ volatile("prefetchw %0" : : "m"(((const char *)address)[at]));
#else
        __builtin_prefetch((const char *)address + at, 1);
#endif
}

/* Another core will read them next. */
UCS_INLINE void ucs_cache_offer(const void *address, size_t length)
{
#ifdef __x86_64__
    /* A processor without the instruction takes it for a no-op. */
    for (size_t at = 0; at < length; at += UCS_CACHE_LINE)
        __asm__ volatile("cldemote %0" : : "m"(((const char *)address)[at]) : "memory");
#else
    (void)address, (void)length;
#endif
}

#endif
