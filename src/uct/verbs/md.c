/* The memory domain: the rails, their events, and registration on them. */
#include "uct/verbs/verbs.h"

#include "ucs/gpu/gpu.h"
#include "ucs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Estimates, in nanoseconds. Registering includes deregistering, and is for one rail. */
#define LATENCY 1500
#define COPY_PER_BYTE 0.1
#define REGISTRATION 50000
#define PINNING_PER_BYTE 0.02

#define MEMLOCK_NEEDED ((size_t)2 << 20) /* by a worker's first buffers */

static rlim_t memlock_limit(void)
{
    struct rlimit limit = { RLIM_INFINITY };
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

void verbs_complain(ucs_log_level_t level, const verbs_rail_t *rail, const char *what)
{
    int error = errno;
    char hint[128] = "";

    if ((error == ENOMEM || error == EPERM) && memlock_limit() != RLIM_INFINITY)
        snprintf(hint, sizeof hint,
                 "; the memlock limit is %lu KiB: raise it with `ulimit -l unlimited`",
                 memlock_limit() >> 10);
    ucs_log_write(UCS_LOG_UCX, level, "verbs: %s cannot %s: %s%s", rail->port.name, what,
                  strerror(error), hint);
    errno = error;
}

bool verbs_is_inherited(const uct_md_t *md)
{
    return verbs_md_of(md)->process != ucs_process_id();
}

/* --- Registration --- */

/* A dma-buf needs no kernel module beside the two drivers, so that is tried first. */
static struct ibv_mr *register_gpu(const verbs_rail_t *rail, const uct_region_t *region, int access)
{
    const size_t offset = (uintptr_t)region->address % ucs_page_size();
    struct ibv_mr *mr = NULL;
    ucs_gpu_t gpu;
    int fd;

    if (ucs_gpu_enter(region->memory, &gpu) != UCS_OK)
        return NULL;
    if (gpu.call->dmabuf &&
        !gpu.call->dmabuf((char *)region->address - offset,
                          ucs_align_up(offset + region->length, ucs_page_size()), &fd)) {
        mr = verbs->reg_dmabuf_mr(rail->pd, offset, region->length, (uintptr_t)region->address, fd,
                                  access);
        close(fd);
    }
    if (!mr) /* through a peer-memory module, if one is loaded */
        mr = verbs->reg_mr(rail->pd, region->address, region->length, access);
    ucs_gpu_leave(&gpu);
    return mr;
}

static struct ibv_mr *register_host(const verbs_rail_t *rail, const uct_region_t *region,
                                    int access)
{
    struct ibv_mr *mr = NULL;

    if (region->is_brief && rail->port.has_odp)
        mr =
            verbs->reg_mr(rail->pd, region->address, region->length, access | IBV_ACCESS_ON_DEMAND);
    if (!mr)
        return verbs->reg_mr(rail->pd, region->address, region->length, access);

    /* Only advice, which spares the transfer a fault for each page. */
    struct ibv_sge range = { (uintptr_t)region->address, ucs_min(region->length, INT32_MAX),
                             mr->lkey };
    verbs->advise_mr(rail->pd,
                     region->is_source ? IBV_ADVISE_MR_ADVICE_PREFETCH
                                       : IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
                     0, &range, 1);
    return mr;
}

static int access_of(const verbs_md_t *md, const uct_region_t *region)
{
    int access = region->bars_reads ? 0 : IBV_ACCESS_REMOTE_READ;

    if (!region->is_source)
        access |= IBV_ACCESS_LOCAL_WRITE | (region->bars_writes ? 0 : IBV_ACCESS_REMOTE_WRITE);
    if (access & IBV_ACCESS_REMOTE_READ && access & IBV_ACCESS_REMOTE_WRITE && md->base.atomics &&
        !region->is_brief && region->memory.type == UCS_MEMORY_TYPE_HOST)
        access |= IBV_ACCESS_REMOTE_ATOMIC;
    return access;
}

/* A region that the first rail refuses is copied instead, which is no error. */
ucs_status_t verbs_reg(uct_md_t *base, const uct_region_t *region, void **result, uct_key_t *key)
{
    verbs_md_t *md = verbs_md_of(base);
    bool is_host = region->memory.type == UCS_MEMORY_TYPE_HOST;
    unsigned rails = region->length < VERBS_STRIPE_MIN ? 1 : md->rail_count;
    verbs_key_t packed = { md->domain, .access = access_of(md, region), .is_gpu = !is_host };
    verbs_registration_t *registration = malloc(sizeof *registration);

    if (!registration)
        return UCS_ERR_NO_MEMORY;
    for (; packed.rails < rails; packed.rails++) {
        const verbs_rail_t *rail = &md->rails[packed.rails];
        struct ibv_mr *mr =
            (is_host ? register_host : register_gpu)(rail, region, (int)packed.access);
        if (!mr) {
            bool is_news = is_host && errno != EFAULT &&
                           !__atomic_exchange_n(&md->has_warned, true, __ATOMIC_RELAXED);
            verbs_complain(is_news ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_DEBUG, rail,
                           "register a buffer, whose data is copied instead");
            break;
        }
        registration->mrs[packed.rails] = mr;
        packed.rkeys[packed.rails] = mr->rkey;
    }
    if (!packed.rails) {
        free(registration);
        return UCS_ERR_UNSUPPORTED;
    }
    registration->rails = packed.rails;
    registration->is_source = region->is_source;
    *result = registration;
    key->length = sizeof packed;
    memcpy(key->bytes, &packed, sizeof packed);
    return UCS_OK;
}

void verbs_dereg(uct_md_t *md, void *opaque)
{
    verbs_registration_t *registration = opaque;

    for (unsigned i = 0; i < registration->rails && !verbs_is_inherited(md); i++)
        verbs->dereg_mr(registration->mrs[i]);
    free(registration);
}

/* --- Opening --- */

static void take_event(const verbs_rail_t *rail, const struct ibv_async_event *event)
{
    const struct ibv_qp *qp = event->element.qp;

    switch (event->event_type) {
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        verbs_receives_grow(event->element.srq->srq_context);
        return;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        if (qp->srq)
            verbs_flushed(qp->qp_context);
        return;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: /* one that only receives has no other way to tell */
        if (qp->qp_context)
            verbs_fail(qp->qp_context, UCS_ERR_IO_ERROR);
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL: /* work may now never complete, not even with an error */
        __atomic_store_n(&rail->md->is_broken, true, __ATOMIC_RELAXED);
        break;
    case IBV_EVENT_PORT_ERR:
        break;
    default:
        return;
    }
    ucs_log_warn("verbs: %s reports: %s", rail->port.name,
                 verbs->event_type_str(event->event_type));
}

/* A device that was removed leaves the descriptor readable for good. */
static void events_ready(ucs_watch_t *watch, uint32_t events)
{
    const verbs_rail_t *rail = ucs_container_of(watch, verbs_rail_t, events);
    struct ibv_async_event event = { .event_type = IBV_EVENT_DEVICE_FATAL };

    (void)events;
    if (!verbs->get_async_event(rail->port.context, &event)) {
        take_event(rail, &event);
        verbs->ack_async_event(&event);
    } else if (errno != EAGAIN && errno != EINTR) {
        take_event(rail, &event);
        ucs_watch_stop(watch);
    }
}

/* A privileged process is not held to the limit, so only a trial tells. */
static bool can_pin_enough(const verbs_rail_t *rail)
{
    if (memlock_limit() >= MEMLOCK_NEEDED)
        return true;
    void *trial =
        mmap(NULL, MEMLOCK_NEEDED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED)
        return false;
    struct ibv_mr *mr = verbs->reg_mr(rail->pd, trial, MEMLOCK_NEEDED, IBV_ACCESS_LOCAL_WRITE);
    if (mr)
        verbs->dereg_mr(mr);
    else
        verbs_complain(UCS_LOG_LEVEL_WARN, rail, "register its buffers, and is not used");
    munmap(trial, MEMLOCK_NEEDED);
    return mr != NULL;
}

static ucs_status_t open_rail(verbs_rail_t *rail)
{
    rail->pd = verbs->alloc_pd(rail->port.context);
    rail->events = (ucs_watch_t){ .fd = rail->port.context->async_fd, .ready = events_ready };
    if (!rail->pd || fcntl(rail->events.fd, F_SETFL, O_NONBLOCK))
        return ucs_fail_errno("verbs: cannot set up %s", rail->port.name);
    if (rail->port.has_implicit_odp)
        rail->anywhere =
            verbs->reg_mr(rail->pd, NULL, SIZE_MAX, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
    return ucs_watch_start(&rail->events, EPOLLIN);
}

/* A list that names only RDMA ports leaves connections to be set up over any device. */
static ucs_status_t open_tcp(verbs_md_t *md, const char **why)
{
    md->tcp_settings = *md->base.settings;
    ucs_status_t status = uct_tcp.md_open(&md->tcp_settings, &md->tcp, why);
    if (status != UCS_ERR_NO_DEVICE)
        return status;
    md->tcp_settings.net_devices = (ucs_names_t){ .exclude = true };
    return uct_tcp.md_open(&md->tcp_settings, &md->tcp, why);
}

static void state_costs(verbs_md_t *md)
{
    uct_md_t *base = &md->base;
    const verbs_rail_t *first = md->rails;
    double wire = 8 / first->port.gigabits;

    base->message = (uct_cost_t){ LATENCY, wire + COPY_PER_BYTE };
    base->direct = (uct_cost_t){ LATENCY, wire / md->rail_count };
    base->registration = REGISTRATION * md->rail_count;
    base->pinning = PINNING_PER_BYTE * md->rail_count;
    double gain = base->message.per_byte - base->direct.per_byte - base->pinning;
    base->max_unregistered = first->anywhere ? SIZE_MAX : (size_t)(base->registration / gain);
}

ucs_status_t verbs_md_open(const ucs_settings_t *settings, uct_md_t **result, const char **why)
{
    const uint64_t gpus = UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_ROCM);
    unsigned wanted = ucs_max(settings->max_rndv_rails, settings->max_rma_rails);
    verbs_port_t ports[VERBS_RAILS];
    verbs_md_t *md = calloc(1, sizeof *md);

    if (!md)
        return ucs_fail(UCS_ERR_NO_MEMORY, "verbs: no memory for a memory domain");
    md->base = (uct_md_t){ &uct_verbs, settings, .memory_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
                           .max_message = VERBS_MESSAGE_MAX, .fragment = VERBS_MESSAGE_MAX };
    md->users = 1;
    md->process = ucs_process_id();
    pthread_mutex_init(&md->loop_lock, NULL);
    unsigned count = ucs_min(ucs_max(wanted, 1), VERBS_RAILS);
    ucs_status_t status = verbs_ports_open(settings, ports, &count, &md->details, why);
    for (md->rail_count = 0; status != UCS_ERR_NO_DEVICE && md->rail_count < count;
         md->rail_count++) {
        verbs_rail_t *rail = &md->rails[md->rail_count];
        rail->md = md;
        rail->port = ports[md->rail_count];
        ucs_strbuf_add(&md->names, "%s%s", md->rail_count ? "," : "", rail->port.name);
    }
    for (unsigned i = 0; status == UCS_OK && i < count; i++)
        status = open_rail(&md->rails[i]);
    if (status == UCS_OK && !can_pin_enough(md->rails)) {
        *why = "the memlock limit is too low (see `ulimit -l`)";
        status = UCS_ERR_NO_DEVICE;
    }
    for (verbs_rail_t *rail = md->rails; status == UCS_OK && rail < md->rails + count; rail++) {
        rail->words_mr =
            verbs->reg_mr(rail->pd, &rail->words, sizeof rail->words, IBV_ACCESS_LOCAL_WRITE);
        if (!rail->words_mr)
            status = ucs_fail_errno("verbs: cannot register memory on %s", rail->port.name);
    }
    if (status == UCS_OK)
        status = open_tcp(md, why);
    if (status != UCS_OK) {
        verbs_md_close(&md->base);
        return status;
    }
    md->domain = ucs_random();
    md->base.device = ucs_strbuf_text(&md->names);
    md->base.details = ucs_strbuf_text(&md->details);
    md->base.memory_types |= settings->ib_gpu_direct ? ucs_memory_types() & gpus : 0;
    md->base.atomics = ports->atomics;
    state_costs(md);
    *result = &md->base;
    return UCS_OK;
}

void verbs_md_close(uct_md_t *base)
{
    verbs_md_t *md = verbs_md_of(base);

    if (verbs_is_inherited(base) || __atomic_sub_fetch(&md->users, 1, __ATOMIC_ACQ_REL))
        return;
    verbs_channel_close(&md->loop);
    for (verbs_rail_t *rail = md->rails; rail < md->rails + md->rail_count; rail++) {
        ucs_watch_stop(&rail->events);
        if (rail->words_mr)
            verbs->dereg_mr(rail->words_mr);
        if (rail->anywhere)
            verbs->dereg_mr(rail->anywhere);
        if (rail->pd)
            verbs->dealloc_pd(rail->pd);
        verbs->close_device(rail->port.context);
    }
    if (md->tcp)
        uct_tcp.md_close(md->tcp);
    pthread_mutex_destroy(&md->loop_lock);
    ucs_strbuf_free(&md->names);
    ucs_strbuf_free(&md->details);
    free(md);
}
