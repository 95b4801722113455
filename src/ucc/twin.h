/* A team of the program's ranks in a threaded context of its own, so that a thread of ours can
 * drive it. It starts as zeros; close it after any result. */
#ifndef UCC_TWIN_H
#define UCC_TWIN_H

#include "ucc/team.h"
#include "ucs/settings.h"

typedef struct ucc_twin {
    ucc_context_h context;
    ucc_team_h team;
} ucc_twin_t;

/* Of the ranks of a channel; ucc_team_create_test() then tells when it is there. */
ucc_status_t ucc_twin_post(ucc_twin_t *twin, ucs_settings_t *settings, ucc_oob_coll_t channel);
/* Of a team's ranks. Collective, and waits for them all. */
ucc_status_t ucc_twin_open(ucc_twin_t *twin, ucc_team_t *team);
void ucc_twin_close(ucc_twin_t *twin);

#endif
