#include "ucs/thread.h"

#include "ucs/clock.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

bool ucs_thread_start(pthread_t *thread, void *(*main)(void *), void *argument)
{
    sigset_t all, old;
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
