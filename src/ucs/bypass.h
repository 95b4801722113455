/* Copies whose stores go past the caches, straight to memory. */
#ifndef UCS_BYPASS_H
#define UCS_BYPASS_H

#include "ucs/cpu.h"

/* Copies `box` to `out` past the caches, and then, unless it is NULL, `refill` to `box`. */
typedef void (*ucs_streamer_t)(void *out, void *box, const void *refill, size_t length);

/* `simd` is one that the processor has. */
ucs_streamer_t ucs_streamer_for(ucs_simd_t simd);

/* Orders a streamer's stores with others, before or after them. */
UCS_INLINE void ucs_stream_fence(void)
{
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

/* As ucs_cache_overwrite(), but whole lines go to memory. Later stores do not overtake them. */
void ucs_cache_bypass(void *to, const void *from, size_t length);

void ucs_copy_long_part(void *to, const void *from, size_t length, size_t whole);

/* memcpy of a part of `whole` bytes that this core copies. If those would only wipe its cache, it
 * bypasses that, and writes the last byte last. memcpy cannot know of the other parts, and judges
 * by a cache that on a mesh is no nearer than memory. */
UCS_INLINE void ucs_copy_part(void *to, const void *from, size_t length, size_t whole)
{
    if (ucs_likely(whole < 1 << 20 || length <= UCS_LEAST_OVERWRITE))
        ucs_copy(to, from, length);
    else
        ucs_copy_long_part(to, from, length, whole);
}

#endif
