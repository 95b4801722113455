#include "tools/perf/cli.h"

#include "ucs/settings.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* getopt_long() returns a long name as this plus its row. */
enum { MAX_OPTIONS = 64, MAX_RANGES = 1024, FIRST_ROW = 1024 };

const char *perf_origin = "";
static const perf_option_t *applying;

static bool has_letter(const perf_option_t *option)
{
    return option->key > 0 && option->key < PERF_LONG_ONLY;
}

/* One write, so that the lines of several ranks do not mix. */
static void report(const char *format, va_list arguments)
{
    char option[64] = "", text[1024];
    if (applying && has_letter(applying))
        snprintf(option, sizeof(option), "-%c/--%s: ", applying->key, applying->name);
    else if (applying)
        snprintf(option, sizeof(option), "--%s: ", applying->name);
    vsnprintf(text, sizeof(text), format, arguments);
    fflush(stdout);
    fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, perf_origin, option, text);
}

void perf_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
}

void perf_quit(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report(format, arguments);
    va_end(arguments);
    _exit(status);
}

void *perf_alloc(size_t count, size_t size)
{
    void *memory = calloc(ucs_max(count, 1), ucs_max(size, 1));
    if (!memory)
        perf_die("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

uint64_t perf_parse_operand(const char *name, const char *text, uint64_t least, uint64_t most)
{
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < least || value > most)
        perf_refuse("%s%s'%s' is not a whole number from %" PRIu64 " to %" PRIu64, name,
                    *name ? ": " : "", text, least, most);
    return value;
}

uint64_t perf_parse_count(const char *text, uint64_t least, uint64_t most)
{
    return perf_parse_operand("", text, least, most);
}

double perf_parse_real(const char *text, double least, double most)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= most))
        perf_refuse("'%s' is not a number from %g to %g", text, least, most);
    return value;
}

size_t perf_parse_bytes(const char *text)
{
    size_t bytes;
    if (!ucs_parse_size(text, &bytes) || bytes > PERF_MAX_BYTES)
        perf_refuse("'%s' is not a size of at most 1024G, such as 100, 8k or 2M", text);
    return bytes;
}

unsigned perf_parse_name(const char *text, perf_names_t names)
{
    char choices[768] = "";
    for (size_t i = 0; i < names.count; i++) {
        const char *name = *(const char *const *)((const char *)names.rows + i * names.stride);
        if (strcasecmp(text, name) == 0)
            return i;
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof(choices) - used, "%s%s", i ? ", " : "", name);
    }
    perf_refuse("'%s' is not one of %s", text, choices);
}

size_t perf_split(const char *text, char separator, char **copy, char **pieces, size_t most)
{
    size_t count = 0, length = strlen(text) + 1;
    char *rest = *copy = memcpy(perf_alloc(length, 1), text, length);
    do {
        if (count == most)
            perf_refuse("'%.100s' has more than %zu parts", text, most);
        pieces[count++] = strsep(&rest, (const char[]){ separator, '\0' });
    } while (rest);
    return count;
}

uint64_t perf_parse_names(const char *text, perf_names_t names)
{
    if (strcasecmp(text, "all") == 0)
        return UINT64_MAX >> (64 - names.count);
    char *copy, *words[64];
    uint64_t chosen = 0;
    for (size_t i = 0, count = perf_split(text, ',', &copy, words, 64); i < count; i++)
        chosen |= UINT64_C(1) << perf_parse_name(words[i], names);
    free(copy);
    return chosen;
}

void perf_sizes_add(perf_sizes_t *sizes, size_t first, size_t last, double factor, size_t step)
{
    if (first > last)
        perf_refuse("the smallest size, %zu, is above the largest, %zu", first, last);
    for (size_t bytes = first; bytes <= last;) {
        if (sizes->count == PERF_MAX_SIZES)
            perf_refuse("more than %d sizes; take a larger step", PERF_MAX_SIZES);
        sizes->bytes[sizes->count++] = bytes;
        sizes->largest = ucs_max(sizes->largest, bytes);
        bytes = ucs_max((size_t)(bytes * factor) + step, bytes + 1);
    }
}

