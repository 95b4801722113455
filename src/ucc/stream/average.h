/* The kernel that begins and ends an average whose sum is taken in several steps. C, CUDA and HIP
 * include this. */
#ifndef UCC_STREAM_AVERAGE_H
#define UCC_STREAM_AVERAGE_H

#include "ucc/gpu/kernel.h"

#define UCC_AVERAGE_KERNEL "weft_average"
#define UCC_AVERAGE_RANKS 65536 /* the most whose sum of 16-bit integers fits its terms */

typedef struct ucc_average {
    bool begins; /* it makes terms of the elements; otherwise elements of the terms' sums */
    char *elements, *terms;
    size_t bytes;            /* of the elements */
    ucc_datatype_t datatype; /* a real one of at most 64 bits */
    unsigned ranks;
} ucc_average_t;

#endif
