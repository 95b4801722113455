/* Teams that are only imagined: what they would choose, and what their plans would do. A real
 * context lends them its settings and its transports' costs. */
#ifndef UCC_SIM_SIM_H
#define UCC_SIM_SIM_H

#include <ucc/api/ucc.h>

#include <stdbool.h>

#define UCC_SIM_MAX_RANKS 16384

typedef struct ucc_layout {
    unsigned size;         /* 1 to UCC_SIM_MAX_RANKS */
    const unsigned *hosts; /* by rank; any numbers */
} ucc_layout_t;

/* Reductions sum float32. A V form's blocks have 0, 1 or 2 times the stated bytes. */
typedef struct ucc_trial {
    ucc_coll_type_t kind;
    size_t block_bytes; /* that one rank has for one other */
    unsigned root;
} ucc_trial_t;

typedef struct ucc_outcome {
    const char *algorithm;
    unsigned steps;                     /* the longest chain of messages that wait for each other */
    uint64_t messages, bytes;           /* of all ranks */
    uint64_t rank_messages, rank_bytes; /* the most that one rank sends */
    uint64_t network_messages, network_bytes; /* those that leave a host */
    unsigned turns; /* the longest chain of sends between hosts, if a rank makes one at a time */
} ucc_outcome_t;

/* Runs a collective on every rank of a layout, with the library's own selection, plans and runner,
 * and checks every result. Hosts have no shared memory here, so their stages are plans too. It
 * logs what went wrong; UCC_ERR_NO_RESOURCE if it would take more than 4 GiB. */
ucc_status_t ucc_simulate(ucc_context_h context, const ucc_layout_t *layout,
                          const ucc_trial_t *trial, ucc_outcome_t *outcome);

/* By the number of the ucc_coll_type_t bit; NULL past the last. */
const char *ucc_kind_name(unsigned number);

/* A row of the table of algorithms; NULL past the last. */
const struct ucc_algorithm *ucc_algorithm_at(unsigned row);

/* What a team chooses for one range of sizes. */
typedef struct ucc_pick {
    const char *team; /* its title */
    unsigned ranks, hosts;
    bool is_first; /* of this team */
    const char *kind;
    bool is_sized;         /* the kind has a size that all ranks know */
    size_t first, last;    /* SIZE_MAX ends the last range */
    const char *algorithm; /* NULL if there is none */
    double nanoseconds;    /* estimated, for `first` */
} ucc_pick_t;

typedef void (*ucc_visit_pick_t)(const ucc_pick_t *pick);

/* Visits the choices for these kinds, and then those of the hierarchy's stages. Reductions are
 * taken to be sums of float32. */
ucc_status_t ucc_visit_choices(ucc_context_h context, const ucc_layout_t *layout, unsigned kinds,
                               ucc_visit_pick_t visit);

#endif
