/* UCC_TUNE: rules joined by '#'. A rule is qualifiers joined by ':', in any order. */
#include "ucc/lib.h"
#include "ucc/names.h"
#include "ucc/select.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#define MAX_RULES 32
#define MAX_RANGES 8

/* With no ranges, everything is in. */
typedef struct {
    unsigned count;
    struct {
        size_t first, last;
    } at[MAX_RANGES];
} ranges_t;

/* An empty set of bits stands for all. */
typedef struct {
    uint64_t kinds, memories, rows;
    ranges_t bytes, team_sizes;
    bool scored;
    unsigned score;
} rule_t;

struct ucc_tune {
    unsigned count;
    rule_t rules[MAX_RULES];
};

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && isblank((unsigned char)text[length - 1]);)
        text[--length] = '\0';
    return text;
}

static bool add_name(const char *const *names, const char *word, uint64_t *bits)
{
    for (unsigned i = 0; names[i]; i++)
        if (!strcasecmp(names[i], word)) {
            *bits |= 1ull << i;
            return true;
        }
    return false;
}

static bool parse_number(const char *word, unsigned *number)
{
    char *end;
    unsigned long value = strtoul(word, &end, 10);
    if (!isdigit((unsigned char)*word) || *end)
        return false;
    *number = ucs_min(value, UINT_MAX);
    return true;
}

static ucc_status_t refuse(const char *word, const char *reason)
{
    return ucc_fail(UCC_ERR_INVALID_PARAM, "UCC_TUNE: '%.80s' %s", word, reason);
}

static ucc_status_t parse_algorithm(const char *word, rule_t *rule)
{
    const char *names[UCC_MOST_ALGORITHMS + 1] = { NULL };
    for (unsigned row = 0; row < ucc_algorithm_count; row++)
        names[row] = ucc_algorithms[row]->name;
    unsigned row;
    if (parse_number(word, &row) && row < ucc_algorithm_count)
        word = names[row];
    if (add_name(names, word, &rule->rows))
        return UCC_OK;
    return ucc_status_from_ucs(ucs_settings_refuse("UCC_TUNE", word, names));
}

static ucc_status_t parse_ranges(char *list, ranges_t *ranges)
{
    for (char *word; (word = strsep(&list, ","));) {
        char *dash = strchr(word, '-');
        if (dash)
            *dash = '\0';
        size_t first, last;
        bool good = ucs_parse_size(word, &first) && ucs_parse_size(dash ? dash + 1 : word, &last) &&
                    first <= last && last != UCS_SIZE_AUTO;
        if (dash)
            *dash = '-';
        if (!good)
            return refuse(word, "is no range such as 0-4k or 1M-inf");
        if (ranges->count == MAX_RANGES)
            return refuse(word, "is one range more than the 8 that a list may have");
        ranges->at[ranges->count].first = first;
        ranges->at[ranges->count++].last = last;
    }
    return UCC_OK;
}

static ucc_status_t parse_qualifier(char *text, rule_t *rule)
{
    size_t length = strlen(text);
    if (*text == '@')
        return parse_algorithm(text + 1, rule);
    if (*text == '[' && text[length - 1] == ']') {
        text[length - 1] = '\0';
        return parse_ranges(text + 1, &rule->team_sizes);
    }
    if (!strcasecmp(text, "inf") || parse_number(text, &rule->score)) {
        rule->scored = true;
        return UCC_OK;
    }
    if (isdigit((unsigned char)*text))
        return parse_ranges(text, &rule->bytes);
    for (char *word; (word = strsep(&text, ","));)
        if (!add_name(ucc_kind_names, trim(word), &rule->kinds) &&
            !add_name(ucc_memory_names, trim(word), &rule->memories))
            return refuse(word, "is no collective, memory type, range, score or @algorithm");
    return UCC_OK;
}

static ucc_status_t parse_rule(char *text, ucc_tune_t *tune)
{
    if (tune->count == MAX_RULES)
        return refuse(text, "is one rule more than the 32 that there may be");
    rule_t *rule = &tune->rules[tune->count++];
    rule->score = UINT_MAX; /* inf */
    ucc_status_t status = UCC_OK;
    for (char *qualifier; status == UCC_OK && (qualifier = strsep(&text, ":"));)
        status = parse_qualifier(trim(qualifier), rule);
    if (status == UCC_OK && !rule->rows && !rule->scored)
        return ucc_fail(UCC_ERR_INVALID_PARAM,
                        "UCC_TUNE: rule %u has neither an @algorithm nor a score", tune->count);
    return status;
}

ucc_status_t ucc_tune_parse(const char *text, ucc_tune_t **made)
{
    *made = NULL;
    if (!text || !*text)
        return UCC_OK;
    char *copy = strdup(text), *rest = copy;
    ucc_tune_t *tune = calloc(1, sizeof *tune);
    ucc_status_t status = copy && tune ? UCC_OK : UCC_ERR_NO_MEMORY;
    for (char *rule; status == UCC_OK && (rule = strsep(&rest, "#"));)
        if (*trim(rule))
            status = parse_rule(rule, tune);
    free(copy);
    if (status == UCC_OK)
        *made = tune;
    else
        free(tune);
    return status;
}

static bool has_bit(uint64_t bits, uint64_t bit)
{
    return !bits || bits & bit;
}

static bool has_value(const ranges_t *ranges, size_t value)
{
    for (unsigned i = 0; i < ranges->count; i++)
        if (ranges->at[i].first <= value && value <= ranges->at[i].last)
            return true;
    return !ranges->count;
}

unsigned ucc_tune_score(const ucc_tune_t *tune, unsigned row, const ucc_call_t *call,
                        unsigned team_size)
{
    /* The last rule that fits decides, and of two that force an algorithm, the later. */
    for (unsigned i = tune->count; i--;) {
        const rule_t *rule = &tune->rules[i];
        if (has_bit(rule->kinds, call->kind) && has_bit(rule->memories, 1ull << call->memory) &&
            has_bit(rule->rows, 1ull << row) && has_value(&rule->bytes, call->bytes) &&
            has_value(&rule->team_sizes, team_size))
            return ucs_min(rule->score, UINT_MAX - MAX_RULES + i);
    }
    return UCC_SCORE_DEFAULT;
}
