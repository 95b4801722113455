#include "tools/info/trial.h"

#include "tools/info/info.h"
#include "tools/perf/buffer.h"
#include "tools/perf/cli.h"
#include "ucp/address.h"
#include "ucp/worker.h"
#include "ucs/clock.h"
#include "ucs/gpu/gpu.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_SECONDS 60 /* a GPU driver may need a good part of that to start */
#define TIME_PER_SIZE (50 * UCS_MSEC)

enum { TAG_MORE, TAG_LAST, SPINS = 256 };

/* Shared by the parent and both sides. Side 0 writes the trial, and side 1 echoes its messages. */
typedef struct board {
    trial_t trial;
    atomic_uint arrivals; /* publishes the rest */
    uint64_t direct_bytes[2];
    char addresses[2][UCP_ADDRESS_MAX];
} board_t;

typedef struct side {
    board_t *board;
    uct_index_t index;
    unsigned number, sides, meetings;
    ucs_memory_type_t type;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} side_t;

/* The parent takes the first line of the log for the reason, and that may be the library's. */
static _Noreturn void give_up(const char *why)
{
    dprintf(STDERR_FILENO, "%s\n", why);
    _exit(EXIT_FAILURE);
}

static void require(ucs_status_t status)
{
    if (status != UCS_OK)
        give_up(ucs_status_string(status));
}

static void progress(const side_t *side, unsigned *polls)
{
    if (!ucp_worker_progress(side->worker) && ++*polls > SPINS)
        sched_yield();
}

static void meet(side_t *side)
{
    side->board->arrivals++;
    side->meetings++;
    for (unsigned polls = 0; side->board->arrivals < side->meetings * side->sides;)
        progress(side, &polls);
}

static void await(const side_t *side, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        require(UCS_PTR_STATUS(request));
        return;
    }
    for (unsigned polls = 0; ucp_request_check_status(request) == UCS_INPROGRESS;)
        progress(side, &polls);
    require(ucp_request_check_status(request));
    ucp_request_free(request);
}

/* Leaves the transport no rival. One that carries no messages gets those of the rings. */
static ucp_config_t *configure(const side_t *side)
{
    const uct_transport_t *transport = uct_transport_at(side->index);
    ucs_strbuf_t list = { 0 };
    ucp_config_t *config;

    ucs_strbuf_add(&list, "%s", side->index == UCT_SHM ? "mm" : transport->name);
    if (side->type != UCS_MEMORY_TYPE_HOST)
        ucs_strbuf_add(&list, ",%s_copy", ucs_memory_type_name(side->type));
    ucs_strbuf_add(&list, "%s", transport->iface_open ? "" : ",mm");
    require(ucp_config_read(NULL, NULL, &config));
    require(ucp_config_modify(config, "TLS", ucs_strbuf_text(&list)));
    if (side->index == UCT_TCP)
        require(ucp_config_modify(config, "NET_DEVICES", "lo"));
    if (!transport->iface_open) {
        require(ucp_config_modify(config, "RNDV_THRESH", "64k"));
        require(ucp_config_modify(config, "RNDV_SCHEME", "get_zcopy"));
        require(ucp_config_modify(config, "ZCOPY_THRESH", "auto"));
    }
    ucs_strbuf_free(&list);
    return config;
}

static void join(side_t *side)
{
    const ucp_params_t params = { UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG };
    ucp_worker_attr_t own = { UCP_WORKER_ATTR_FIELD_ADDRESS };
    ucp_ep_params_t peer = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                             (void *)side->board->addresses[side->sides - 1 - side->number] };

    require(ucp_init(&params, configure(side), &side->context));
    require(ucp_worker_create(side->context, &(ucp_worker_params_t){ 0 }, &side->worker));
    require(ucp_worker_query(side->worker, &own));
    memcpy(side->board->addresses[side->number], own.address, own.address_length);
    meet(side);
    require(ucp_ep_create(side->worker, &peer, &side->ep));
}

static perf_buffer_t make_buffer(const side_t *side)
{
    perf_buffer_t buffer = perf_buffer_alloc(side->type, TRIAL_LONG);
    ucp_mem_map_params_t params = {
        UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, buffer.data, buffer.size
    };
    ucp_mem_h handle;

    perf_buffer_fill(&buffer, 0, buffer.size, "", 1);
    require(ucp_mem_map(side->context, &params, &handle));
    return buffer;
}

static void echo(const side_t *side, void *data, size_t length)
{
    const ucp_request_param_t plain = { 0 };

    for (ucp_tag_recv_info_t info = { TAG_MORE }; info.sender_tag != TAG_LAST;) {
        void *receive = ucp_tag_recv_nbx(
            side->worker, data, length, 0, 0,
            &(ucp_request_param_t){ .op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL });
        require(UCS_PTR_IS_PTR(receive) ? UCS_OK : UCS_PTR_STATUS(receive));
        for (unsigned polls = 0; ucp_tag_recv_request_test(receive, &info) == UCS_INPROGRESS;)
            progress(side, &polls);
        await(side, receive);
        await(side, ucp_tag_send_nbx(side->ep, data, length, 0, &plain));
    }
}

