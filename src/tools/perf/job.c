#include "tools/perf/job.h"

#include "tools/perf/cli.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>

enum { MAX_BROADCAST = 1 << 20, LEAST_ITERATIONS = 3 };

perf_job_t perf_job;

void perf_job_allgather(const void *mine, void *all, size_t size)
{
    perf_job_allgather_start(mine, all, size);
    for (bool nap = false; !perf_job_allgather_test(nap);)
        nap = !perf_job.progress || !perf_job.progress();
}

static uint64_t combine(uint64_t value, bool add)
{
    uint64_t *all = perf_alloc(perf_job.size, sizeof(*all)), result = 0;
    perf_job_allgather(&value, all, sizeof(value));
    for (unsigned rank = 0; rank < perf_job.size; rank++)
        result = add ? result + all[rank] : ucs_max(result, all[rank]);
    free(all);
    return result;
}

uint64_t perf_job_max(uint64_t value)
{
    return combine(value, false);
}

uint64_t perf_job_sum(uint64_t value)
{
    return combine(value, true);
}

void perf_job_barrier(void)
{
    perf_job_max(0);
}

void *perf_job_broadcast(unsigned root, const void *data, size_t *size)
{
    *size = perf_job_max(perf_job.rank == root ? *size : 0);
    if (*size > MAX_BROADCAST)
        perf_die("rank %u announced %zu bytes; the limit is %d", root, *size, MAX_BROADCAST);
    char *copy = perf_alloc(*size, 1), *all = perf_alloc(perf_job.size, *size);
    perf_job_allgather(perf_job.rank == root ? data : copy, all, *size);
    memcpy(copy, all + root * *size, *size);
    free(all);
    return copy;
}

uint64_t perf_job_calibrate(uint64_t (*run)(void *, uint64_t), void *argument, uint64_t budget)
{
    /* A slow trial may be a lost time slice, or one of several first uses. So it takes four to
     * stop, or two that each exceed the budget. */
    double fastest = (double)UINT64_MAX;
    for (uint64_t count = 1, slow = 0; slow < 4;) {
        uint64_t time = perf_job_max(run(argument, count) + 1);
        fastest = ucs_min(fastest, (double)time / count);
        if (time >= budget / 16)
            slow += time > budget ? 2 : 1;
        else
            count *= time < budget / 128 ? 8 : 2;
    }
    return ucs_max(budget / fastest, LEAST_ITERATIONS);
}

typedef struct thread {
    pthread_t id;
    pthread_barrier_t *start;
    uint64_t (*work)(void *, unsigned), result;
    void *argument;
    unsigned index;
} thread_t;

static void *run_thread(void *argument)
{
    thread_t *thread = argument;
    pthread_barrier_wait(thread->start);
    thread->result = thread->work(thread->argument, thread->index);
    return NULL;
}

uint64_t perf_job_in_threads(unsigned count, uint64_t (*work)(void *, unsigned), void *argument)
{
    thread_t threads[PERF_MAX_THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 1; i < count; i++) {
        threads[i] = (thread_t){ .start = &start, .work = work, .argument = argument, .index = i };
        if (pthread_create(&threads[i].id, NULL, run_thread, &threads[i]) != 0)
            perf_die("cannot start a thread");
    }
    perf_job_barrier();
    pthread_barrier_wait(&start);
    uint64_t result = work(argument, 0);
    for (unsigned i = 1; i < count; i++) {
        pthread_join(threads[i].id, NULL);
        result = ucs_max(result, threads[i].result);
    }
    pthread_barrier_destroy(&start);
    return result;
}

void perf_note(const char *format, ...)
{
    if (!perf_job.notes)
        return;
    va_list arguments;
    va_start(arguments, format);
    fputs("# ", perf_job.notes);
    vfprintf(perf_job.notes, format, arguments);
    fputc('\n', perf_job.notes);
    fflush(perf_job.notes);
    va_end(arguments);
}

void perf_note_library(const char *symbol, const char *version)
{
    Dl_info info;
    char *path = dladdr(dlsym(RTLD_DEFAULT, symbol), &info) ? realpath(info.dli_fname, NULL) : NULL;
    perf_note("library: %s (version %s)", path ? path : "unknown", version);
    free(path);
}
