/* The reports of ucx_info; ucc_info shares some. Each logs why it failed. */
#ifndef INFO_H
#define INFO_H

#include "tools/info/report.h"
#include "uct/uct.h"

#include <ucp/api/ucp.h>

typedef enum { INFO_PEER_SELF, INFO_PEER_INTRA, INFO_PEER_INTER } info_peer_t;

/* Which UCP objects to make and describe. */
typedef struct info_ucp {
    bool context, worker, endpoint;
    const char *memory; /* "SIZE[,TYPE]", or NULL */
    ucp_params_t params;
    bool error_handling;
    uct_reach_t reach; /* leaves only the transports of this reach, unless it is LOCAL */
    info_peer_t peer;
} info_ucp_t;

typedef struct info_line {
    char text[1024];
} info_line_t;

/* The first line of a file that starts with `key`, less the key and its colon; or "unknown". */
info_line_t info_read_line(const char *key, const char *path_format, ...) UCS_F_PRINTF(2, 3);

/* The end of either tool's report of its version. */
void info_implementation(void);
void info_version(void);
void info_build(void);
void info_system(void);
void info_topology(void);

/* What a live process waits for. It ends the program if it cannot tell. */
void info_process(int pid);

/* `flags` are ucs_config_print_flags_t. */
void info_settings(const ucs_settings_t *settings, ucs_family_t family, const char *title,
                   unsigned flags, const char *filter);

/* The transport that `only` names, or all if that is NULL. */
ucs_status_t info_find_transports(const ucs_settings_t *settings, const char *only,
                                  uct_map_t *transports);
/* As md_open, but a transport is also off if UCX_TLS leaves it out, or if it has no GPU. */
ucs_status_t info_open_transport(const ucs_settings_t *settings, uct_index_t index, uct_md_t **md,
                                 const char **why);
/* UCS_MEMORY_TYPE_HOST, unless the transport serves only a GPU's memory. */
ucs_memory_type_t info_gpu_type(const uct_md_t *md);
ucs_status_t info_transports(const ucs_settings_t *settings, uct_map_t transports);

/* Fails if one of them failed its trial, or if all are off. It forks, so it comes before anything
 * that starts a GPU driver. */
ucs_status_t info_check(const ucs_settings_t *settings, uct_map_t transports);

ucs_status_t info_ucp(const ucs_settings_t *settings, const info_ucp_t *request);

#endif
