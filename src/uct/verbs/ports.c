#include "uct/verbs/ports.h"

#include "ucs/gpu/gpu.h"
#include "ucs/log.h"
#include "ucs/system.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <numa.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define MAX_PORTS 64
#define MAX_PORT_NUMBER 8
#define MAX_READS 16
#define FULL_MEMBER 0x8000

const verbs_calls_t *verbs;
static char why_not_loaded[256] = "this machine has no RDMA device (/dev/infiniband)";

/* libibverbs loads every provider that is installed, so a machine without devices is spared it. */
static void load(void)
{
    if (access("/dev/infiniband", F_OK))
        return;
    void *module = dlopen("libweft_verbs.so", RTLD_NOW | RTLD_LOCAL);
    verbs = module ? dlsym(module, "weft_verbs_calls_1") : NULL;
    if (!verbs)
        snprintf(why_not_loaded, sizeof why_not_loaded, "%s", dlerror());
    /* Before Linux 5.12 a write after fork would part the parent from its registered pages. */
    else if (verbs->is_fork_initialized() == IBV_FORK_DISABLED && verbs->fork_init())
        ucs_log_warn("verbs: the program registered memory before ucp_init, and this kernel is "
                     "old; set RDMAV_FORK_SAFE=1 if it forks");
}

/* --- Distance --- */

static int node_of(const char *device)
{
    const ucs_line_t line = ucs_read_line("%s/numa_node", device);
    return *line.text ? (int)strtol(line.text, NULL, 10) : -1;
}

unsigned verbs_distance(const char *device, const char *gpu, int node)
{
    char ours[PATH_MAX], its[PATH_MAX];
    unsigned shared = 0;

    if (gpu && realpath(device, ours) && realpath(gpu, its)) {
        node = node_of(gpu);
        for (size_t i = 0; ours[i] && ours[i] == its[i]; i++)
            shared += ours[i] == '/';
    }
    int own = node_of(device);
    return (PATH_MAX - shared) << 16 | (own == node ? 0 : 1 + numa_distance(own, node));
}

static unsigned distance_to(const struct ibv_device *device)
{
    char path[PATH_MAX], gpu[64] = "";
    ucs_gpu_info_t info;
    ucs_memory_t memory;
    unsigned node = 0;

    if ((ucs_gpu_current(UCS_MEMORY_TYPE_CUDA, &memory) ||
         ucs_gpu_current(UCS_MEMORY_TYPE_ROCM, &memory)) &&
        ucs_gpu_describe(memory.type, memory.ordinal, &info) == UCS_OK)
        snprintf(gpu, sizeof gpu, "/sys/bus/pci/devices/%s", info.pci);
    getcpu(NULL, &node);
    snprintf(path, sizeof path, "%s/device", device->ibdev_path);
    return verbs_distance(path, *gpu ? gpu : NULL, (int)node);
}

/* --- Addressing --- */

static unsigned gid_index_of(const ucs_settings_t *settings)
{
    return verbs_number(settings->nccl_ib_gid_index, settings->ib_gid_index);
}

static bool is_ipv4(const struct ibv_gid_entry *entry)
{
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&entry->gid);
}

/* What counts, in this order: version 2 of RoCE, which is routed; an address that is not
 * link-local; IPv4. */
static int gid_rank(const struct ibv_gid_entry *entry)
{
    const uint8_t *raw = entry->gid.raw;
    bool is_link_local = is_ipv4(entry) ? raw[12] == 169 && raw[13] == 254
                                        : IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)raw);

    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 0;
    return (entry->gid_type == IBV_GID_TYPE_ROCE_V2) << 2 | !is_link_local << 1 | is_ipv4(entry);
}

static bool find_gid(verbs_port_t *port, size_t capacity, unsigned wanted)
{
    struct ibv_gid_entry *entries = calloc(capacity, sizeof *entries);
    ssize_t count = entries ? verbs->query_gid_table(port->context, entries, capacity, 0) : 0;
    int best = -1;

    for (ssize_t i = 0; i < count; i++)
        if (entries[i].port_num == port->number && gid_rank(&entries[i]) > best &&
            entries[i].gid_index <= UINT8_MAX &&
            (wanted == UCS_NUMBER_AUTO || wanted == entries[i].gid_index)) {
            port->gid = entries[i];
            best = gid_rank(&entries[i]);
        }
    free(entries);
    port->fabric = port->gid.gid_type == IBV_GID_TYPE_IB
                       ? port->gid.gid.global.subnet_prefix
                       : port->gid.gid_type << 1 | is_ipv4(&port->gid);
    return best >= 0;
}

