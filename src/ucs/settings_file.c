/* ucx.conf. inih finds the sections and names; the lines that it is fed are tidied first. */
#include "ucs/settings_table.h"

#include "ucs/log.h"
#include "ucs/machine.h"

#include <ctype.h>
#include <fnmatch.h>
#include <ini.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#define INDENTS " \t\f\v" /* all that inih takes for one */

enum { MAX_FILE_SIZE = 1 << 20, MAX_ORIGIN = 512 };

typedef struct reader {
    const char *path;
    char *line, *rest;
    int line_number;
    enum { FOR_ALL, FOR_THIS, FOR_OTHERS } machines; /* that the section has named so far */
    ucs_assign_t assign;
    void *context;
    ucs_status_t status;
} reader_t;

char *ucs_setting_unquote(char *value)
{
    while (isspace((unsigned char)*value))
        value++;
    char *end = value + strlen(value);
    while (end > value && isspace((unsigned char)end[-1]))
        end--;
    if (end - value >= 2 && strchr("\"'", *value) && end[-1] == *value)
        value++, end--;
    *end = '\0';
    return value;
}

/* As in a shell, a comment starts after a space and outside quotes. False if a quote stays open. */
static bool cut_comment(char *value)
{
    char *c = value + strspn(value, " \t");
    if (*c == '"' || *c == '\'')
        c = strchr(c + 1, *c);
    if (!c)
        return false;
    while (*c && !(strchr("#;", *c) && isblank((unsigned char)c[-1])))
        c++;
    *c = '\0';
    return true;
}

/* inih takes 200 characters of a line, and an indented one as going on from the last. So it gets
 * the start of each line without indentation, and values are taken from the whole line. */
static char *next_line(char *buffer, int size, void *stream)
{
    reader_t *reader = stream;
    if (!*reader->rest || reader->status != UCS_OK)
        return NULL;
    char *line = reader->rest, *end = line + strcspn(line, "\r\n");
    reader->rest = end + (!strncmp(end, "\r\n", 2) ? 2 : *end != '\0');
    *end = '\0';
    reader->line_number++;

    /* A byte-order mark may head any line of files that were joined. */
    line += strncmp(line, "\xef\xbb\xbf", 3) ? 0 : 3;
    line += strspn(line, INDENTS);
    if (!strncasecmp(line, "export", 6) && isblank((unsigned char)line[6]))
        line += 6 + strspn(line + 6, INDENTS);
    if (*line == '[')
        reader->machines = FOR_ALL;
    reader->line = line;
    snprintf(buffer, size, "%.*s\n", size - 3, line);
    return buffer;
}

/* Whether `name` is a section's test of the machine. If so, it is applied. */
static bool test_machine(reader_t *reader, const char *name, const char *pattern)
{
    const bool is_vendor = !strcasecmp(name, "CPU vendor"),
               is_model = !strcasecmp(name, "CPU model");
    if (!is_vendor && !is_model && strcasecmp(name, "Product name") != 0)
        return false;
    const ucs_machine_t own = ucs_machine();
    const char *word = is_vendor ? own.cpu_vendor : is_model ? own.cpu_model : own.product.text;
    reader->machines = fnmatch(pattern, word, FNM_CASEFOLD) ? FOR_OTHERS : FOR_THIS;
    return true;
}

static int on_assignment(void *user, const char *section, const char *name, const char *start)
{
    (void)section, (void)start;
    reader_t *reader = user;
    if (reader->machines == FOR_OTHERS)
        return 1;
    char origin[MAX_ORIGIN], *value = reader->line + strcspn(reader->line, "=:") + 1;
    snprintf(origin, sizeof origin, "%s:%d: ", reader->path, reader->line_number);
    if (!cut_comment(value)) {
        reader->status =
            ucs_fail(UCS_ERR_INVALID_PARAM, "%sthe value of %s has no closing quote", origin, name);
        return 1;
    }
    value = ucs_setting_unquote(value);
    /* The file that upstream installs tunes its own insides by machine, which is worth no warning.
     */
    if (!test_machine(reader, name, value) &&
        (reader->machines == FOR_ALL || ucs_setting_find(name).kind != UCS_NAME_UPSTREAM))
        reader->status = reader->assign(reader->context, origin, name, value);
    return 1;
}

static ucs_status_t parse(reader_t *reader, char *text, size_t length)
{
    if (memchr(text, '\0', length))
        return ucs_fail(UCS_ERR_INVALID_PARAM,
                        "%s is not plain text; if it is UTF-16, save it as UTF-8", reader->path);
    text[length] = '\0';
    reader->rest = text;
    int bad_line = ini_parse_stream(next_line, reader, on_assignment, reader);
    if (bad_line && reader->status == UCS_OK)
        return ucs_fail(UCS_ERR_INVALID_PARAM, "%s:%d: expected NAME=value, [section] or # comment",
                        reader->path, bad_line);
    return reader->status;
}

ucs_status_t ucs_settings_read_file(const char *path, ucs_assign_t assign, void *context)
{
    struct stat about;
    if (stat(path, &about) || S_ISCHR(about.st_mode))
        return UCS_OK;
    if (!S_ISREG(about.st_mode) || about.st_size > MAX_FILE_SIZE)
        return ucs_fail(UCS_ERR_INVALID_PARAM, "%s must be a regular file of at most 1 MiB", path);

    char *text = malloc(about.st_size + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    size_t length = file ? fread(text, 1, about.st_size, file) : 0;
    reader_t reader = { .path = path, .assign = assign, .context = context };
    ucs_status_t status = !file || ferror(file) ? ucs_fail_errno("cannot read %s", path)
                                                : parse(&reader, text, length);
    if (file)
        fclose(file);
    free(text);
    return status;
}
