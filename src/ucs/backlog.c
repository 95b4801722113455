#include "ucs/backlog.h"

#include "ucs/helper.h"
#include "ucs/log.h"

#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PATIENCE UCS_SEC
#define AT_ONCE 256 /* so that a flood cannot keep the caller */

/* Under the helper's lock. */
static struct {
    uint64_t first, last; /* failures; `first` is 0 after a success */
    bool has_refused;
} shortage;

bool ucs_backlog_is_short(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}

bool ucs_backlog_is_bequest(int fd)
{
    int bytes = 0;
    return poll(&(struct pollfd){ fd, POLLRDHUP }, 1, 0) > 0 && !ioctl(fd, FIONREAD, &bytes) &&
           bytes;
}

static bool turn_away(int listener, const char *last_word, int *kept)
{
    const int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
    int count = 0;
    ucs_helper_free_spare();
    for (int fd; count < AT_ONCE && (fd = accept4(listener, NULL, NULL, flags)) >= 0;) {
        if (kept && ucs_backlog_is_bequest(fd)) {
            *kept = fd;
            break;
        }
        if (*last_word)
            send(fd, last_word, strlen(last_word), MSG_NOSIGNAL);
        close(fd);
        count++;
    }
    ucs_helper_keep_spare();
    return count;
}

bool ucs_backlog_wait(int listener, const char *last_word, int *kept)
{
    const int error = errno;
    if (poll(&(struct pollfd){ listener, POLLIN }, 1, 0) == 0)
        return false;

    ucs_helper_lock();
    uint64_t now = ucs_now();
    if (!shortage.last || now - shortage.last > 2 * PATIENCE) {
        shortage = (__typeof__(shortage)){ now };
        ucs_log_warn("cannot accept a connection: %s; it waits for a second (see `ulimit -n`)",
                     strerror(error));
    }
    shortage.first = shortage.first ? shortage.first : now;
    shortage.last = now;
    if (now - shortage.first >= PATIENCE && turn_away(listener, last_word, kept) &&
        !shortage.has_refused) {
        shortage.has_refused = true;
        ucs_log_error("turning peers away, whose endpoints fail: %s (see `ulimit -n`)",
                      strerror(error));
    }
    ucs_helper_unlock();
    return true;
}

void ucs_backlog_moved(void)
{
    ucs_helper_lock();
    shortage.first = 0;
    ucs_helper_keep_spare();
    ucs_helper_unlock();
}
