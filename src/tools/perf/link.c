#include "tools/perf/link.h"

#include "tools/perf/cli.h"
#include "tools/perf/job.h"

#include <stdlib.h>

enum { ONE_SIDED = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 };

static perf_link_t *newest;

void perf_check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        perf_die("rank %u: %s: %s", perf_job.rank, what, ucs_status_string(status));
}

ucs_status_t perf_wait(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    return status;
}

void perf_link_flush(perf_link_t *link)
{
    perf_check(perf_wait(link->worker, ucp_ep_flush_nbx(link->ep, &(ucp_request_param_t){ 0 })),
               "flush");
}

bool perf_link_create(perf_link_t *link, const perf_link_options_t *options)
{
    *link = (perf_link_t){ 0 };
    ucp_config_t *config;
    ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features =
                                options->features | (options->wakeup ? UCP_FEATURE_WAKEUP : 0) };
    perf_check(ucp_config_read(NULL, NULL, &config), "ucp_config_read");
    ucs_status_t status = ucp_init(&params, config, &link->context);
    ucp_config_release(config);
    if (status == UCS_ERR_UNSUPPORTED)
        return false;
    perf_check(status, "ucp_init");
    ucp_worker_params_t worker = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = options->thread_mode };
    perf_check(ucp_worker_create(link->context, &worker, &link->worker), "ucp_worker_create");
    return true;
}

void perf_link_destroy(perf_link_t *link)
{
    ucp_worker_destroy(link->worker);
    ucp_cleanup(link->context);
}

/* Returns the peer's bytes, to free. */
static void *exchange(const void *data, size_t size)
{
    void *copies[2] = { NULL, NULL };
    for (unsigned rank = 0; rank < perf_job.size; rank++)
        copies[rank] = perf_job_broadcast(rank, data, &(size_t){ size });
    unsigned peer = perf_job.size - 1 - perf_job.rank;
    free(copies[!peer]);
    return copies[peer];
}

static void peer_failed(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    if (!((perf_link_t *)argument)->closing)
        perf_check(status, "the connection failed");
}

static void connect_to_peer(perf_link_t *link, bool error_handling)
{
    ucp_worker_attr_t own = { .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS };
    perf_check(ucp_worker_query(link->worker, &own), "ucp_worker_query");
    void *address = exchange(own.address, own.address_length);
    ucp_worker_release_address(link->worker, own.address);
    ucp_ep_params_t params = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = address,
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = { peer_failed, link } };
    if (error_handling)
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    perf_check(ucp_ep_create(link->worker, &params, &link->ep), "ucp_ep_create");
    free(address);
}

static void open_region(perf_link_t *link, const perf_link_options_t *options, unsigned side)
{
    perf_region_t *region = &link->regions[side];
    ucs_memory_type_t type = options->memory[side];
    if (!options->mapped)
        region->buffer = perf_buffer_alloc(type, options->capacity);
    if (!options->mapped && !options->registered && !(options->features & ONE_SIDED))
        return;
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = region->buffer.data,
        .length = options->capacity,
        .flags = options->mapped ? UCP_MEM_MAP_ALLOCATE : 0,
        .memory_type = type,
    };
    ucp_mem_attr_t mapped = { .field_mask = UCP_MEM_ATTR_FIELD_ADDRESS };
    perf_check(ucp_mem_map(link->context, &params, &region->memh), "ucp_mem_map");
    perf_check(ucp_mem_query(region->memh, &mapped), "ucp_mem_query");
    if (options->mapped)
        region->buffer = perf_buffer_wrap(type, mapped.address, options->capacity);
}

static void share_region(perf_link_t *link, perf_region_t *region)
{
    void *key;
    size_t size;
    perf_check(ucp_rkey_pack(link->context, region->memh, &key, &size), "ucp_rkey_pack");
    void *peer_key = exchange(key, size);
    ucp_rkey_buffer_release(key);
    perf_check(ucp_ep_rkey_unpack(link->ep, peer_key, &region->rkey), "ucp_ep_rkey_unpack");
    free(peer_key);

    uint64_t addresses[2];
    perf_job_allgather(&(uint64_t){ (uintptr_t)region->buffer.data }, addresses,
                       sizeof(*addresses));
    region->remote_address = addresses[perf_job.size - 1 - perf_job.rank];
}

/* Spins, so that both ranks leave a barrier together. A target looks at the out-of-band channel
 * seldom, since that system call delays the operations that it serves. */
static bool progress(void)
{
    for (int left = newest->serving ? 10000 : 1; left > 0; left--)
        for (perf_link_t *link = newest; link; link = link->next)
            ucp_worker_progress(link->worker);
    return true;
}

bool perf_link_open(perf_link_t *link, const perf_link_options_t *options)
{
    bool created = perf_link_create(link, options);
    if (perf_job_max(!created)) {
        if (created)
            perf_link_destroy(link);
        return false;
    }
    connect_to_peer(link, options->error_handling);
    perf_job.progress = progress;
    link->next = newest;
    newest = link;
    perf_link_flush(link);
    for (unsigned side = 0; side < PERF_SIDES; side++) {
        open_region(link, options, side);
        if (options->features & ONE_SIDED)
            share_region(link, &link->regions[side]);
    }
    return true;
}

void perf_link_close(perf_link_t *link)
{
    perf_link_flush(link);
    link->closing = true;
    perf_job_barrier();
    for (unsigned side = 0; side < PERF_SIDES; side++)
        if (link->regions[side].rkey)
            ucp_rkey_destroy(link->regions[side].rkey);
    /* Everything has been delivered, so it is no failure if the peer closes first. */
    perf_wait(link->worker, ucp_ep_close_nbx(link->ep, &(ucp_request_param_t){ 0 }));
    perf_job_barrier();
    newest = link->next;
    perf_job.progress = newest ? progress : NULL;
    for (unsigned side = 0; side < PERF_SIDES; side++) {
        if (link->regions[side].memh)
            perf_check(ucp_mem_unmap(link->context, link->regions[side].memh), "ucp_mem_unmap");
        perf_buffer_free(&link->regions[side].buffer);
    }
    perf_link_destroy(link);
}
