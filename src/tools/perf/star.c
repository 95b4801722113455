/* How the ranks start, meet in a star (ucs/star.h), and leave. */
#include "ucs/star.h"

#include "tools/perf/cli.h"
#include "tools/perf/job.h"
#include "ucs/clock.h"
#include "ucs/system.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { JOIN_SECONDS = 300, QUIET_SECONDS = 2 };

static ucs_star_t *star;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* shares it with the watcher */
static pthread_t watcher;
static int stop_watching;
static bool supervised;

void perf_job_allgather_start(const void *mine, void *all, size_t size)
{
    pthread_mutex_lock(&lock);
    ucs_star_gather(star, mine, all, size);
    pthread_mutex_unlock(&lock);
}

bool perf_job_allgather_test(bool nap)
{
    pthread_mutex_lock(&lock);
    if (nap)
        ucs_star_nap(star, 1);
    ucs_status_t status = ucs_star_test(star);
    if (status < 0) {
        /* The parent knows the cause, and ends this process meanwhile. */
        if (supervised)
            sleep(2);
        perf_die("rank %u: %s", perf_job.rank, ucs_star_reason(star));
    }
    pthread_mutex_unlock(&lock);
    return status == UCS_OK;
}

int perf_job_finish(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        perf_die("cannot write the results to standard output");
    perf_job.progress = NULL;
    /* No rank leaves the barrier before every watcher has stopped. */
    eventfd_write(stop_watching, 1);
    pthread_join(watcher, NULL);
    perf_job_barrier();
    ucs_star_close(star);
    return status;
}

/* Notices a lost rank even while this one spins in the library. */
static void *watch(void *unused)
{
    struct pollfd events[] = { { stop_watching, POLLIN }, { ucs_star_fd(star), POLLRDHUP } };
    while (!events[0].revents)
        if (poll(events, 2, -1) > 0 && events[1].revents)
            perf_job_allgather_test(false);
    return unused;
}

static void join(const ucs_star_params_t *params)
{
    perf_job = (perf_job_t){ .rank = params->rank, .size = params->size };
    star = ucs_star_open(params);
    if (!star)
        perf_die("out of memory");
    for (uint64_t speak = ucs_now() + QUIET_SECONDS * UCS_SEC; !perf_job_allgather_test(true);)
        if (params->early && ucs_now() > speak) {
            perf_warn("not all ranks are there yet; waiting for %d s", JOIN_SECONDS);
            speak = UINT64_MAX;
        }
    stop_watching = eventfd(0, EFD_CLOEXEC);
    int error = stop_watching < 0 ? errno : pthread_create(&watcher, NULL, watch, NULL);
    if (error)
        perf_die("cannot watch the other ranks: %s", strerror(error));
}

static _Noreturn void supervise(pid_t *pids, unsigned size)
{
    int result = EXIT_SUCCESS, status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        unsigned rank = 0;
        while (rank < size && pids[rank] != pid)
            rank++;
        if (rank == size)
            continue;
        pids[rank] = 0;
        if (status == 0 || result != EXIT_SUCCESS)
            continue;
        result = WIFEXITED(status) ? WEXITSTATUS(status) : PERF_EXIT_FAILED;
        if (WIFSIGNALED(status) && WTERMSIG(status) != SIGPIPE)
            perf_warn("rank %u (pid %d) died: %s", rank, pid, strsignal(WTERMSIG(status)));
        else if (WIFEXITED(status) && result != PERF_EXIT_USAGE && result != PERF_EXIT_UNSUPPORTED)
            perf_warn("rank %u (pid %d) ended with status %d", rank, pid, result);
        for (unsigned other = 0; other < size; other++)
            if (pids[other])
                kill(pids[other], SIGKILL);
    }
    exit(result);
}

void perf_job_fork(unsigned size)
{
    ucs_star_params_t params = { .ticket = { { .v4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } } },
                                             ucs_random() },
                                 .size = size,
                                 .timeout = JOIN_SECONDS * UCS_SEC };
    pid_t pids[PERF_MAX_LOCAL_RANKS] = { 0 }, parent = getpid();
    if (ucs_star_book(&params.ticket, false) != UCS_OK)
        perf_die("the ranks need the loopback device to meet");
    /* An inherited SIG_IGN would throw the ranks' statuses away. */
    signal(SIGCHLD, SIG_DFL);
    for (; params.rank < size; params.rank++) {
        pid_t pid = pids[params.rank] = fork();
        if (pid < 0)
            perf_die("cannot start rank %u: %s", params.rank, strerror(errno));
        if (pid > 0)
            continue;
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
            _exit(PERF_EXIT_FAILED);
        supervised = true;
        join(&params);
        return;
    }
    supervise(pids, size);
}

void perf_job_meet(const ucs_star_ticket_t *ticket, unsigned rank, unsigned size)
{
    join(&(ucs_star_params_t){ *ticket, .rank = rank, .size = size,
                               .timeout = JOIN_SECONDS * UCS_SEC });
}

void perf_job_connect(const char *protocol, const char *host, const char *port, unsigned rank,
                      unsigned size)
{
    ucs_star_params_t params = { .rank = rank,
                                 .size = size,
                                 .timeout = rank ? JOIN_SECONDS * UCS_SEC : UINT64_MAX,
                                 .early = rank != 0 };
    for (const char *c = protocol; *c; c++)
        params.ticket.secret = params.ticket.secret * 131 + *c;
    const char *why = ucs_sockaddr_parse(host, port, &params.ticket.address);
    if (why)
        perf_die("cannot resolve '%s': %s", host, why);
    if (rank == 0 && ucs_star_book(&params.ticket, false) != UCS_OK)
        perf_die("rank 0 must run at %s, with port %s free", host, port);
    if (rank == 0)
        perf_warn("listening on %s port %s until %u more %s connected", host, port, size - 1,
                  size == 2 ? "process has" : "processes have");
    join(&params);
}
