/* What the MPI benchmarks share: timing in batches, and reading their options. */
#ifndef BENCH_MPI_BENCH_H
#define BENCH_MPI_BENCH_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MOST_SIZES = 64, MOST_BATCHES = 16 };

typedef struct sizes {
    size_t bytes[MOST_SIZES];
    int count;
} sizes_t;

typedef struct timing {
    double seconds; /* for one call, on the slowest rank */
    int calls;
} timing_t;

static int me, ranks;

/* Names the files that would carry this job's messages and collectives, where it has them. */
static void note_libraries(void)
{
    static const char *const symbols[] = { "ucp_worker_create", "ucc_context_create" };
    Dl_info info;
    for (int i = 0; me == 0 && i < COUNT(symbols); i++)
        if (dladdr(dlsym(RTLD_DEFAULT, symbols[i]), &info))
            fprintf(stderr, "# library: %s\n", info.dli_fname);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `batch` returns the seconds that this rank spent in calls. Batches grow until one takes an eighth
 * of the time. The result is the median of those that do; it may run over to get three, so that
 * one lost time slice does not decide it. */
static timing_t time_calls(double (*batch)(void *, int), void *argument, double seconds)
{
    double means[MOST_BATCHES], spent = 0;
    int batches = 0, calls = 1;
    while (batches < MOST_BATCHES && (!batches || spent < seconds * (batches < 3 ? 5 : 1))) {
        double start = MPI_Wtime(), in_calls = batch(argument, calls);
        double own[] = { in_calls, MPI_Wtime() - start }, slowest[2];
        MPI_Allreduce(own, slowest, 2, MPI_DOUBLE, MPI_MAX, WORLD);
        spent += slowest[1];
        /* A first batch that was held up must not settle the size of the rest. */
        if (slowest[1] < seconds / 8) {
            calls *= 2;
            batches = 0;
        } else {
            means[batches++] = slowest[0] / calls;
        }
    }
    qsort(means, batches, sizeof *means, by_value);
    return (timing_t){ means[(batches - 1) / 2], batches * calls };
}

/* All ranks have the same arguments, so all come here. */
static _Noreturn __attribute__((format(printf, 2, 3))) void quit(int status, const char *text, ...)
{
    va_list arguments;
    va_start(arguments, text);
    if (me == 0)
        vfprintf(status ? stderr : stdout, text, arguments);
    va_end(arguments);
    MPI_Finalize();
    exit(status);
}

/* Whether the name is in the list, which NULL makes complete. */
static bool listed(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; at && (at = strstr(at, name)); at += length)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || !at[length]))
            return true;
    return !list;
}

/* `known` of the list's names were recognised. */
static void require_all_known(const char *list, int known)
{
    for (const char *c = list; c && *c; c++)
        known -= *c == ',';
    if (list && known != 1)
        quit(2, "'%s' has an unknown or repeated name\n", list);
}

static size_t parse_number(const char *text, size_t least)
{
    char *end;
    errno = 0;
    unsigned long long number = strtoull(text, &end, 10);
    int shift = *end == 'k' ? 10 : *end == 'M' ? 20 : 0;
    if (errno || end == text || end[shift != 0] || number < least || number > (1U << 30) >> shift)
        quit(2, "'%s' is not a whole number from %zu to 1024M\n", text, least);
    return number << shift;
}

static sizes_t parse_sizes(char *list, size_t least)
{
    sizes_t sizes = { .count = 0 };
    for (char *text; (text = strsep(&list, ",")); sizes.count++) {
        size_t size = parse_number(text, least);
        if (sizes.count == MOST_SIZES || (sizes.count && size <= sizes.bytes[sizes.count - 1]))
            quit(2, "give at most %d sizes, in rising order\n", MOST_SIZES);
        sizes.bytes[sizes.count] = size;
    }
    return sizes;
}

#endif
