/* Reductions of host memory, by the rules of tree.h. Buffers may have any alignment. */
#ifndef UCC_REDUCE_H
#define UCC_REDUCE_H

#include "ucc/float8.h"
#include "ucs/cpu.h"

/* The loops for one type and operator. Lengths are bytes. */
typedef struct ucc_kernel {
    /* out = in[0] op in[1], and out = (in[0] op in[1]) op (in[2] op in[3]). */
    void (*pair)(void *out, const void *const *in, size_t length);
    void (*quad)(void *out, const void *const *in, size_t length);
    /* Unless these are NULL, the above work on another type, `growth` times as wide. `length` is
     * of the elements; `divisor` is the number of ranks for an average, and else 1. */
    void (*widen)(void *out, const void *in, size_t length, unsigned divisor);
    void (*narrow)(void *out, const void *in, size_t length, unsigned divisor);
    uint8_t growth;
    bool averages;
} ucc_kernel_t;

/* All the loops for one instruction set. */
typedef struct ucc_kernels {
    ucc_kernel_t by_type[UCC_TYPES][UCC_OP_LAST];
} ucc_kernels_t;

/* `simd` is one that the processor has. */
const ucc_kernels_t *ucc_kernels_for(ucs_simd_t simd);

/* NULL if the operator does not apply to the type. Both are in range. */
const ucc_kernel_t *ucc_kernel_find(const ucc_kernels_t *kernels, unsigned type, unsigned op);

/* Evaluates the tree over n >= 2 operands. `out` may be one of them. */
void ucc_reduce(const ucc_kernel_t *kernel, void *out, const void *const *in, unsigned n,
                size_t length);

/* The same for a team on several hosts: host h has the operands from starts[h] up to
 * starts[h + 1]. */
void ucc_reduce_hosts(const ucc_kernel_t *kernel, void *out, const void *const *in,
                      const unsigned *starts, unsigned hosts, size_t length);

/* For a kernel that widens, these begin and end a reduction over `ranks` whose partial results
 * are kept wide. `length` is of the elements. */
void ucc_widen(const ucc_kernel_t *kernel, void *out, const void *in, size_t length,
               unsigned ranks);
void ucc_narrow(const ucc_kernel_t *kernel, void *out, const void *in, size_t length,
                unsigned ranks);

#endif
