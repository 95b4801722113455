/* Spares most host buffers the question to a GPU driver, which takes 100 ns once it runs. */
#ifndef UCS_GPU_HOST_H
#define UCS_GPU_HOST_H

#include "ucs/base.h"

/* Both bounds of the main heap. The first stays past the second until ucs_heap_find() has run. */
extern uintptr_t ucs_heap_start;
/* NOLINTNEXTLINE(*-reserved-identifier) */
extern void *__curbrk; /* the C library's sbrk(0) */

void ucs_heap_find(void);

/* Each is true only for that memory as it is at this moment. */

UCS_INLINE bool ucs_is_heap(const void *address)
{
    return (uintptr_t)address >= ucs_heap_start && (uintptr_t)address < (uintptr_t)__curbrk;
}

/* The calling thread's. */
bool ucs_is_stack(const void *address);

#endif
