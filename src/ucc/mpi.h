/* What changes when the caller is an MPI library. */
#ifndef UCC_MPI_H
#define UCC_MPI_H

#include "ucc/context.h"

/* The calls in which MPI has all ranks pass the same type. */
#define UCC_SAFE_FOR_MPI (UCC_REDUCES | UCC_COLL_TYPE_BARRIER)

/* For each new team, before its members are read. */
void ucc_mpi_admit(ucc_team_t *team, const ucc_team_params_t *params);

#endif
