/* What people type. Values are parsed but not applied: one may name a file to write. */
#include "fuzz.h"

#include "ucc/select.h"
#include "ucs/settings_table.h"
#include "ucs/socket.h"

#include <netdb.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static ucs_settings_t *settings(void)
{
    static ucs_settings_t *made;
    require(made || ucs_settings_read(NULL, NULL, &made) == UCS_OK, "settings");
    return made;
}

static void parse(const ucs_setting_t *setting, const char *text)
{
    ucs_strbuf_t first = { 0 }, second = { 0 };
    if (ucs_setting_parse(setting, text, settings()) != UCS_OK && setting->choices)
        ucs_settings_refuse(setting->name, text, setting->choices);
    ucs_setting_value(setting, settings(), &first);
    ucs_status_t status = ucs_setting_parse(setting, ucs_strbuf_text(&first), settings());
    ucs_setting_value(setting, settings(), &second);
    require(status == UCS_OK && !strcmp(ucs_strbuf_text(&first), ucs_strbuf_text(&second)),
            "a value to read back as it prints");
    ucs_setting_parse(setting, setting->initial, settings());
    ucs_strbuf_free(&first);
    ucs_strbuf_free(&second);
}

void fuzz_setting(input_t *input)
{
    size_t count = 1;
    while (ucs_settings_table[count].name)
        count++;
    const ucs_setting_t *setting = &ucs_settings_table[take_byte(input) % count];
    char *text = take_text(input);
    ucs_prefixes_allow(text, "mlx5_0:1");
    parse(setting, ucs_setting_unquote(text));
    free(text);
}

static ucs_status_t assign(void *context, const char *origin, const char *name, const char *value)
{
    (void)context, (void)origin;
    ucs_name_match_t match = ucs_setting_find(name);
    if (match.kind == UCS_NAME_OURS)
        parse(match.setting, value);
    return UCS_OK;
}

void fuzz_conf(input_t *input)
{
    char path[32];
    int fd = memfd_create("ucx.conf", MFD_CLOEXEC);
    require(write(fd, input->data, input->size) == (ssize_t)input->size, "a file");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    ucs_settings_read_file(path, assign, NULL);
    close(fd);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__typeof__(getaddrinfo) __real_getaddrinfo, __wrap_getaddrinfo;

/* No name is looked up: a resolver's daemon could carry it out of this network namespace. */
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
    return __real_getaddrinfo(host, port, &numeric, found);
}
// NOLINTEND(bugprone-reserved-identifier)

void fuzz_sockaddr(input_t *input)
{
    char *text = take_text(input), *port = text;
    ucs_sockaddr_t address, again;
    strsep(&port, "\n");
    if (!ucs_sockaddr_parse(text, port, &address))
        require(address.v4.sin_port &&
                    !ucs_sockaddr_parse(ucs_sockaddr_text(&address).text, NULL, &again) &&
                    ucs_sockaddr_equal(&address, &again),
                "an address with a port, which reads back as it prints");
    free(text);
}

void fuzz_tune(input_t *input)
{
    char *text = take_text(input);
    ucc_tune_t *tune;
    const ucc_call_t call = { .kind = UCC_COLL_TYPE_ALLREDUCE, .bytes = 1000 };
    ucc_tune_parse(text, &tune);
    for (unsigned row = 0; tune && row < ucc_algorithm_count; row++)
        ucc_tune_score(tune, row, &call, 4);
    free(tune);
    free(text);
}
