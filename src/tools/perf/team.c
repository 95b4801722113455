#include "tools/perf/team.h"

#include "tools/perf/cli.h"
#include "tools/perf/job.h"
#include "ucs/clock.h"

typedef struct run {
    perf_call_t *call;
    bool rewrite;
    ucc_coll_req_h request;
} run_t;

static ucc_oob_coll_t oob;
static ucc_lib_h library;
static ucc_context_h context;
static ucc_team_h team;
static ucc_ee_h engine; /* NULL unless posts are triggered */

static void check(ucc_status_t status, const char *what)
{
    if (status < 0)
        perf_die("rank %u: %s: %s", perf_job.rank, what, ucc_status_string(status));
}

static ucc_status_t oob_start(void *mine, void *all, size_t size, void *info, void **request)
{
    perf_job_allgather_start(mine, all, size);
    *(bool *)info = false;
    *request = info;
    return UCC_OK;
}

static ucc_status_t oob_test(void *request)
{
    bool *done = request;
    *done = *done || perf_job_allgather_test(false) || perf_job_allgather_test(true);
    return *done ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t oob_free(void *request)
{
    (void)request;
    return UCC_OK;
}

static bool progress(void)
{
    ucc_context_progress(context);
    return false;
}

ucc_team_h perf_team_create(void)
{
    ucc_team_params_t params = { .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_OOB |
                                         UCC_TEAM_PARAM_FIELD_EP_RANGE,
                                 .ep = perf_job.rank,
                                 .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
                                 .oob = oob };
    ucc_team_h made;
    ucc_status_t status;
    check(ucc_team_create_post(&context, 1, &params, &made), "ucc_team_create_post");
    while ((status = ucc_team_create_test(made)) == UCC_INPROGRESS)
        ucc_context_progress(context);
    check(status, "ucc_team_create_test");
    return made;
}

void perf_team_destroy(ucc_team_h made)
{
    ucc_status_t status;
    while ((status = ucc_team_destroy(made)) == UCC_INPROGRESS)
        ucc_context_progress(context);
    check(status, "ucc_team_destroy");
}

static void trigger(ucc_coll_req_h request)
{
    ucc_ev_t event = { .ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request }, *posted;
    check(ucc_collective_triggered_post(engine, &event), "ucc_collective_triggered_post");
    while (ucc_ee_get_event(engine, &posted) != UCC_OK)
        ucc_context_progress(context);
    check(ucc_ee_ack_event(engine, posted), "ucc_ee_ack_event");
}

/* A team's first triggered post waits for all ranks, which no later one may. */
void perf_team_use_stream(ucs_memory_type_t type)
{
    bool is_cuda = type == UCS_MEMORY_TYPE_CUDA || type == UCS_MEMORY_TYPE_CUDA_MANAGED;
    ucc_ee_params_t params = { .ee_type = is_cuda ? UCC_EE_CUDA_STREAM : UCC_EE_ROCM_STREAM };
    ucc_coll_req_h request;
    check(ucc_ee_create(team, &params, &engine), "ucc_ee_create");
    check(ucc_collective_init(&(ucc_coll_args_t){ .coll_type = UCC_COLL_TYPE_BARRIER }, &request,
                              team),
          "ucc_collective_init");
    trigger(request);
    while (ucc_collective_test(request) > 0)
        ucc_context_progress(context);
    check(ucc_collective_test(request), "barrier");
    check(ucc_collective_finalize(request), "ucc_collective_finalize");
}

void perf_team_open(void)
{
    static bool oob_done;
    oob =
        (ucc_oob_coll_t){ oob_start, oob_test, oob_free, &oob_done, perf_job.size, perf_job.rank };

    ucc_lib_config_h library_config;
    ucc_lib_params_t library_params = { .mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCC_THREAD_SINGLE };
    check(ucc_lib_config_read(NULL, NULL, &library_config), "ucc_lib_config_read");
    check(ucc_init(&library_params, library_config, &library), "ucc_init");
    ucc_lib_config_release(library_config);

    ucc_context_config_h config;
    ucc_context_params_t params = { .mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob };
    check(ucc_context_config_read(library, NULL, &config), "ucc_context_config_read");
    check(ucc_context_create(library, &params, config, &context), "ucc_context_create");
    ucc_context_config_release(config);

    team = perf_team_create();
    perf_job.progress = progress;
}

void perf_team_close(void)
{
    perf_job_barrier();
    if (engine)
        check(ucc_ee_destroy(engine), "ucc_ee_destroy");
    perf_team_destroy(team);
    perf_job_barrier();
    perf_job.progress = NULL;
    check(ucc_context_destroy(context), "ucc_context_destroy");
    check(ucc_finalize(library), "ucc_finalize");
}

UCS_INLINE void begin(run_t *run)
{
    if (!run->call->persistent)
        check(ucc_collective_init(&run->call->args, &run->request, team), "ucc_collective_init");
    if (engine)
        trigger(run->request);
    else
        check(ucc_collective_post(run->request), "ucc_collective_post");
}

UCS_INLINE void end(run_t *run)
{
    ucc_status_t status;
    while ((status = ucc_collective_test(run->request)) > 0)
        ucc_context_progress(context);
    check(status, run->call->collective->name);
    if (!run->call->persistent)
        check(ucc_collective_finalize(run->request), "ucc_collective_finalize");
}

static uint64_t time_calls(run_t *run, uint64_t count)
{
    uint64_t start = ucs_now();
    while (count-- > 0) {
        begin(run);
        end(run);
    }
    return ucs_now() - start;
}

static uint64_t time_run(void *argument, uint64_t count)
{
    run_t *run = argument;
    if (!run->rewrite)
        return time_calls(run, count);
    uint64_t time = 0;
    while (count-- > 0) {
        perf_call_rewrite(run->call);
        time += time_calls(run, 1);
    }
    return time;
}

/* Calibration counts the rewriting too, so that a run keeps to its budget. */
static uint64_t time_trial(void *run, uint64_t count)
{
    uint64_t start = ucs_now();
    time_run(run, count);
    return ucs_now() - start;
}

/* For a collective without data: one rank holds back until the others have had time to finish,
 * which those that must wait for it may not have done. Returns 1 if this one has. */
static size_t check_waiting(run_t *run)
{
    unsigned flags = run->call->collective->flags, root = run->call->root;
    unsigned late = flags & PERF_FROM_ROOT ? root : (root + perf_job.size - 1) % perf_job.size;
    bool early = false;
    if (perf_job.rank != late) {
        begin(run);
        for (uint64_t until = ucs_now() + 5 * UCS_MSEC; ucs_now() < until;)
            ucc_context_progress(context);
        early = ucc_collective_test(run->request) == UCC_OK;
    }
    perf_job_barrier();
    if (perf_job.rank == late)
        begin(run);
    end(run);
    return early && (!(flags & PERF_TO_ROOT) || perf_job.rank == root);
}

static size_t checked_call(run_t *run)
{
    if (run->call->collective->input == PERF_NONE)
        return check_waiting(run);
    perf_call_prepare(run->call);
    perf_job_barrier();
    time_calls(run, 1);
    return perf_call_check(run->call);
}

/* Leaves a request if the call is persistent and supported. */
static bool is_supported(run_t *run)
{
    ucc_status_t status = ucc_collective_init(&run->call->args, &run->request, team);
    bool refused = status == UCC_ERR_NOT_SUPPORTED || status == UCC_ERR_NOT_IMPLEMENTED;
    if (!refused)
        check(status, "ucc_collective_init");
    bool supported = perf_job_max(refused) == 0;
    if (!refused && !(supported && run->call->persistent))
        check(ucc_collective_finalize(run->request), "ucc_collective_finalize");
    return supported;
}

bool perf_team_measure(perf_call_t *call, const perf_timing_t *timing, perf_result_t *result)
{
    run_t run = { .call = call, .rewrite = timing->rewrite };
    if (!is_supported(&run))
        return false;
    size_t wrong = checked_call(&run);

    /* In place, each call's output is the next one's input, so the last cannot be checked. */
    bool feeds_back = call->in_place && !run.rewrite;
    if (feeds_back)
        perf_call_clear(call);
    else
        perf_call_prepare(call);
    perf_job_barrier();
    uint64_t iterations = timing->iterations;
    if (iterations == 0)
        iterations = perf_job_calibrate(time_trial, &run, timing->budget);
    time_run(&run, timing->warmup);
    uint64_t time = perf_job_max(time_run(&run, iterations));
    wrong += feeds_back ? checked_call(&run) : perf_call_check(call);

    if (call->persistent)
        check(ucc_collective_finalize(run.request), "ucc_collective_finalize");
    *result = (perf_result_t){ iterations, perf_job_sum(wrong), (double)time / iterations };
    return true;
}