/* Two limited members of a partition cannot talk, so a full membership is preferred. */
static bool find_pkey(verbs_port_t *port, unsigned length, unsigned wanted)
{
    bool found = false;
    __be16 entry;

    for (unsigned i = 0;
         i < length && !verbs->query_pkey(port->context, port->number, (int)i, &entry); i++) {
        unsigned pkey = ntohs(entry), partition = pkey & ~FULL_MEMBER;
        if (!partition || (wanted != UCS_NUMBER_AUTO && partition != (wanted & ~FULL_MEMBER)))
            continue;
        if (!found || pkey & FULL_MEMBER)
            port->pkey_index = i;
        found = true;
        if (pkey & FULL_MEMBER)
            break;
    }
    return found;
}

/* Both fields have one bit set. */
static double gigabits_of(const struct ibv_port_attr *attributes)
{
    static const double lanes[8] = { 1, 4, 8, 12, 2, 1, 1, 1 },
                        rates[8] = { 2, 4, 8, 10, 14, 25, 50, 100 };
    return lanes[__builtin_ctz(attributes->active_width | 0x80)] *
           rates[__builtin_ctz(attributes->active_speed | 0x80)];
}

/* Fills in a port whose context and number are set. Returns what is wrong with it, or NULL. */
static const char *examine(verbs_port_t *port, const struct ibv_device_attr_ex *device,
                           const ucs_settings_t *settings)
{
    const uint32_t rdma = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
    const struct ibv_device_attr *limits = &device->orig_attr;
    struct ibv_port_attr attributes;

    if (port->context->device->transport_type != IBV_TRANSPORT_IB || !limits->max_srq ||
        !limits->max_qp_rd_atom)
        return "lacks reliable connections with a shared receive queue";
    if (verbs->query_port(port->context, port->number, &attributes) ||
        attributes.state != IBV_PORT_ACTIVE)
        return "is down";
    bool is_roce = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (!find_gid(port, (size_t)attributes.gid_tbl_len * limits->phys_port_cnt,
                  gid_index_of(settings)))
        return "has no GID that UCX_IB_GID_INDEX allows";
    if (!is_roce && !find_pkey(port, attributes.pkey_tbl_len, settings->ib_pkey))
        return "is in no partition that UCX_IB_PKEY allows";

    port->is_global = is_roce || attributes.flags & IBV_QPF_GRH_REQUIRED || port->gid.gid_index;
    port->lid = attributes.lid;
    port->mtu = attributes.active_mtu;
    port->gigabits = gigabits_of(&attributes);
    port->max_transfer = attributes.max_msg_sz;
    port->max_receives = ucs_min(limits->max_srq_wr, limits->max_cqe);
    port->reads_out = ucs_min(limits->max_qp_init_rd_atom, MAX_READS);
    port->reads_in = ucs_min(limits->max_qp_rd_atom, MAX_READS);
    port->atomics = limits->atomic_cap == IBV_ATOMIC_GLOB  ? UCT_ATOMICS_GLOBAL
                    : limits->atomic_cap == IBV_ATOMIC_HCA ? UCT_ATOMICS_DEVICE
                                                           : UCT_ATOMICS_NONE;
    port->has_odp = settings->ib_odp && device->odp_caps.general_caps & IBV_ODP_SUPPORT &&
                    (device->odp_caps.per_transport_caps.rc_odp_caps & rdma) == rdma;
    port->has_implicit_odp =
        port->has_odp && device->odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT;
    port->distance = distance_to(port->context->device);
    return NULL;
}

/* --- The choice --- */

/* Whether the settings allow the port, by its own name or its device's. Sets its `place`. */
static bool is_allowed(verbs_port_t *port, const char *device, const ucs_settings_t *settings)
{
    const ucs_names_t *list = &settings->net_devices;

    /* NCCL_SOCKET_IFNAME has replaced the list, but says nothing of these devices. */
    if (*settings->nccl_ib_hca || *settings->nccl_socket_ifname)
        return !*settings->nccl_ib_hca || ucs_prefixes_allow(settings->nccl_ib_hca, port->name);
    while (port->place < list->count && strcasecmp(list->names[port->place], port->name) != 0 &&
           strcasecmp(list->names[port->place], device) != 0)
        port->place++;
    return (port->place < list->count) != list->exclude;
}

