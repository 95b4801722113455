/* What it costs to start UCC, and each further team up to its first result. */
#include "resident.h"
#include "tools/perf/cli.h"
#include "tools/perf/team.h"
#include "ucs/clock.h"

enum { TEAMS = 32 };

static void sum_ranks(ucc_team_h team)
{
    int64_t own = perf_job.rank + 1, sum = 0;
    ucc_coll_args_t args = { .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                             .op = UCC_OP_SUM,
                             .src.info = { &own, 1, UCC_DT_INT64, UCC_MEMORY_TYPE_HOST },
                             .dst.info = { &sum, 1, UCC_DT_INT64, UCC_MEMORY_TYPE_HOST } };
    ucc_coll_req_h request;
    if (ucc_collective_init(&args, &request, team) != UCC_OK ||
        ucc_collective_post(request) != UCC_OK)
        perf_die("cannot start an all-reduce");
    while (ucc_collective_test(request) > 0)
        perf_job.progress();
    if (ucc_collective_test(request) != UCC_OK || sum != perf_job.size * (perf_job.size + 1) / 2)
        perf_die("rank %u: the all-reduce failed, or its sum is wrong", perf_job.rank);
    ucc_collective_finalize(request);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        perf_refuse("give the number of ranks");
    perf_job_fork(perf_parse_operand("RANKS", argv[1], 2, PERF_MAX_LOCAL_RANKS));
    perf_job.notes = perf_job.rank == 0 ? stderr : NULL;
    perf_note_library("ucc_context_create", ucc_get_version_string());
    perf_job_place(NULL, 1, UCS_MEMORY_TYPE_HOST);

    uint64_t since = ucs_now();
    perf_team_open();
    uint64_t start = perf_job_max(ucs_now() - since);

    /* The first team pays for the connections, which the others share. */
    ucc_team_h teams[1 + TEAMS];
    sum_ranks(teams[0] = perf_team_create());
    double before = resident_kib();
    perf_job_barrier();
    since = ucs_now();
    for (unsigned i = 1; i <= TEAMS; i++)
        sum_ranks(teams[i] = perf_team_create());
    uint64_t time = perf_job_max(ucs_now() - since);
    uint64_t kib = perf_job_max(ucs_max(resident_kib() - before, 0));

    for (unsigned i = 0; i <= TEAMS; i++)
        perf_team_destroy(teams[i]);
    perf_team_close();
    if (perf_job.rank == 0)
        printf("test,time_us\nucc_start,%.3f\nteam,%.3f\ntest,kib\nteam_memory,%.3f\n", start / 1e3,
               time / 1e3 / TEAMS, (double)kib / TEAMS);
    return perf_job_finish(EXIT_SUCCESS);
}
