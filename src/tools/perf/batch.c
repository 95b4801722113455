#include "tools/perf/batch.h"

#include "tools/perf/cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_LINE = 4096 };

static const char blanks[] = " \t\r\n", byte_order_mark[] = "\xef\xbb\xbf";

static void append(perf_words_t *words, const char *text, size_t size)
{
    words->text = realloc(words->text, words->size + size + 1);
    if (!words->text)
        perf_die("out of memory");
    memcpy(words->text + words->size, text, size);
    words->size += size;
}

perf_words_t perf_words_of(int argc, char **argv)
{
    perf_words_t words = { 0 };
    append(&words, "", 1);
    for (int i = 1; i < argc; i++)
        append(&words, argv[i], strlen(argv[i]) + 1);
    return words;
}

/* The names of nested lines are joined by slashes. */
static perf_words_t extend(perf_words_t words, const char *name, char *rest)
{
    perf_words_t longer = { 0 };
    size_t length = strlen(words.text);
    append(&longer, words.text, length);
    append(&longer, "/", length && *name);
    append(&longer, name, strlen(name));
    append(&longer, words.text + length, words.size - length);
    for (char *word; (word = strtok_r(NULL, blanks, &rest)) && *word != '#';)
        append(&longer, word, strlen(word) + 1);
    return longer;
}

void perf_batch_expand(perf_words_t words, const char *const *files, void (*take)(perf_words_t))
{
    if (!*files) {
        take(extend(words, "", (char[]){ "" }));
        return;
    }
    FILE *file = fopen(*files, "re");
    char line[MAX_LINE], origin[256];
    unsigned tests = 0;
    for (unsigned number = 1; file && fgets(line, sizeof(line), file); number++) {
        snprintf(origin, sizeof(origin), "%.200s:%u: ", *files, number);
        perf_origin = origin;
        if (!strchr(line, '\n') && !feof(file))
            perf_refuse("this is no line of text of under %d bytes", MAX_LINE);
        char *rest, *name = strtok_r(line + 3 * !strncmp(line, byte_order_mark, 3), blanks, &rest);
        if (!name || *name == '#')
            continue;
        if (*name == '-' || strpbrk(name, ",\""))
            perf_refuse("'%s' is not a name: a line starts with one, without commas or quotes",
                        name);
        perf_words_t longer = extend(words, name, rest);
        perf_batch_expand(longer, files + 1, take);
        free(longer.text);
        tests++;
    }
    perf_origin = "";
    if (!file || ferror(file) || !tests)
        perf_refuse("-b/--batch: %s: %s", *files,
                    file && !ferror(file) ? "no tests" : strerror(errno));
    fclose(file);
}
