/* Counts, on Soft-RoCE and x86-64, what an 8-byte tagged send and a connection cost. It uses only
 * the public interface, so one binary runs on Weft and on UCX:
 *   cc -O2 -D_GNU_SOURCE -I PREFIX/include rdma_counts.c -L PREFIX/lib -lucp -lucs -o rdma_counts
 *   contrib/softroce env UCX_TLS=rc_v UCX_NET_DEVICES=rxe0:1 LD_LIBRARY_PATH=PREFIX/lib \
 *       ./rdma_counts
 */
#include <ucp/api/ucp.h>

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SENDS = 256, BURST = 4096, CONNECTIONS = 100 };

typedef struct {
    long all, own; /* `own`: in the library under test, not in libibverbs, its provider or libc */
} steps_t;

static const ucp_request_param_t plain;
static ucp_context_h contexts[2];
static ucp_worker_h workers[2];
static ucp_address_t *addresses[2];
static steps_t *volatile counted;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "rdma_counts: cannot %s\n", what);
    exit(1);
}

/* With the trap flag set, the processor raises SIGTRAP after each instruction of this thread. */
static void on_step(int signal, siginfo_t *info, void *context)
{
    struct dl_find_object object;

    (void)signal, (void)context;
    if (_dl_find_object(info->si_addr, &object) || !*object.dlfo_link_map->l_name)
        return; /* this program's own */
    const char *name = object.dlfo_link_map->l_name;
    counted->all++;
    counted->own += strstr(name, "/libuc") || strstr(name, "/libweft");
}

static __attribute__((noinline)) void count_into(steps_t *steps)
{
    if (steps) {
        counted = steps;
        __asm__ volatile("pushf; orq $0x100, (%%rsp); popf" ::: "memory", "cc");
    } else {
        __asm__ volatile("pushf; andq $~0x100, (%%rsp); popf" ::: "memory", "cc");
    }
}

static void progress(void)
{
    if (!(ucp_worker_progress(workers[0]) + ucp_worker_progress(workers[1])))
        usleep(10);
}

static void finish(ucs_status_ptr_t request)
{
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        progress();
    require(!UCS_PTR_IS_ERR(request) && (!request || !ucp_request_check_status(request)), "finish");
    if (request)
        ucp_request_free(request);
}

static void *receive(int side, uint64_t *word)
{
    return ucp_tag_recv_nbx(workers[side], word, sizeof *word, 1, ~0ull, &plain);
}

/* Both ends are made and have carried a message, and with `key` a put. Returns that of side 0. */
static ucp_ep_h connect_both(void *keys[2], uint64_t *target)
{
    ucp_ep_h eps[2];
    ucp_rkey_h rkey;
    uint64_t word = 0, got;

    for (int side = 0; side < 2; side++) {
        const ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, addresses[!side] };
        require(!ucp_ep_create(workers[side], &params, &eps[side]), "connect");
    }
    for (int side = 0; side < 2; side++) {
        finish(ucp_tag_send_nbx(eps[side], &word, sizeof word, 1, &plain));
        finish(receive(!side, &got));
        if (!keys)
            continue;
        require(!ucp_ep_rkey_unpack(eps[side], keys[!side], &rkey), "unpack a key");
        finish(ucp_put_nbx(eps[side], &word, sizeof word, (uintptr_t)target, rkey, &plain));
        finish(ucp_ep_flush_nbx(eps[side], &plain));
        ucp_rkey_destroy(rkey);
    }
    return eps[0];
}

/* The number after `label` in a file, once the kernel's own copy of it has aged. */
static double number_in(const char *path, const char *label)
{
    char text[8192] = "";

    usleep(200000);
    FILE *file = fopen(path, "r");
    require(file && fread(text, 1, sizeof text - 1, file) && strstr(text, label), "read a counter");
    fclose(file);
    return strtod(strstr(text, label) + strlen(label), NULL);
}

static double work_requests(void)
{
    return number_in("/sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_recvs", "");
}

/* Of the whole guest: programs' memory, the kernel's objects, and the device's queues. */
static double kibibytes(void)
{
    return number_in("/proc/meminfo", "AnonPages:") + number_in("/proc/meminfo", "SUnreclaim:") +
           number_in("/proc/meminfo", "VmallocUsed:");
}

static void count_lone_sends(ucp_ep_h ep)
{
    steps_t send = { 0 }, after = { 0 }, arrival = { 0 };
    double before = work_requests();

    for (uint64_t word = 0, got; word < SENDS; word++) {
        count_into(&send);
        void *sent = ucp_tag_send_nbx(ep, &word, sizeof word, 1, &plain);
        count_into(NULL);
        usleep(2000);
        count_into(&arrival);
        void *request = receive(1, &got);
        ucp_worker_progress(workers[1]);
        count_into(NULL);
        usleep(2000);
        count_into(&after);
        ucp_worker_progress(workers[0]);
        count_into(NULL);
        require(!sent && ucp_request_check_status(request) == UCS_OK && got == word,
                "count it all");
        ucp_request_free(request);
    }
    printf("work requests for a lone send, both ways: %.3f\n", (work_requests() - before) / SENDS);
    printf("instructions (in the library): send %ld (%ld), the sender's next progress %ld (%ld), "
           "receive and progress %ld (%ld)\n",
           send.all / SENDS, send.own / SENDS, after.all / SENDS, after.own / SENDS,
           arrival.all / SENDS, arrival.own / SENDS);
}

static void count_burst(ucp_ep_h ep)
{
    static void *requests[BURST];
    double before = work_requests();
    uint64_t word = 0, got;

    for (int i = 0; i < BURST; i++)
        requests[i] = ucp_tag_send_nbx(ep, &word, sizeof word, 1, &plain);
    for (int i = 0; i < BURST; i++) {
        finish(receive(1, &got));
        finish(requests[i]);
    }
    printf("work requests for a send in a burst of %d: %.3f\n", BURST,
           (work_requests() - before) / BURST);
}

static void count_memory(void *keys[2], uint64_t *target)
{
    connect_both(keys, target);
    double before = kibibytes();
    for (int i = 0; i < CONNECTIONS; i++)
        connect_both(keys, target);
    printf("KiB for one end of a connection that has carried %s: %.0f\n",
           keys ? "a message and a put" : "a message", (kibibytes() - before) / (2 * CONNECTIONS));
}

int main(void)
{
    static uint64_t target;
    const ucp_params_t params = { UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG | UCP_FEATURE_RMA };
    const ucp_mem_map_params_t region = {
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, &target, sizeof target
    };
    double before = kibibytes();
    void *keys[2];
    ucp_mem_h memh;
    size_t size;

    sigaction(SIGTRAP, &(struct sigaction){ .sa_sigaction = on_step, .sa_flags = SA_SIGINFO },
              NULL);
    for (int side = 0; side < 2; side++)
        require(
            !ucp_init(&params, NULL, &contexts[side]) &&
                !ucp_worker_create(contexts[side], &(ucp_worker_params_t){ 0 }, &workers[side]) &&
                !ucp_worker_get_address(workers[side], &addresses[side], &size) &&
                !ucp_mem_map(contexts[side], &region, &memh) &&
                !ucp_rkey_pack(contexts[side], memh, &keys[side], &size),
            "start");
    ucp_ep_h ep = connect_both(NULL, NULL);
    printf("KiB for a context and a worker with one connection: %.0f\n",
           (kibibytes() - before) / 2);
    count_burst(ep);
    count_lone_sends(ep);
    count_memory(NULL, NULL);
    count_memory(keys, &target);
    return 0;
}
