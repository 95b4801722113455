/* Every setting of every layer, typed. One table in settings_table.c describes them all. */
#ifndef UCS_SETTINGS_H
#define UCS_SETTINGS_H

#include "ucs/cpu.h"

#include <ucs/config/types.h>

#include <stdio.h>

#define UCS_SIZE_INF SIZE_MAX
#define UCS_SIZE_AUTO (SIZE_MAX - 1)
#define UCS_NUMBER_AUTO UINT32_MAX

/* "all", "a,b" or "^a,b". "all" is stored as an exclusion of nothing. */
typedef struct ucs_names {
    bool exclude;
    unsigned count;
    char **names;
} ucs_names_t;

/* "8k", or "intra:8k,inter:64k" for peers on this host and on others. */
typedef struct ucs_size_by_distance {
    size_t intra, inter;
} ucs_size_by_distance_t;

typedef struct ucs_range {
    unsigned first, last;
} ucs_range_t;

typedef enum {
    UCS_RNDV_AUTO,
    UCS_RNDV_GET_ZCOPY,
    UCS_RNDV_PUT_ZCOPY,
    UCS_RNDV_GET_PPLN,
    UCS_RNDV_PUT_PPLN,
    UCS_RNDV_AM,
    UCS_RNDV_RKEY_PTR
} ucs_rndv_scheme_t;

typedef enum { UCS_ATOMICS_GUESS, UCS_ATOMICS_CPU, UCS_ATOMICS_DEVICE } ucs_atomic_mode_t;

typedef enum { UCS_ON_ERROR_AUTO, UCS_ON_ERROR_RETURN, UCS_ON_ERROR_EXIT } ucs_on_error_t;

typedef enum { UCS_OFFER_AUTO, UCS_OFFER_ALL, UCS_OFFER_REDUCTIONS } ucs_offer_t;

typedef enum {
    UCS_GPU_ROUTE_AUTO,
    UCS_GPU_ROUTE_ONE_SHOT,
    UCS_GPU_ROUTE_TWO_SHOT,
    UCS_GPU_ROUTE_DIRECT,
    UCS_GPU_ROUTE_LEAD,
    UCS_GPU_ROUTE_RELAY,
    UCS_GPU_ROUTE_HIERARCHY
} ucs_gpu_route_t;
#define UCS_GPU_ROUTE_NAMES "auto", "one_shot", "two_shot", "direct", "lead", "relay", "hierarchy"

typedef enum { UCS_SWITCH_OFF, UCS_SWITCH_ON, UCS_SWITCH_AUTO } ucs_switch_t;

typedef struct ucs_settings {
    ucs_log_level_t log_level;
    char *log_file;
    bool warn_unused_env_vars, stats;

    ucs_names_t tls, modules;
    ucs_names_t net_devices;
    ucs_range_t tcp_port_range;
    uint64_t tcp_timeout; /* a time is in nanoseconds, and inf is UINT64_MAX */

    unsigned ib_gid_index, ib_sl, ib_traffic_class, ib_pkey; /* a number may be UCS_NUMBER_AUTO */
    bool ib_odp, ib_gpu_direct;
    uint64_t rc_timeout;
    unsigned rc_retry_count, max_rndv_rails, max_rma_rails;
    ucs_atomic_mode_t atomic_mode;

    bool cuda_ipc_cache;

    ucs_size_by_distance_t rndv_thresh;
    ucs_rndv_scheme_t rndv_scheme;
    size_t zcopy_thresh;
    bool proto_info;
    size_t unexpected_budget;

    ucs_log_level_t ucc_log_level, ucc_coll_trace;
    char *ucc_tune;
    ucs_simd_t ucc_simd;
    size_t ucc_gpu_staging;
    ucs_gpu_route_t ucc_gpu_route;
    ucs_on_error_t ucc_on_error;
    ucs_offer_t ucc_offer;
    uint64_t ucc_wait_report, ucc_join_timeout;

    char *nccl_debug, *nccl_debug_file, *nccl_socket_ifname, *nccl_comm_id, *nccl_ib_hca;
    bool nccl_p2p_disable, nccl_shm_disable, nccl_ib_disable;
    ucs_switch_t nccl_local_register, nccl_comm_blocking;
    unsigned nccl_max_ctas, nccl_ib_gid_index;
} ucs_settings_t;

/* Only a reading under this prefix takes the NCCL_ settings from the environment, where they often
 * stand for all programs of a cluster. */
#define UCS_NCCL_PREFIX "NCCL"

/* Settings are named UCX_ or UCC_ and then their own name. */
typedef enum { UCS_FAMILY_UCX, UCS_FAMILY_UCC } ucs_family_t;

/* Reads defaults, ucx.conf, `file`, the environment, and the environment under `prefix`
 * ("MPI" reads MPI_UCX_TLS); the later wins. `prefix` and `file` may be NULL. A bad value is
 * logged and refused. The result is the caller's to free. */
ucs_status_t ucs_settings_read(const char *prefix, const char *file, ucs_settings_t **settings);
ucs_status_t ucs_settings_clone(const ucs_settings_t *settings, ucs_settings_t **clone);
/* Accepts NULL. */
void ucs_settings_free(ucs_settings_t *settings);

/* `name` has no UCX_ or UCC_ before it. A name that only upstream knows succeeds without effect;
 * one that neither knows is UCS_ERR_NO_ELEM. A refused value leaves the old one. */
ucs_status_t ucs_settings_modify(ucs_settings_t *settings, ucs_family_t family, const char *name,
                                 const char *value);

/* Prints the family's settings whose name contains `filter` (all, if NULL). */
void ucs_settings_print(const ucs_settings_t *settings, ucs_family_t family, FILE *stream,
                        const char *title, ucs_config_print_flags_t flags, const char *filter);

/* Logs that the setting `name` cannot take `word`, lists `choices` (NULL-terminated), suggests
 * one that is a slip away, and returns UCS_ERR_INVALID_PARAM. */
ucs_status_t ucs_settings_refuse(const char *name, const char *word, const char *const *choices);

/* Whether the list lets `name` through. Letter case is ignored, and * and ? are wildcards. */
bool ucs_names_allow(const ucs_names_t *list, const char *name);

/* The same for NCCL's lists: "eth,mlx5" are beginnings of names, "=eth0" is a whole one, and "^"
 * before either excludes. An entry may end in a port, as the name "mlx5_0:1" does. */
bool ucs_prefixes_allow(const char *list, const char *name);

/* "100", "8k", "2MB", "1.5GiB", "inf" or "auto", in any letter case. */
bool ucs_parse_size(const char *text, size_t *size);

#endif
