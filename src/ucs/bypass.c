#include "ucs/bypass.h"

/* The processor's own prefetching stops at the end of each page. */
#define AHEAD 3072

static void copy_and_refill(char *out, char *box, const char *refill, size_t at, size_t end)
{
    memcpy(out + at, box + at, end - at);
    if (refill)
        memcpy(box + at, refill + at, end - at);
}

/* Macro arguments here are attributes and types, which parentheses cannot enclose. */
// NOLINTBEGIN(bugprone-macro-parentheses)

/* One loop, so that the waits for another core and for memory overlap. */
#define STREAMER(name, TARGET, vector_t, STORE)                                                    \
    static TARGET void name(void *to, void *shared, const void *from, size_t length)               \
    {                                                                                              \
        typedef vector_t loose_t __attribute__((aligned(1), may_alias));                           \
        char *out = to, *box = shared;                                                             \
        const char *refill = from;                                                                 \
        size_t at = ucs_min(-(uintptr_t)out % UCS_CACHE_LINE, length);                             \
        const size_t end = length - (length - at) % UCS_CACHE_LINE;                                \
        copy_and_refill(out, box, refill, 0, at);                                                  \
        for (; at < end; at += sizeof(vector_t)) {                                                 \
            if (at + AHEAD < end)                                                                  \
                __builtin_prefetch(box + at + AHEAD, 0, 2);                                        \
            STORE((vector_t *)(out + at), *(const loose_t *)(box + at));                           \
            if (refill)                                                                            \
                *(loose_t *)(box + at) = *(const loose_t *)(refill + at);                          \
        }                                                                                          \
        copy_and_refill(out, box, refill, end, length);                                            \
    }

// NOLINTEND(bugprone-macro-parentheses)

/* A sanitizer sees only ordinary stores. */
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#include <immintrin.h>

STREAMER(stream_base, , __m128i, _mm_stream_si128)
STREAMER(stream_avx2, __attribute__((target("avx2"))), __m256i, _mm256_stream_si256)
STREAMER(stream_avx512, __attribute__((target("avx512f"))), __m512i, _mm512_stream_si512)

ucs_streamer_t ucs_streamer_for(ucs_simd_t simd)
{
    return simd == UCS_SIMD_BASE   ? stream_base
           : simd == UCS_SIMD_AVX2 ? stream_avx2
                                   : stream_avx512;
}
#else
typedef char bytes_t __attribute__((vector_size(16)));
#define ASSIGN(address, vector) (*(address) = (vector))

STREAMER(stream_base, , bytes_t, ASSIGN)

ucs_streamer_t ucs_streamer_for(ucs_simd_t simd)
{
    (void)simd;
    return stream_base;
}
#endif

void ucs_cache_bypass(void *to, const void *from, size_t length)
{
    const size_t front = -(uintptr_t)to % UCS_CACHE_LINE;

    ucs_streamer_for(ucs_cpu_simd())((char *)to + front, (char *)from + front, NULL,
                                     length - front);
    ucs_stream_fence();
    memcpy(to, from, front);
}

/* Source and copy share the cache, and the peer is likely to be busy too. */
static bool pays_to_bypass(size_t whole)
{
#ifdef __x86_64__
    return whole >= ucs_cpu_near_cache(2) / 4 * 3;
#else
    (void)whole;
    return false; /* no streamer has stores that bypass */
#endif
}

void ucs_copy_long_part(void *to, const void *from, size_t length, size_t whole)
{
    if (!pays_to_bypass(whole)) {
        memcpy(to, from, length);
        return;
    }
    ucs_stream_fence(); /* such stores could pass an earlier put, across a worker's fence */
    ucs_cache_bypass(to, from, length - 1);
    ((char *)to)[length - 1] = ((const char *)from)[length - 1];
}
