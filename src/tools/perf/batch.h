/* Batch files: each line has a name, and options to add to the command line. */
#ifndef PERF_BATCH_H
#define PERF_BATCH_H

#include <stddef.h>

/* A command line as in <argz.h>. Its first word is the name that batch files give it, or empty. */
typedef struct perf_words {
    char *text;
    size_t size;
} perf_words_t;

perf_words_t perf_words_of(int argc, char **argv);

/* Hands `take` new words, which it then owns, for each combination of one line from every file.
 * `files` ends with NULL. Meanwhile, messages name the line. */
void perf_batch_expand(perf_words_t words, const char *const *files, void (*take)(perf_words_t));

#endif
