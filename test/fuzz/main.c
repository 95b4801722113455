/* One libFuzzer program for all targets. WEFT_FUZZ names the target; without it they are listed. */
#include "fuzz.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { SKIPPED = 77 };

typedef struct target {
    const char *name;
    void (*run)(input_t *input);
} target_t;

static const target_t targets[] = {
    { "setting", fuzz_setting },   { "conf", fuzz_conf },       { "tune", fuzz_tune },
    { "address", fuzz_address },   { "key", fuzz_key },         { "id", fuzz_id },
    { "greeting", fuzz_greeting }, { "shm", fuzz_shm },         { "tcp", fuzz_tcp },
    { "card", fuzz_card },         { "control", fuzz_control }, { "verbs", fuzz_verbs },
    { "sockaddr", fuzz_sockaddr }, { "report", fuzz_report },
};
static const target_t *chosen;

void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "expected %s\n", what);
    abort();
}

uint8_t take_byte(input_t *input)
{
    if (!input->size)
        return 0;
    input->size--;
    return *input->data++;
}

char *take_text(input_t *input)
{
    char *text = calloc(input->size + 1, 1);
    ucs_copy(text, input->data, input->size);
    input->size = 0;
    return text;
}

void damage(input_t *input, void *record, size_t size)
{
    for (unsigned changes = take_byte(input) % 16; changes--;) {
        size_t at = take_byte(input);
        at |= size > 256 ? take_byte(input) << 8 : 0;
        ((uint8_t *)record)[at % size] = take_byte(input);
    }
}

ucp_context_h context_for(const char *transports)
{
    static struct {
        const char *transports;
        ucp_context_h context;
    } made[4];
    unsigned i = 0;
    while (made[i].context && strcmp(made[i].transports, transports) != 0)
        i++;
    ucp_params_t params = { UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG | UCP_FEATURE_AM |
                                                          UCP_FEATURE_STREAM | UCP_FEATURE_RMA |
                                                          UCP_FEATURE_AMO64 };
    made[i].transports = transports;
    require(made[i].context || (!setenv("UCX_TLS", transports, 1) &&
                                ucp_init(&params, NULL, &made[i].context) == UCS_OK),
            "a context");
    return made[i].context;
}

ucp_worker_h worker_open(const char *transports)
{
    ucp_worker_h worker = NULL;
    ucp_worker_create(context_for(transports), &(ucp_worker_params_t){ 0 }, &worker);
    require(worker, "a worker");
    return worker;
}

ucp_ep_h ep_to_address(ucp_worker_h worker, const void *address)
{
    ucp_ep_params_t params = { UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                   UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                               address, UCP_ERR_HANDLING_MODE_PEER };
    ucp_ep_h ep;
    return ucp_ep_create(worker, &params, &ep) == UCS_OK ? ep : NULL;
}

ucp_ep_h ep_to_worker(ucp_worker_h worker, ucp_worker_h peer)
{
    ucp_address_t *address;
    size_t length;
    require(ucp_worker_get_address(peer, &address, &length) == UCS_OK, "an address");
    ucp_ep_h ep = ep_to_address(worker, address);
    ucp_worker_release_address(peer, address);
    require(ep, "an endpoint");
    return ep;
}

/* Damaged addresses are dialled, so there must be nobody else to reach. Closed connections would
 * use the ports up if they waited out their time. */
static bool leave_network(void)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
    char user[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    bool is_plain = !unshare(CLONE_NEWNET);
    if (!is_plain && unshare(CLONE_NEWUSER | CLONE_NEWNET))
        return false;
    const char *const writes[][2] = { { "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0" },
                                      { "/proc/self/uid_map", user } };
    for (int i = !is_plain; i >= 0; i--) {
        FILE *file = fopen(writes[i][0], "we");
        if (file) {
            fputs(writes[i][1], file);
            fclose(file);
        }
    }
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_up = !ioctl(fd, SIOCSIFFLAGS, &loopback);
    close(fd);
    return is_up;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's name
const char *__asan_default_options(void);
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A message may claim any length, for which there is then no memory. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}
// NOLINTEND(bugprone-reserved-identifier)

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    const char *name = getenv("WEFT_FUZZ");
    (void)count, (void)arguments;
    for (size_t i = 0; i < ucs_static_array_size(targets); i++) {
        if (!name)
            puts(targets[i].name);
        else if (!strcmp(name, targets[i].name))
            chosen = &targets[i];
    }
    if (!name)
        exit(EXIT_SUCCESS);
    require(chosen, "the name of a target in WEFT_FUZZ");
    if (!leave_network()) {
        perror("cannot make a network namespace");
        exit(SKIPPED);
    }
    /* Messages are still formatted, since they quote the input. */
    setenv("UCX_LOG_FILE", "/dev/null", 0);
    setenv("UCX_NET_DEVICES", "lo", 1);
    context_for("posix");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen->run(&(input_t){ data, size });
    return 0;
}
