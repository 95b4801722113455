/* What kind of machine this is, in the words that the sections of a ucx.conf test for. */
#ifndef UCS_MACHINE_H
#define UCS_MACHINE_H

#include "ucs/system.h"

/* Each is "unknown" if it is. */
typedef struct {
    const char *cpu_vendor, *cpu_model;
    ucs_line_t product;
} ucs_machine_t;

ucs_machine_t ucs_machine(void);

#endif
