/* Cross-memory attach: the kernel copies between two processes, with no registration. It uses
 * shm's connections, whose sockets vouch for the peer's pid, and whose rings carry its errands. */
#include "ucs/clock.h"
#include "ucs/log.h"
#include "uct/shm/shm.h"

#include <errno.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#define FORBIDDEN "the kernel or a seccomp filter refuses process_vm_readv"

static uct_cost_t measured; /* zero if the kernel refuses */

/* The best of a few reads of our own memory, in nanoseconds; 0 on failure. */
static double time_read(char *buffer, size_t length)
{
    struct iovec to = { buffer, length }, from = { buffer + length, length };
    uint64_t best = UINT64_MAX;
    pid_t self = getpid();

    for (int round = 0; round < 5; round++) {
        uint64_t start = ucs_now();
        if (process_vm_readv(self, &to, 1, &from, 1, 0) != (ssize_t)length)
            return 0;
        uint64_t took = ucs_now() - start;
        best = ucs_min(best, took);
    }
    return (double)best + 1;
}

/* The call's cost differs severalfold between processors, kernels and sandboxes. */
static void measure(void)
{
    enum { SAMPLE = 32768 };
    static char buffer[2 * SAMPLE];

    memset(buffer, 1, sizeof buffer);
    double small = time_read(buffer, 1), large = time_read(buffer, SAMPLE);
    if (small > 0 && large > 0)
        measured = (uct_cost_t){ small, ucs_max(large - small, large / 4) / SAMPLE };
    else
        ucs_log_warn("cma is off, so large messages are copied twice: " FORBIDDEN
                     ". UCX_TLS=^cma hides this line");
}

double cma_call_time(void)
{
    return measured.fixed;
}

/* Under Yama only ancestors may reach a process's memory. This admits the launcher's other
 * descendants, which are the job's ranks, and nobody else. */
static void admit_siblings(void)
{
    pid_t launcher = getppid();

    if (launcher > 1)
        prctl(PR_SET_PTRACER, (unsigned long)launcher, 0, 0, 0);
}

static ucs_status_t cma_md_open(const ucs_settings_t *settings, uct_md_t **md, const char **why)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, measure);
    if (measured.fixed == 0) {
        *why = FORBIDDEN;
        return UCS_ERR_NO_DEVICE;
    }
    admit_siblings();
    return uct_md_clone(&(uct_md_t){ .transport = &uct_cma,
                                     .settings = settings,
                                     .device = "memory",
                                     .memory_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
                                     .direct = measured },
                        md);
}

static UCS_COLD ucs_status_t refused(const char *why)
{
    static atomic_flag told = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&told))
        ucs_log_warn("cma is off for some peers, so large messages are copied twice: %s", why);
    return UCS_ERR_UNSUPPORTED;
}

static UCS_COLD ucs_status_t failed(const shm_ep_t *ep, const uct_transfer_t *transfer)
{
    switch (errno) {
    case ESRCH:
        return UCS_ERR_CONNECTION_RESET;
    case EPERM:
    case EACCES:
    case ENOSYS:
        return refused("the kernel refuses access (see seccomp and kernel.yama.ptrace_scope)");
    default:
        return ucs_fail_errno("cannot copy %zu bytes between %p and %#lx of pid %d",
                              transfer->length, transfer->buffer, transfer->address, (int)ep->pid);
    }
}

ucs_status_t cma_copy(shm_ep_t *ep, const uct_transfer_t *transfer, bool writes)
{
    if (ep->state == SHM_DIALLING)
        return UCS_ERR_NO_RESOURCE;
    /* The pid of a peer that died may by now be another process's. */
    if (!shm_peer_is_alive(ep))
        return UCS_ERR_CONNECTION_RESET;
    if (!ep->pid)
        return refused("they are in another pid namespace");

    for (size_t done = 0; done < transfer->length;) {
        struct iovec local = { (char *)transfer->buffer + done, transfer->length - done };
        struct iovec remote = { (void *)(transfer->address + done), local.iov_len };
        ssize_t moved =
            (writes ? process_vm_writev : process_vm_readv)(ep->pid, &local, 1, &remote, 1, 0);
        if (moved <= 0)
            return failed(ep, transfer);
        done += moved;
    }
    return UCS_OK;
}

static ucs_status_t cma_put(uct_ep_t *ep, uct_transfer_t *transfer, uct_completion_t *done)
{
    return shm_errand_or_copy((shm_ep_t *)ep, transfer, true, done);
}

static ucs_status_t cma_get(uct_ep_t *ep, uct_transfer_t *transfer, uct_completion_t *done)
{
    return shm_errand_or_copy((shm_ep_t *)ep, transfer, false, done);
}

const uct_transport_t uct_cma = {
    .name = "cma",
    .reach = UCT_REACH_HOST,
    .carrier = &uct_shm,
    .md_open = cma_md_open,
    .md_close = uct_md_free,
    .put = cma_put,
    .get = cma_get,
};
