/* ucx_info --pid: finds the socket on which a process answers, and prints what it says. */
#include "tools/info/info.h"

#include "tools/perf/cli.h"
#include "ucs/inspect.h"
#include "ucs/unix.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE_MS 3000

static bool holds_socket(DIR *descriptors, const char *inode)
{
    char wanted[48], target[48];
    int length = snprintf(wanted, sizeof wanted, "socket:[%s]", inode);

    rewinddir(descriptors);
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target) == length &&
            !memcmp(target, wanted, length))
            return true;
    return false;
}

/* 0 if it has none. */
static uint64_t find_socket(int pid)
{
    char path[64], line[256], inode[32];
    uint64_t found = 0;

    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors && errno == ENOENT)
        perf_die("there is no process %d", pid);
    snprintf(path, sizeof path, "/proc/%d/net/unix", pid);
    FILE *sockets = descriptors ? fopen(path, "re") : NULL;
    if (!sockets)
        perf_die("cannot look into process %d: %m; only its owner may", pid);

    while (!found && fgets(line, sizeof line, sockets))
        if ((found = ucs_inspect_socket_in(line, inode)) && !holds_socket(descriptors, inode))
            found = 0;
    fclose(sockets);
    closedir(descriptors);
    return found;
}

void info_process(int pid)
{
    uint64_t name = find_socket(pid);
    struct pollfd socket = { .events = POLLIN };
    char text[4096];
    int file = -1;

    if (!name)
        perf_die("process %d has no worker of Weft", pid);
    char state = *info_read_line("State", "/proc/%d/status", pid).text;
    if (state == 'T')
        perf_die("process %d is stopped, and its peers wait for it; `kill -CONT %d` lets it go on",
                 pid, pid);
    if (state == 't')
        perf_die("process %d is stopped in a debugger, and its peers wait for it", pid);
    ucs_status_t status = ucs_unix_connect(name, &socket.fd, NULL);
    if (status == UCS_ERR_REJECTED)
        perf_die("process %d answers only its owner", pid);
    if (status != UCS_OK)
        perf_die("cannot reach process %d; if it has a network namespace of its own, run this in "
                 "there",
                 pid);
    if (poll(&socket, 1, PATIENCE_MS) <= 0)
        perf_die("process %d does not answer; it may be frozen, or out of descriptors", pid);
    if (ucs_unix_receive(socket.fd, text, 1, &file) != UCS_OK || file < 0)
        perf_die("process %d gave no report", pid);

    ucs_strbuf_t answer = { 0 };
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;)
        ucs_strbuf_add(&answer, "%.*s", (int)length, text);
    report_object("process");
    report("pid", "process %d\n", pid);
    report_lines("lines", ucs_strbuf_text(&answer));
    report_close();
    ucs_strbuf_free(&answer);
    close(file);
    close(socket.fd);
}
