/* Teams that the library makes of another team's ranks. They belong to that team, and all of this
 * is called under the context's lock.
 *
 * A part carries one stage of the hierarchy. Its calls are made within a call of the whole, whose
 * signature they bear, and with which they fail. A subset carries the calls of one active set and
 * tag. It has a queue of its own, since the ranks outside it do not make those calls. A siding is a
 * late team of all ranks, for calls that have an order only among themselves. */
#ifndef UCC_SUBTEAM_H
#define UCC_SUBTEAM_H

#include "ucc/team.h"

/* Gives a team its parts if it has several hosts, and several ranks on one of them. */
ucc_status_t ucc_parts_open(ucc_team_t *team);

/* A started request of a part, which lacks only its call. */
ucc_request_t ucc_request_within(const ucc_request_t *outer, ucc_team_t *part,
                                 const ucc_algorithm_t *algorithm);

/* Runs such a request as far as it gets without waiting. */
ucc_status_t ucc_request_advance(ucc_request_t *outer, ucc_request_t *inner);

/* Finds or makes the subset for arguments that have an active set, and renumbers their root. */
ucc_status_t ucc_subset_for(ucc_team_t *team, ucc_coll_args_t *args, ucc_team_t **subset);

/* Finds or makes the siding of that name. */
ucc_status_t ucc_siding_for(ucc_team_t *team, uint64_t name, ucc_team_t **siding);

/* Makes a subset, once, of the ranks at these places in the team's order. One is the own. */
ucc_status_t ucc_subset_by_place(ucc_team_t *team, unsigned first, unsigned stride, unsigned size,
                                 ucc_team_t **subset);

#endif