/* Speed comes before distance: the nearest port may be that of the management network. */
static int compare_ports(const void *left, const void *right)
{
    const verbs_port_t *a = left, *b = right;

    if (a->gigabits != b->gigabits)
        return a->gigabits > b->gigabits ? -1 : 1;
    if (a->is_global != b->is_global)
        return a->is_global ? 1 : -1;
    if (a->distance != b->distance)
        return a->distance < b->distance ? -1 : 1;
    return a->place != b->place ? (int)(a->place - b->place) : strverscmp(a->name, b->name);
}

/* Adds the device's usable ports, each with a context of its own, and returns the new count. */
static unsigned gather(struct ibv_device *device, const ucs_settings_t *settings,
                       verbs_port_t *ports, unsigned count, ucs_strbuf_t *flaws)
{
    struct ibv_device_attr_ex attributes = { .orig_attr.phys_port_cnt = MAX_PORT_NUMBER };

    for (unsigned number = 1; number <= attributes.orig_attr.phys_port_cnt && count < MAX_PORTS;
         number++) {
        verbs_port_t *port = &ports[count];
        *port = (verbs_port_t){ .number = number };
        snprintf(port->name, sizeof port->name, "%s:%u", device->name, port->number);
        if (!is_allowed(port, device->name, settings))
            continue;
        port->context = verbs->open_device(device);
        if (!port->context) {
            ucs_strbuf_add(flaws, "; %s does not open: %s", device->name, strerror(errno));
            break;
        }
        const char *flaw =
            verbs->query_device_ex(port->context, NULL, &attributes) ? "does not answer"
            : number > attributes.orig_attr.phys_port_cnt            ? "does not exist"
                                                          : examine(port, &attributes, settings);
        if (flaw) {
            ucs_strbuf_add(flaws, "; %s %s", port->name, flaw);
            verbs->close_device(port->context);
        }
        count += !flaw;
    }
    return count;
}

static void describe(const verbs_port_t *port, bool is_used, ucs_strbuf_t *text)
{
    static const char *const kinds[] = { "InfiniBand", "RoCE v1", "RoCE v2" };
    char gid[INET6_ADDRSTRLEN];

    ucs_strbuf_add(text, "%s, %s, %g Gb/s, MTU %u, GID %u (%s)%s%s\n", port->name,
                   kinds[ucs_min(port->gid.gid_type, 2)], port->gigabits, 128u << port->mtu,
                   port->gid.gid_index, inet_ntop(AF_INET6, &port->gid.gid, gid, sizeof gid),
                   port->has_odp ? ", on-demand paging" : "", is_used ? "" : ", not used");
}

ucs_status_t verbs_ports_open(const ucs_settings_t *settings, verbs_port_t *rails, unsigned *count,
                              ucs_strbuf_t *text, const char **why)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local char reason[512];
    ucs_strbuf_t names = { 0 }, flaws = { 0 };
    verbs_port_t ports[MAX_PORTS];
    unsigned found = 0, limit = *count;

    pthread_once(&once, load);
    *why = why_not_loaded;
    if (!verbs)
        return UCS_ERR_NO_DEVICE;
    struct ibv_device **devices = verbs->get_device_list(NULL);
    for (struct ibv_device **device = devices; device && *device; device++) {
        ucs_strbuf_add(&names, " %s", (*device)->name);
        found = gather(*device, settings, ports, found, &flaws);
    }
    if (devices)
        verbs->free_device_list(devices);
    snprintf(reason, sizeof reason, "no port is both usable and allowed by %s (RDMA devices:%s)%s",
             *settings->nccl_ib_hca ? "NCCL_IB_HCA" : "UCX_NET_DEVICES",
             names.length ? names.text : " none", ucs_strbuf_text(&flaws));
    *why = reason;
    if (!found && flaws.length && (gid_index_of(settings) & settings->ib_pkey) != UCS_NUMBER_AUTO)
        ucs_log_warn("verbs is off: %s", reason);
    ucs_strbuf_free(&names);
    ucs_strbuf_free(&flaws);

    qsort(ports, found, sizeof *ports, compare_ports);
    *count = 0;
    for (const verbs_port_t *port = ports; port < ports + found; port++) {
        bool is_used =
            *count < limit && port->fabric == ports->fabric && port->gigabits == ports->gigabits;
        describe(port, is_used, text);
        if (is_used)
            rails[(*count)++] = *port;
        else
            verbs->close_device(port->context);
    }
    return found ? UCS_OK : UCS_ERR_NO_DEVICE;
}