/* The quickest of many round trips, since the machine may be busy. */
static double ping(const side_t *side, perf_buffer_t *out, perf_buffer_t *in, size_t length)
{
    const ucp_request_param_t plain = { 0 };
    uint64_t tile[509], end = ucs_now() + TIME_PER_SIZE, best = UINT64_MAX;

    for (size_t i = 0; i < PERF_COUNT_OF(tile); i++)
        tile[i] = perf_mix(length, i);
    perf_buffer_fill(out, 0, length, tile, sizeof tile);
    for (ucp_tag_t trips = 0, tag = TAG_MORE; tag != TAG_LAST; trips++) {
        uint64_t start = ucs_now();
        tag = start > end && trips >= 2 ? TAG_LAST : TAG_MORE;
        void *receive = ucp_tag_recv_nbx(side->worker, in->data, length, 0, 0, &plain);
        await(side, ucp_tag_send_nbx(side->ep, out->data, length, tag, &plain));
        await(side, receive);
        uint64_t took = ucs_now() - start;
        best = ucs_min(best, took);
    }
    if (memcmp(perf_buffer_read(in, 0, length), perf_buffer_read(out, 0, length), length) != 0)
        give_up("a message came back with other bytes");
    return (double)best / side->sides;
}

static void exchange(side_t *side)
{
    const uct_transport_t *transport = uct_transport_at(side->index);
    board_t *board = side->board;
    perf_buffer_t in = make_buffer(side), out = make_buffer(side);

    if (side->number) {
        echo(side, in.data, TRIAL_SHORT);
        echo(side, in.data, TRIAL_LONG);
    } else {
        board->trial.short_time = ping(side, &out, &in, TRIAL_SHORT);
        board->trial.long_time = ping(side, &out, &in, TRIAL_LONG);
    }
    board->direct_bytes[side->number] = side->worker->traffic[side->index].direct_bytes;
    meet(side);
    if (!transport->iface_open && transport->reach != UCT_REACH_LOCAL &&
        !(board->direct_bytes[0] + board->direct_bytes[1]))
        give_up("long messages went another way");
    meet(side);
}

static _Noreturn void be_side(side_t *side, const ucs_settings_t *settings, int log)
{
    trial_t unseen, *trial = side->number ? &unseen : &side->board->trial;
    const char *why;
    uct_md_t *md;

    signal(SIGTERM, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    alarm(PATIENCE_SECONDS);
    dup2(log, STDERR_FILENO);
    setenv("UCX_LOG_FILE", "stderr", true);
    setenv("UCX_LOG_LEVEL", "warn", true);
    setenv("UCX_PROTO_INFO", "n", true);
    setenv("UCX_WARN_UNUSED_ENV_VARS", "n", true);
    ucs_status_t status = info_open_transport(settings, side->index, &md, &why);
    if (status == UCS_ERR_NO_DEVICE) {
        trial->verdict = TRIAL_OFF;
        snprintf(trial->reason, sizeof trial->reason, "%s", why);
        _exit(EXIT_SUCCESS);
    }
    require(status);
    snprintf(trial->device, sizeof trial->device, "%s", md->device);
    side->type = info_gpu_type(md);
    md->transport->md_close(md);
    if (side->type != UCS_MEMORY_TYPE_HOST)
        require(ucs_gpu_select(side->type, 0));
    join(side);
    exchange(side);
    trial->verdict = TRIAL_WORKS;
    _exit(EXIT_SUCCESS);
}

/* The wait status of the first side that failed, which ends the other; or 0. A side that crashed
 * counts as first, though its peer may notice and exit sooner. */
static int reap(pid_t *children, unsigned count)
{
    int failure = 0, status;

    for (pid_t ended; (children[0] || children[1]) && (ended = wait(&status)) > 0;)
        for (unsigned i = 0; i < count; i++) {
            if (children[i] != ended)
                continue;
            children[i] = 0;
            if (status && children[!i])
                kill(children[!i], SIGTERM);
            if (!failure || (WIFSIGNALED(status) && WTERMSIG(status) != SIGTERM))
                failure = status;
        }
    return failure;
}

static void explain(trial_t *trial, int status, int log)
{
    static const char mark[] = "] weft ";
    char line[sizeof trial->reason] = "";
    const char *text = pread(log, line, sizeof line - 1, 0) > 0 ? line : "no reason was given";

    line[strcspn(line, "\n")] = '\0';
    if (strstr(text, mark) && strstr(strstr(text, mark), ": "))
        text = strstr(strstr(text, mark), ": ") + 2;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        snprintf(trial->reason, sizeof trial->reason, "no answer in %d s", PATIENCE_SECONDS);
    else if (WIFSIGNALED(status))
        snprintf(trial->reason, sizeof trial->reason, "a process ended with the signal '%s'",
                 strsignal(WTERMSIG(status)));
    else
        snprintf(trial->reason, sizeof trial->reason, "%s", text);
    trial->verdict = TRIAL_FAILED;
}

/* The sides are siblings, as a job's ranks are: under Yama a parent could reach more. */
trial_t trial_run(const ucs_settings_t *settings, uct_index_t index)
{
    board_t *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int log = memfd_create("log", MFD_CLOEXEC);
    side_t side = { board, index, .sides = index == UCT_SELF ? 1 : 2 };
    pid_t children[2] = { 0 };

    if (board == MAP_FAILED || log < 0 || fcntl(log, F_SETFL, O_APPEND))
        perf_die("cannot prepare a trial: %m");
    signal(SIGCHLD, SIG_DFL);
    fflush(stdout);
    for (; side.number < side.sides; side.number++) {
        if ((children[side.number] = fork()) < 0)
            perf_die("cannot start a process: %m");
        if (!children[side.number])
            be_side(&side, settings, log);
    }
    int status = reap(children, side.sides);
    trial_t trial = board->trial;
    if (status)
        explain(&trial, status, log);
    munmap(board, sizeof *board);
    close(log);
    return trial;
}
