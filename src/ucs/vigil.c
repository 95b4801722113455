#include "ucs/vigil.h"

#include "ucs/socket.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

static void vigil_ready(ucs_watch_t *watch, uint32_t events)
{
    (void)events;
    ucs_vigil_t *vigil = ucs_container_of(watch, ucs_vigil_t, watch);
    void (*ended)(ucs_vigil_t *) = vigil->ended;
    ucs_vigil_stop(vigil);
    ended(vigil);
}

void ucs_vigil_start(ucs_vigil_t *vigil, pid_t pid, void (*ended)(ucs_vigil_t *vigil))
{
    if (pid <= 0 || pid == getpid())
        return;
    ucs_helper_lock();
    int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    *vigil = (ucs_vigil_t){ { .fd = fd, .ready = vigil_ready }, ended };
    if (fd < 0 && errno == ESRCH)
        vigil_ready(&vigil->watch, EPOLLIN);
    else if (fd < 0 || fd > sysconf(_SC_OPEN_MAX) / 2 ||
             ucs_watch_start(&vigil->watch, EPOLLIN) != UCS_OK)
        ucs_vigil_stop(vigil);
    ucs_helper_unlock();
}

void ucs_vigil_stop(ucs_vigil_t *vigil)
{
    ucs_helper_lock();
    if (vigil->ended)
        ucs_watch_close(&vigil->watch);
    vigil->ended = NULL;
    ucs_helper_unlock();
}
