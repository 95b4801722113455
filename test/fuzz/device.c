/* An RDMA device for the verbs transport, in this process's memory. Work is done when it is posted.
 * What a real device would refuse of its own user fails the run; a bad remote access fails the
 * queue pair. All is under the helper's lock. */
#include "fuzz.h"

#include "ucs/helper.h"
#include "uct/verbs/ports.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { QUEUE_MAX = 128, NUMBERS = 64 };

typedef struct {
    struct ibv_cq base;
    unsigned head, tail;
    struct ibv_wc entries[QUEUE_MAX];
} cq_t;

typedef struct {
    struct ibv_srq base;
    unsigned head, tail;
    uint64_t ids[QUEUE_MAX];
    struct ibv_sge places[QUEUE_MAX];
} srq_t;

typedef struct {
    struct ibv_qp base;
    struct ibv_qp_cap limits;
    unsigned peer, access;
} qp_t;

typedef struct {
    struct ibv_mr base;
    int access;
} mr_t;

/* By number or key. No object has 0. */
static void *qps[NUMBERS], *mrs[NUMBERS];

static unsigned enter(void **table, void *object)
{
    ucs_helper_lock();
    unsigned number = 1;
    while (number < NUMBERS && table[number])
        number++;
    require(number < NUMBERS, "no leak of queue pairs or registrations");
    table[number] = object;
    ucs_helper_unlock();
    return number;
}

static int leave(void **entry)
{
    ucs_helper_lock();
    free(*entry);
    *entry = NULL;
    ucs_helper_unlock();
    return 0;
}

static bool opens(uint32_t key, const struct ibv_pd *pd, uint64_t at, size_t length, int access)
{
    const mr_t *mr = key < NUMBERS ? mrs[key] : NULL;
    return !length ||
           (mr && mr->base.pd == pd && !(access & ~mr->access) && length <= mr->base.length &&
            at - (uintptr_t)mr->base.addr <= mr->base.length - length);
}

static void complete(struct ibv_cq *base, struct ibv_wc completion)
{
    cq_t *cq = (cq_t *)base;
    require(cq->tail - cq->head < (unsigned)base->cqe, "room in a completion queue");
    cq->entries[cq->tail++ % QUEUE_MAX] = completion;
}

static enum ibv_wc_status deliver(qp_t *to, const struct ibv_send_wr *request, struct ibv_sge data)
{
    srq_t *srq = (srq_t *)to->base.srq;
    if (!srq || srq->head == srq->tail)
        return IBV_WC_RNR_RETRY_EXC_ERR;
    const unsigned slot = srq->head++ % QUEUE_MAX;
    require(data.length <= srq->places[slot].length, "a send that fits a receive buffer");
    ucs_copy((void *)srq->places[slot].addr, (void *)data.addr, data.length);
    complete(to->base.recv_cq,
             (struct ibv_wc){ srq->ids[slot], .byte_len = data.length,
                              .imm_data = request->imm_data, .qp_num = to->base.qp_num,
                              .wc_flags = request->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM });
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status execute(qp_t *qp, const struct ibv_send_wr *request, struct ibv_sge data)
{
    qp_t *to = qp->peer < NUMBERS ? qps[qp->peer] : NULL;
    const bool writes = request->opcode == IBV_WR_RDMA_WRITE;
    const int access = writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    void *local = (void *)data.addr, *remote = (void *)request->wr.rdma.remote_addr;

    if (qp->base.state == IBV_QPS_ERR)
        return IBV_WC_WR_FLUSH_ERR;
    if (!to || to->peer != qp->base.qp_num || to->base.state == IBV_QPS_ERR)
        return IBV_WC_RETRY_EXC_ERR;
    if (!writes && request->opcode != IBV_WR_RDMA_READ)
        return deliver(to, request, data);
    if (!(to->access & access) ||
        !opens(request->wr.rdma.rkey, to->base.pd, (uintptr_t)remote, data.length, access))
        return IBV_WC_REM_ACCESS_ERR;
    if (data.length)
        memmove(writes ? remote : local, writes ? local : remote, data.length);
    return IBV_WC_SUCCESS;
}

static int post_send(struct ibv_qp *base, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    qp_t *qp = (qp_t *)base;
    const struct ibv_sge data = request->num_sge ? *request->sg_list : (struct ibv_sge){ 0 };
    const bool is_forged = request->send_flags & FORGED_SEND;
    (void)bad;
    ucs_helper_lock();
    require(base->state == IBV_QPS_RTS || base->state == IBV_QPS_ERR, "a queue pair that is ready");
    require(is_forged ||
                (request->send_flags & IBV_SEND_INLINE
                     ? data.length <= qp->limits.max_inline_data
                     : opens(data.lkey, base->pd, data.addr, data.length,
                             request->opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0)),
            "data that is short, or within its registration");
    enum ibv_wc_status status = execute(qp, request, data);
    if (!is_forged && status != IBV_WC_SUCCESS)
        base->state = IBV_QPS_ERR;
    if (!is_forged && (status != IBV_WC_SUCCESS || request->send_flags & IBV_SEND_SIGNALED))
        complete(base->send_cq, (struct ibv_wc){ request->wr_id, status });
    ucs_helper_unlock();
    return 0;
}

static int post_srq_recv(struct ibv_srq *base, struct ibv_recv_wr *request,
                         struct ibv_recv_wr **bad)
{
    srq_t *srq = (srq_t *)base;
    (void)bad;
    ucs_helper_lock();
    for (; request; request = request->next, srq->tail++) {
        require(srq->tail - srq->head < QUEUE_MAX, "room in the receive queue");
        srq->ids[srq->tail % QUEUE_MAX] = request->wr_id;
        srq->places[srq->tail % QUEUE_MAX] = *request->sg_list;
    }
    ucs_helper_unlock();
    return 0;
}

static int poll_cq(struct ibv_cq *base, int most, struct ibv_wc *completions)
{
    cq_t *cq = (cq_t *)base;
    int count = 0;
    ucs_helper_lock();
    while (count < most && cq->head != cq->tail)
        completions[count++] = cq->entries[cq->head++ % QUEUE_MAX];
    ucs_helper_unlock();
    return count;
}

/* --- Objects --- */

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void *copy_of(const void *model, size_t size)
{
    return memcpy(malloc(size), model, size);
}
#define NEW(type, ...) copy_of(&(type){ __VA_ARGS__ }, sizeof(type))

static struct ibv_device **get_device_list(int *count)
{
    static struct ibv_device device = { .name = "simulated" }, *list[] = { &device, NULL };
    return list;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    return NEW(struct ibv_context, device,
               { .poll_cq = poll_cq, .post_srq_recv = post_srq_recv, .post_send = post_send },
               .async_fd = eventfd(0, EFD_CLOEXEC));
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *all)
{
    all->orig_attr = (struct ibv_device_attr){ .max_cqe = QUEUE_MAX,
                                               .max_qp_rd_atom = 1,
                                               .max_qp_init_rd_atom = 1,
                                               .max_srq = 1,
                                               .max_srq_wr = QUEUE_MAX,
                                               .phys_port_cnt = 1 };
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *port)
{
    *port = (struct ibv_port_attr){ IBV_PORT_ACTIVE,    IBV_MTU_1024,
                                    IBV_MTU_1024,       .gid_tbl_len = 1,
                                    .max_msg_sz = 1024, .link_layer = IBV_LINK_LAYER_ETHERNET };
    return 0;
}

static ssize_t query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                               size_t most, uint32_t flags)
{
    *entries = (struct ibv_gid_entry){ .port_num = 1, .gid_type = IBV_GID_TYPE_ROCE_V2 };
    return 1;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    return NEW(struct ibv_pd, context);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
    struct ibv_mr *mr = NEW(mr_t, { pd->context, pd, address, length }, access);
    mr->lkey = mr->rkey = enter(mrs, mr);
    return mr;
}

