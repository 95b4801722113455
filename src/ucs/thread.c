#include "ucs/thread.h"

#include "ucs/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Once a process has two threads, each doubling of the kernel's table of its descriptors stalls it
 * for some 20 ms. Until then that costs nothing. */
static void make_room_for_descriptors(void)
{
    enum { HIGHEST = 1023, LINKS_OF_ONE_THREAD = 3 };
    int tasks = open("/proc/self/task", O_PATH | O_CLOEXEC), high = -1;
    struct stat folder;

    if (tasks < 0)
        return;
    if (!fstat(tasks, &folder) && folder.st_nlink == LINKS_OF_ONE_THREAD)
        high = fcntl(tasks, F_DUPFD_CLOEXEC, HIGHEST);
    if (high >= 0)
        close(high);
    close(tasks);
}

bool ucs_thread_start(pthread_t *thread, void *(*main)(void *), void *argument)
{
    sigset_t all, old;
    make_room_for_descriptors();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    errno = error == EAGAIN ? ENOMEM : error; /* trying again would not help */
    return !error;
}

void ucs_bell_ring(ucs_bell_t *bell)
{
    __atomic_fetch_add(bell, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX);
}

void ucs_bell_wait(ucs_bell_t *bell, ucs_bell_t rings, uint64_t nanoseconds)
{
    struct timespec limit = { (time_t)(nanoseconds / UCS_SEC), (long)(nanoseconds % UCS_SEC) };
    syscall(SYS_futex, bell, FUTEX_WAIT, rings, &limit);
}
