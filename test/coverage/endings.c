/*
 * Linked into each program and library of a build with --coverage. gcov writes its counts at
 * exit(), but ranks and peers end by _exit() or SIGKILL. The linker's --wrap turns both into
 * quick_exit(), in which each loaded object writes its own.
 */
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LAST_WORDS SIGRTMAX
enum { PATIENCE_MS = 2000 };

void __gcov_dump(void); /* NOLINT(bugprone-reserved-identifier): libgcov's */

static volatile sig_atomic_t is_killed;

static void say_last_words(int number)
{
    is_killed = true;
    quick_exit(128 + number);
}

static void die_if_killed(void)
{
    if (is_killed)
        syscall(SYS_kill, getpid(), SIGKILL);
}

/* The handlers of quick_exit() run last to first, so the first object's ends the process. */
__attribute__((constructor)) static void prepare(void)
{
    struct sigaction action;
    if (!sigaction(LAST_WORDS, NULL, &action) && action.sa_handler == SIG_DFL) {
        signal(LAST_WORDS, say_last_words);
        at_quick_exit(die_if_killed);
    }
    at_quick_exit(__gcov_dump);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void __wrap__exit(int status)
{
    quick_exit(status);
}

/* A stopped process must not run again, and so loses its counts. */
int __wrap_kill(pid_t pid, int number)
{
    struct pollfd ended = { .fd = number == SIGKILL ? syscall(SYS_pidfd_open, pid, 0) : -1,
                            .events = POLLIN };
    if (ended.fd >= 0) {
        syscall(SYS_kill, pid, LAST_WORDS);
        poll(&ended, 1, PATIENCE_MS);
        close(ended.fd);
    }
    return syscall(SYS_kill, pid, number);
}

int __wrap_raise(int number)
{
    return syscall(SYS_tgkill, getpid(), gettid(), number == SIGKILL ? LAST_WORDS : number);
}
/* NOLINTEND(bugprone-reserved-identifier) */