/* SIZE, MIN:MAX, MIN:MAX:xFACTOR or MIN:MAX:+STEP. */
static void parse_range(perf_sizes_t *sizes, const char *text)
{
    char *copy, *parts[3];
    size_t count = perf_split(text, ':', &copy, parts, 3);
    size_t first = perf_parse_bytes(parts[0]);
    size_t last = count > 1 ? perf_parse_bytes(parts[1]) : first;
    const char *step = count > 2 ? parts[2] : "x2";
    if (*step == 'x')
        perf_sizes_add(sizes, first, last, perf_parse_real(step + 1, 1.001, 1e6), 0);
    else if (*step == '+' && perf_parse_bytes(step + 1) > 0)
        perf_sizes_add(sizes, first, last, 1, perf_parse_bytes(step + 1));
    else
        perf_refuse("'%s' is not a step such as x2 or +4k", step);
    free(copy);
}

static void parse_sizes(perf_sizes_t *sizes, const char *text)
{
    char *copy, *ranges[MAX_RANGES];
    for (size_t i = 0, count = perf_split(text, ',', &copy, ranges, MAX_RANGES); i < count; i++)
        parse_range(sizes, ranges[i]);
    free(copy);
}

static void print_help(const perf_cli_t *cli)
{
    printf("%s\nOptions:\n", cli->usage);
    for (const perf_option_t *option = cli->options; option->name; option++) {
        int column = has_letter(option) ? printf("  -%c, ", option->key) : printf("      ");
        column += printf("--%s %s", option->name, option->argument ? option->argument : "");
        for (const char *line = option->help; *line; column = 0) {
            int length = strcspn(line, "\n");
            printf("%*s%.*s\n", ucs_max(28 - column, 1), "", length, line);
            line += length + (line[length] != '\0');
        }
    }
    printf("  %-26s%s\n", "-h, --help", "print this text");
}

static const perf_option_t *find_option(const perf_cli_t *cli, int key)
{
    for (const perf_option_t *option = cli->options; option->name; option++)
        if (key == FIRST_ROW + (option - cli->options) ||
            (has_letter(option) && key == option->key))
            return option;
    return NULL;
}

static _Noreturn void refuse_unknown(const perf_cli_t *cli, const char *word)
{
    if (!optopt)
        perf_refuse("unknown or ambiguous option %s; see --help", word);
    for (const char *const *row = cli->lacking; row && *row; row++)
        if (memchr(*row, optopt, strcspn(*row, ":")))
            perf_refuse("-%c is not offered%s", optopt, strchr(*row, ':'));
    perf_refuse("unknown option -%c; see --help", optopt);
}

static void apply(const perf_cli_t *cli, void *settings, const perf_option_t *option,
                  const char *value)
{
    if (option->flag)
        *option->flag = true;
    else if (option->text)
        *option->text = value;
    else if (option->bytes)
        *option->bytes = perf_parse_bytes(value);
    else if (option->sizes)
        parse_sizes(option->sizes, value);
    else if (option->nanoseconds)
        *option->nanoseconds = perf_parse_real(value, 1e-4, 3600) * 1e9;
    else if (option->count)
        *option->count = perf_parse_count(value, option->least, option->most);
    else if (option->choice)
        *option->choice = perf_parse_name(value, option->names);
    else if (option->choices)
        *option->choices = perf_parse_names(value, option->names);
    else
        cli->apply(settings, option->key, value);
}

int perf_parse(const perf_cli_t *cli, void *settings, int argc, char **argv)
{
    struct option names[MAX_OPTIONS + 2] = { { "help", no_argument, NULL, 'h' } };
    char letters[2 * MAX_OPTIONS + 3] = ":h", *letter = letters + 2;
    for (int i = 0; i < MAX_OPTIONS && cli->options[i].name; i++) {
        const perf_option_t *option = &cli->options[i];
        names[i + 1] =
            (struct option){ option->name, option->argument != NULL, NULL, FIRST_ROW + i };
        if (has_letter(option))
            letter += sprintf(letter, "%c%s", option->key, option->argument ? ":" : "");
    }

    optind = 0;
    for (int key; (key = getopt_long(argc, argv, letters, names, NULL)) != -1; applying = NULL) {
        if (key == 'h') {
            print_help(cli);
            exit(EXIT_SUCCESS);
        }
        applying = find_option(cli, key == ':' || key == '?' ? optopt : key);
        if (!applying)
            refuse_unknown(cli, argv[optind - 1]);
        if (key == ':' || key == '?')
            perf_refuse(key == ':' ? "needs a value" : "takes no value");
        apply(cli, settings, applying, optarg);
    }
    return optind;
}
