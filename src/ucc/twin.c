#include "ucc/twin.h"

#include "ucc/context.h"
#include "ucc/lib.h"
#include "ucp/context.h"

/* --- The program's team as the twin's channel --- */

static ucc_status_t channel_gather(void *mine, void *all, size_t size, void *info, void **request)
{
    ucc_team_t *team = info;
    ucc_coll_args_t args = { .coll_type = UCC_COLL_TYPE_ALLGATHER,
                             .src.info = { mine, size, UCC_DT_INT8, UCC_MEMORY_TYPE_HOST },
                             .dst.info = { all, size * team->size, UCC_DT_INT8,
                                           UCC_MEMORY_TYPE_HOST } };
    return ucc_collective_init_and_post(&args, (ucc_coll_req_h *)request, team);
}

static ucc_status_t channel_test(void *request)
{
    ucc_context_progress(((ucc_request_t *)request)->context);
    return ucc_collective_test(request);
}

static ucc_status_t channel_free(void *request)
{
    return ucc_collective_finalize(request);
}

ucc_status_t ucc_twin_post(ucc_twin_t *twin, ucs_settings_t *settings, ucc_oob_coll_t channel)
{
    ucc_lib_t lib = { { settings }, UCC_THREAD_MULTIPLE };
    ucc_team_params_t params = { .mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = channel };
    ucc_status_t status =
        ucc_context_create(&lib, &(ucc_context_params_t){ 0 }, NULL, &twin->context);
    return status == UCC_OK ? ucc_team_create_post(&twin->context, 1, &params, &twin->team)
                            : status;
}

ucc_status_t ucc_twin_open(ucc_twin_t *twin, ucc_team_t *team)
{
    ucc_status_t status =
        ucc_twin_post(twin, team->context->ucp->settings,
                      (ucc_oob_coll_t){ channel_gather, channel_test, channel_free, team,
                                        team->size, team->rank });
    if (status == UCC_OK)
        while ((status = ucc_team_create_test(twin->team)) == UCC_INPROGRESS)
            ucc_context_progress(team->context);
    return status;
}

void ucc_twin_close(ucc_twin_t *twin)
{
    if (twin->team)
        ucc_team_destroy(twin->team);
    if (twin->context)
        ucc_context_destroy(twin->context);
    *twin = (ucc_twin_t){ 0 };
}
