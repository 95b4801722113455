/* A context: the settings, the open memory domains and the mapped regions that its workers
 * share. All but what concerns regions is constant after ucp_init. */
#ifndef UCP_CONTEXT_H
#define UCP_CONTEXT_H

#include "ucs/idmap.h"
#include "ucs/list.h"
#include "uct/uct.h"

#include <ucp/api/ucp.h>

#include <pthread.h>

struct ucp_config {
    ucs_settings_t *settings;
};

struct ucp_context {
    bool has_gpu; /* so that a buffer of unstated type has to be asked about */
    /* Atomic: some of the host regions that it has allocated, which need no such question. Each
     * is its first page's number above its count of pages, or 0. */
    uint64_t allocated[4];
    uct_map_t transports;
    uct_md_t *mds[UCT_TRANSPORTS];
    const uct_md_t *copiers[UCS_MEMORY_TYPE_LAST]; /* NULL for the host, and for types not served */
    ucs_settings_t *settings;
    uint64_t features;
    size_t request_size;
    ucp_request_init_callback_t request_init;
    ucp_request_cleanup_callback_t request_cleanup;
    bool shared_by_threads;
    pid_t pid; /* a forked child that cleans up must leave alone what it shares with this one */
    char name[UCP_ENTITY_NAME_MAX];

    pthread_mutex_t lock; /* guards the rest */
    ucs_idmap_t regions;  /* of ucp_mem_t */
    ucs_list_t mapped;    /* the same, to free what the user did not */
    uint64_t unmapped;    /* atomic: counts the regions that have gone */
    void *segments;       /* a search tree of the regions that are shareable host memory */
};

/* The value of an optional field of a parameter struct, whose bit is `flag`. */
#define ucp_param(params, flag, field, otherwise)                                                  \
    ((params)->field_mask & (flag) ? (params)->field : (otherwise))

/* Logs and returns UCS_ERR_INVALID_PARAM for a NULL argument of the public function `function`. */
ucs_status_t ucp_null_argument(const char *function);

/* Copies the user's name for an object, or makes one from its address. */
void ucp_name_set(char name[UCP_ENTITY_NAME_MAX], const char *given, const void *object);

/* UCS_OK if the selected transports serve memory of this type; otherwise it logs why not. */
ucs_status_t ucp_context_check_type(const struct ucp_context *context, unsigned type);

/* Copies within this process; `gpu` describes a side that is not host memory, if there is one. */
UCS_INLINE ucs_status_t ucp_context_copy(const struct ucp_context *context, ucs_memory_t gpu,
                                         void *to, const void *from, size_t length)
{
    if (ucs_unlikely(gpu.type != UCS_MEMORY_TYPE_HOST) && length)
        return context->copiers[gpu.type]->transport->copy(gpu, to, from, length);
    ucs_copy(to, from, length);
    return UCS_OK;
}

#endif
