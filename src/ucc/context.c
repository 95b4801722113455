#include "ucc/context.h"

#include "ucc/arguments.h"
#include "ucc/engine.h"
#include "ucc/lib.h"
#include "ucc/roll_call.h"
#include "ucc/select.h"
#include "ucc/steps/steps.h"
#include "ucp/context.h"

#include <stdlib.h>

static ucc_status_t open_worker(ucc_context_t *context, ucs_settings_t *settings)
{
    ucp_params_t params = { .field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA };
    ucp_worker_params_t worker_params = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = UCS_THREAD_MODE_SERIALIZED };
    context->wire = &ucc_wire_ucp;
    ucs_status_t status = ucp_init(&params, &(ucp_config_t){ settings }, &context->ucp);
    if (status == UCS_OK)
        status = ucp_worker_create(context->ucp, &worker_params, &context->worker);
    return ucc_status_from_ucs(status);
}

static ucc_status_t apply_settings(ucc_context_t *context, const ucc_config_t *config)
{
    const ucs_settings_t *settings = config->settings;
    context->wait_report = settings->ucc_wait_report;
    context->join_timeout = settings->ucc_join_timeout;
    ucs_simd_t simd = settings->ucc_simd == UCS_SIMD_AUTO ? ucs_cpu_simd() : settings->ucc_simd;
    if (simd > ucs_cpu_simd())
        return ucc_fail(UCC_ERR_NOT_SUPPORTED,
                        "UCC_SIMD names instructions that this processor lacks; use auto");
    context->kernels = ucc_kernels_for(simd);
    context->stream = ucs_streamer_for(simd);
    context->traces = settings->ucc_coll_trace >= UCS_LOG_LEVEL_INFO || settings->stats;
    context->under_mpi = context->under_open_mpi =
        config->prefix && !strcmp(config->prefix, "OMPI");
    context->has_prefix = config->prefix;
    context->offer = settings->ucc_offer;
    context->on_error = settings->ucc_on_error;
    return ucc_tune_parse(settings->ucc_tune, &context->tune);
}

static ucc_status_t context_open(ucc_context_t *context, const ucc_config_t *config)
{
    ucs_list_t *lists[] = { &context->busy_teams, &context->finished, &context->teams,
                            &context->peers,      &context->groups,   &context->notices };
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        ucs_list_init(lists[i]);
    ucs_pool_open(&context->requests, sizeof(ucc_collective_t), NULL, NULL);
    pthread_mutex_init(&context->lock, NULL);

    ucc_status_t status = apply_settings(context, config);
    if (status == UCC_OK)
        status = open_worker(context, config->settings);
    if (status == UCC_OK)
        status = ucc_peers_open(context);
    if (status != UCC_OK)
        return status;
    ucs_subject_enter(&context->subject, ucc_context_describe,
                      config->settings->stats ? ucc_context_tally : NULL);
    return ucc_control_open(context);
}

static void context_close(ucc_context_t *context)
{
    ucs_subject_withdraw(&context->subject);
    if (context->worker)
        ucp_worker_destroy(context->worker);
    if (context->ucp)
        ucp_cleanup(context->ucp);
    ucc_control_close(context);
    ucc_groups_close(context);
    ucc_peers_close(context);
    ucs_hash_close(&context->teams_by_key);
    ucs_pool_close(&context->requests);
    pthread_mutex_destroy(&context->lock);
    free(context->scratch);
    ucc_runners_close(context);
    free(context->tune);
    free(context->world);
    free(context);
}

/* A rank that has `failed` takes part too, or the others would wait for ever. */
static ucc_status_t meet_world(ucc_context_t *context, const ucc_oob_coll_t *oob, bool failed)
{
    ucc_roll_call_t *call;
    ucc_status_t status = ucc_roll_call_start(context, oob, failed, &call);
    if (status == UCC_OK)
        while ((status = ucc_roll_call_test(call)) == UCC_INPROGRESS)
            sched_yield();
    if (status == UCC_OK && !failed) {
        context->world_size = oob->n_oob_eps;
        context->world = calloc(context->world_size, sizeof *context->world);
        status =
            context->world ? ucc_roll_call_peers(call, context, context->world) : UCC_ERR_NO_MEMORY;
    }
    ucc_roll_call_free(call);
    return status;
}

ucc_status_t ucc_context_create(ucc_lib_h lib, const ucc_context_params_t *params,
                                ucc_context_config_h config, ucc_context_h *made)
{
    if (!lib || !params || !made)
        return ucc_fail_null(__func__);
    bool has_oob = params->mask & UCC_CONTEXT_PARAM_FIELD_OOB;
    if (has_oob && ucc_oob_check(&params->oob) != UCC_OK)
        return UCC_ERR_INVALID_PARAM;
    ucc_context_t *context = calloc(1, sizeof *context);
    if (!context)
        return UCC_ERR_NO_MEMORY;
    context->threaded = context->expects_threads = lib->thread_mode == UCC_THREAD_MULTIPLE;
    context->type = params->mask & UCC_CONTEXT_PARAM_FIELD_TYPE ? params->type : UCC_CONTEXT_SHARED;

    ucc_status_t status = context_open(context, config ? (ucc_config_t *)config : &lib->config);
    ucc_status_t met = has_oob ? meet_world(context, &params->oob, status != UCC_OK) : UCC_OK;
    if (status == UCC_OK)
        status = met;
    if (status == UCC_OK)
        *made = context;
    else
        context_close(context);
    return status;
}

ucc_status_t ucc_context_destroy(ucc_context_h context)
{
    if (!context)
        return ucc_fail_null(__func__);
    if (!ucs_list_is_empty(&context->busy_teams) || !ucs_list_is_empty(&context->finished))
        return ucc_fail(UCC_ERR_INVALID_PARAM, "%s: a collective is still in flight", __func__);
    /* MPI leaves the teams of communicators that the program never freed. */
    ucs_list_for_each_safe (link, &context->teams) {
        ucc_control_leave(ucs_container_of(link, ucc_team_t, link));
        ucc_team_close(ucs_container_of(link, ucc_team_t, link));
    }
    context_close(context);
    return UCC_OK;
}

ucc_status_t ucc_context_get_attr(ucc_context_h context, ucc_context_attr_t *attr)
{
    if (!context || !attr)
        return ucc_fail_null(__func__);
    if (attr->mask & UCC_CONTEXT_ATTR_FIELD_TYPE)
        attr->type = context->type;
    if (attr->mask & UCC_CONTEXT_ATTR_FIELD_SYNC_TYPE)
        attr->sync_type = UCC_NO_SYNC_COLLECTIVES;
    if (attr->mask & UCC_CONTEXT_ATTR_FIELD_CTX_ADDR)
        attr->ctx_addr = &context->self->card;
    if (attr->mask & UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN)
        attr->ctx_addr_len = sizeof context->self->card;
    if (attr->mask & UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE)
        attr->global_work_buffer_size = 0;
    return UCC_OK;
}
