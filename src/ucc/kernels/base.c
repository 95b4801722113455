/* For what every processor of the architecture has. */
#define TARGET
#define TABLE ucc_kernels_base

#include "ucc/kernels/vector.h"
