/* Gives each rank a CPU and a GPU. */
#include "tools/perf/buffer.h"
#include "tools/perf/cli.h"
#include "tools/perf/job.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct place {
    char host[64];
    cpu_set_t allowed;
    int pid, cpu; /* -1 if not pinned here */
    char gpu[160];
} place_t;

/* The first hardware thread of the core that `cpu` belongs to. */
static int core_of(int cpu)
{
    char path[96], text[16] = "";
    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    FILE *file = fopen(path, "re");
    if (!file)
        return cpu;
    int core = fgets(text, sizeof(text), file) ? (int)strtol(text, NULL, 10) : cpu;
    fclose(file);
    return core;
}

/* The `index`th allowed CPU, counting one thread of each core before any second thread. */
static int nth_cpu(cpu_set_t allowed, unsigned index)
{
    while (CPU_COUNT(&allowed) > 0) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            int core = CPU_ISSET(cpu, &allowed) ? core_of(cpu) : -1;
            if (core < 0 || CPU_ISSET(core, &cores))
                continue;
            if (index-- == 0)
                return cpu;
            CPU_SET(core, &cores);
            CPU_CLR(cpu, &allowed);
        }
    }
    return -1;
}

/* A list that is too short starts again. */
static int listed_cpu(const char *cpus, unsigned index)
{
    char *copy, *words[CPU_SETSIZE];
    size_t count = perf_split(cpus, ',', &copy, words, CPU_SETSIZE);
    int chosen = -1;
    for (size_t i = 0; i < count; i++) {
        int cpu = perf_parse_count(words[i], 0, CPU_SETSIZE - 1);
        if (i == index % count)
            chosen = cpu;
    }
    free(copy);
    return chosen;
}

void perf_check_cpus(const char *cpus)
{
    if (strcmp(cpus, "none") != 0)
        listed_cpu(cpus, 0);
}

static void note_place(unsigned rank, const place_t *place)
{
    char cpu[48];
    if (place->cpu >= 0 && CPU_COUNT(&place->allowed) == 1)
        snprintf(cpu, sizeof(cpu), "CPU %d", place->cpu);
    else
        snprintf(cpu, sizeof(cpu), "any of %d CPUs", CPU_COUNT(&place->allowed));
    perf_note("rank %u: %.63s, pid %d, %s%s%.159s", rank, place->host, place->pid, cpu,
              *place->gpu ? ", " : "", place->gpu);
}

void perf_job_place(const char *cpus, unsigned threads, ucs_memory_type_t memory)
{
    place_t own = { .pid = getpid(), .cpu = -1 }, *all = perf_alloc(perf_job.size, sizeof(*all));
    gethostname(own.host, sizeof(own.host) - 1);
    static cpu_set_t given; /* before the first call narrowed it */
    if (CPU_COUNT(&given) == 0)
        sched_getaffinity(0, sizeof(given), &given);
    own.allowed = given;
    perf_job_allgather(&own, all, sizeof(own));

    /* Only ranks with the same mask compete, so a launcher's binding is respected. */
    unsigned local_rank = 0, rivals = 0, rivals_before = 0;
    for (unsigned rank = 0; rank < perf_job.size; rank++) {
        bool local = memcmp(all[rank].host, own.host, sizeof(own.host)) == 0;
        bool rival = local && CPU_EQUAL(&all[rank].allowed, &own.allowed);
        local_rank += local && rank < perf_job.rank;
        rivals_before += rival && rank < perf_job.rank;
        rivals += rival;
    }
    if (memory != UCS_MEMORY_TYPE_HOST)
        perf_select_gpu(memory, local_rank, own.gpu, sizeof(own.gpu));
    if (cpus ? strcmp(cpus, "none") != 0 : rivals * threads <= (unsigned)CPU_COUNT(&own.allowed)) {
        CPU_ZERO(&own.allowed);
        for (unsigned i = 0; i < threads; i++) {
            own.cpu = cpus ? listed_cpu(cpus, local_rank * threads + i)
                           : nth_cpu(given, rivals_before * threads + i);
            CPU_SET(own.cpu, &own.allowed);
        }
    }
    if (sched_setaffinity(0, sizeof(own.allowed), &own.allowed) != 0)
        perf_die("rank %u cannot run on CPU %d: %s", perf_job.rank, own.cpu, strerror(errno));

    perf_job_allgather(&own, all, sizeof(own));
    for (unsigned rank = 0; rank < perf_job.size; rank++)
        note_place(rank, &all[rank]);
    free(all);
}