static int dereg_mr(struct ibv_mr *mr)
{
    return leave(&mrs[mr->lkey]);
}

static struct ibv_comp_channel *create_comp_channel(struct ibv_context *context)
{
    return NEW(struct ibv_comp_channel, context, eventfd(0, EFD_CLOEXEC));
}

static int destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    free(channel);
    return 0;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    return NEW(cq_t, { context, .cqe = size });
}

static int destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

static struct ibv_srq *create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
    return NEW(srq_t, { pd->context });
}

static int modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *state, int mask)
{
    return 0;
}

static int destroy_srq(struct ibv_srq *srq)
{
    free(srq);
    return 0;
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    struct ibv_qp *qp =
        NEW(qp_t, { pd->context, NULL, pd, wanted->send_cq, wanted->recv_cq, wanted->srq },
            wanted->cap);
    qp->qp_num = enter(qps, qp);
    return qp;
}

static int modify_qp(struct ibv_qp *base, struct ibv_qp_attr *state, int mask)
{
    qp_t *qp = (qp_t *)base;
    require(state->qp_state == IBV_QPS_ERR || state->qp_state == base->state + 1, "the next state");
    base->state = state->qp_state;
    qp->peer = mask & IBV_QP_DEST_QPN ? state->dest_qp_num : qp->peer;
    qp->access = mask & IBV_QP_ACCESS_FLAGS ? state->qp_access_flags : qp->access;
    return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
    return leave(&qps[qp->qp_num]);
}

static void free_device_list(struct ibv_device **list) {}

static const char *wc_status_str(enum ibv_wc_status status)
{
    return "an error";
}

#define CALL(name) .name = name

void simulate_device(void)
{
    static const verbs_calls_t calls = {
        CALL(get_device_list),
        CALL(free_device_list),
        CALL(open_device),
        CALL(query_device_ex),
        CALL(query_port),
        CALL(query_gid_table),
        CALL(wc_status_str),
        CALL(alloc_pd),
        CALL(reg_mr),
        CALL(dereg_mr),
        CALL(create_comp_channel),
        CALL(destroy_comp_channel),
        CALL(create_cq),
        CALL(destroy_cq),
        CALL(create_srq),
        CALL(modify_srq),
        CALL(destroy_srq),
        CALL(create_qp),
        CALL(modify_qp),
        CALL(destroy_qp),
    };
    if (verbs == &calls)
        return;
    /* The real calls are loaded only once: now, while the list of devices allows no port. */
    context_for("rc,tcp");
    verbs = &calls;
    setenv("UCX_NET_DEVICES", "lo,simulated", 1);
    setenv("UCX_RNDV_THRESH", "2k", 1);
    setenv("UCX_ZCOPY_THRESH", "2k", 1);
}
