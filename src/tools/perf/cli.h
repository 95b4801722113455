/* The command line and messages of the tools. A bad argument ends the program. */
#ifndef PERF_CLI_H
#define PERF_CLI_H

#include "ucs/base.h"

enum { PERF_EXIT_FAILED = 1, PERF_EXIT_USAGE = 2, PERF_EXIT_UNSUPPORTED = 3 };

#define PERF_LONG_ONLY 256

#define PERF_MAX_BYTES ((size_t)1 << 40)
#define PERF_MAX_ITERATIONS UINT64_C(1000000000000)
#define PERF_MAX_SIZES 65536
#define PERF_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The rows of any table whose rows begin with their name. */
typedef struct perf_names {
    const void *rows;
    size_t count, stride;
} perf_names_t;

#define PERF_ROWS(table) table, PERF_COUNT_OF(table), sizeof((table)[0])
#define PERF_NAMES(table) ((perf_names_t){ PERF_ROWS(table) })

typedef struct perf_sizes {
    size_t count, largest;
    size_t bytes[PERF_MAX_SIZES];
} perf_sizes_t;

/* A table of these ends with a zeroed row. */
typedef struct perf_option {
    int key; /* its letter; or 0, or from PERF_LONG_ONLY on, if it has none */
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *help;
    /* At most one of these says how the value is read, and where to. With none, `apply` gets it. */
    bool *flag;
    const char **text;
    size_t *bytes;
    perf_sizes_t *sizes;
    uint64_t *nanoseconds;
    uint64_t *count, least, most;
    unsigned *choice;  /* the index of one of `names` */
    uint64_t *choices; /* one bit for each of them */
    perf_names_t names;
} perf_option_t;

typedef struct perf_cli {
    const char *usage;
    const perf_option_t *options;
    void (*apply)(void *settings, int key, const char *value);
    /* Upstream's options that are not offered: "LETTERS: why", and NULL last. */
    const char *const *lacking;
} perf_cli_t;

/* What the messages name as the origin of the arguments, if that is not the command line. */
extern const char *perf_origin;

void perf_warn(const char *format, ...) UCS_F_PRINTF(1, 2);
/* Ends the process at once, without exit handlers: a library may be in the middle of a call. The
 * message names the option that is being applied, if there is one. */
_Noreturn void perf_quit(int status, const char *format, ...) UCS_F_PRINTF(2, 3);
#define perf_die(...) perf_quit(PERF_EXIT_FAILED, __VA_ARGS__)
#define perf_refuse(...) perf_quit(PERF_EXIT_USAGE, __VA_ARGS__)
/* Zeroed memory, or the end of the process. */
void *perf_alloc(size_t count, size_t size);

/* Applies each option, answers --help, and returns the index of the first operand. */
int perf_parse(const perf_cli_t *cli, void *settings, int argc, char **argv);

uint64_t perf_parse_count(const char *text, uint64_t least, uint64_t most);
/* A count that is not the value of an option. */
uint64_t perf_parse_operand(const char *name, const char *text, uint64_t least, uint64_t most);
double perf_parse_real(const char *text, double least, double most);
size_t perf_parse_bytes(const char *text);
unsigned perf_parse_name(const char *text, perf_names_t names);
/* "a,b" or "all", as one bit for each row. */
uint64_t perf_parse_names(const char *text, perf_names_t names);
/* Splits a copy of `text` at each `separator`, into at least one piece. The caller frees `copy`. */
size_t perf_split(const char *text, char separator, char **copy, char **pieces, size_t most);

/* Appends `first` and each later size up to `last`: the one before times `factor`, plus `step`. */
void perf_sizes_add(perf_sizes_t *sizes, size_t first, size_t last, double factor, size_t step);

#endif
