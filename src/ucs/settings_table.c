/* To add a setting: give it a field in settings.h and an entry here, and bring docs/settings.md
 * up to date with `make settings-doc`. */
#include "ucs/settings_table.h"

#include "ucs/log.h"

#define FIELD(type, member) &ucs_type_##type, offsetof(ucs_settings_t, member)

static const char *const rndv_schemes[] = { "auto",     "get_zcopy", "put_zcopy", "get_ppln",
                                            "put_ppln", "am",        "rkey_ptr",  NULL };

static const char *const atomic_modes[] = { "guess", "cpu", "device", NULL };
static const char *const simd_names[] = { "base", "avx2", "avx512", "auto", NULL };
static const char *const route_names[] = { UCS_GPU_ROUTE_NAMES, NULL };
static const char *const on_error_names[] = { "auto", "return", "exit", NULL };
static const char *const switch_names[] = { "0", "1", "auto", NULL };
static const char *const offer_names[] = { "auto", "all", "reductions", NULL };

const ucs_setting_t ucs_settings_table[] = {
    { "UCX_LOG_LEVEL", "warn", FIELD(enum, log_level),
      "The least important messages that are logged.", ucs_log_level_names },
    { "UCX_LOG_FILE", "stderr", FIELD(string, log_file),
      "Where the log goes: stderr, stdout, or a file to append to. In a file's name, %h stands "
      "for the host and %p for the process id." },
    { "UCX_WARN_UNUSED_ENV_VARS", "y", FIELD(bool, warn_unused_env_vars),
      "Whether to warn at start-up about settings that are unknown or have no effect." },
    { "UCX_STATS", "n", FIELD(bool, stats),
      "Whether to log what each transport, protocol and collective algorithm carried, when a "
      "worker is destroyed or else at exit." },

    { "UCX_TLS", "all", FIELD(names, tls),
      "The transports to use. `ucx_info -d` lists them. Aliases such as sm and cuda stand for "
      "several, and those that this build or machine lacks are skipped." },
    { "UCX_MODULES", "all", FIELD(names, modules),
      "The modules to load, of cuda, rocm and ib; patterns such as cu* work, and other names are "
      "ignored. Without a GPU's module, UCP refuses its memory where the type is stated, and "
      "else takes it for the host's, which may crash. NCCL calls always load theirs." },
    { "UCX_NET_DEVICES", "all", FIELD(names, net_devices),
      "The network devices to use: eth0 for tcp, or a port such as mlx5_0:1 for rc_verbs." },
    { "UCX_TCP_PORT_RANGE", "0", FIELD(ports, tcp_port_range),
      "The ports on which the tcp transport may listen. With 0 the system picks one." },
    { "UCX_TCP_TIMEOUT", "30s", FIELD(time, tcp_timeout),
      "How long another host may leave the network unanswered before its endpoints fail. A "
      "process that is only stopped or slow is waited for." },

    { "UCX_IB_GID_INDEX", "auto", FIELD(8_bits, ib_gid_index),
      "The entry of a port's GID table that is its address. On RoCE, auto prefers version 2, and "
      "then IPv4." },
    { "UCX_IB_SL", "auto", FIELD(4_bits, ib_sl), "The service level of RDMA traffic; auto is 0." },
    { "UCX_IB_TRAFFIC_CLASS", "auto", FIELD(8_bits, ib_traffic_class),
      "The traffic class of RDMA packets, which on RoCE holds the DSCP and ECN bits; auto is 0." },
    { "UCX_IB_PKEY", "auto", FIELD(16_bits, ib_pkey),
      "The InfiniBand partition key. With auto, the first of which the port is a full member." },
    { "UCX_IB_ODP", "y", FIELD(bool, ib_odp),
      "Whether buffers that were not mapped use on-demand paging, on devices that have it." },
    { "UCX_IB_GPU_DIRECT_RDMA", "y", FIELD(bool, ib_gpu_direct),
      "Whether RDMA devices that can reach GPU memory do. Otherwise it is staged." },
    { "UCX_RC_TIMEOUT", "1s", FIELD(time, rc_timeout),
      "How long an RDMA device waits for an acknowledgement before it sends again." },
    { "UCX_RC_RETRY_COUNT", "7", FIELD(3_bits, rc_retry_count),
      "How often it sends again before the endpoint fails." },
    { "UCX_MAX_RNDV_RAILS", "2", FIELD(8_bits, max_rndv_rails),
      "Over how many RDMA ports a long message is striped, at most 4." },
    { "UCX_MAX_RMA_RAILS", "2", FIELD(8_bits, max_rma_rails), "The same for a long put or get." },
    { "UCX_ATOMIC_MODE", "guess", FIELD(enum, atomic_mode),
      "Whether the processor or the RDMA device applies atomics to this context's memory. With "
      "guess the device does, unless that would take direct atomics from peers on this host.",
      atomic_modes },

    { "UCX_CUDA_IPC_CACHE", "n", FIELD(bool, cuda_ipc_cache),
      "Whether peers keep this process's GPU allocations open between messages even if they are "
      "not registered. That is faster, but CUDA leaves it undefined to free such an allocation." },

    { "UCX_RNDV_THRESH", "auto", FIELD(size_by_distance, rndv_thresh),
      "The message size from which data waits for its receive (rendezvous) and is not sent at "
      "once (eager). With auto the estimated costs decide." },
    { "UCX_RNDV_SCHEME", "auto", FIELD(enum, rndv_scheme),
      "How a rendezvous moves its data, where that way exists. With auto the estimated costs "
      "decide.",
      rndv_schemes },
    { "UCX_ZCOPY_THRESH", "auto", FIELD(size, zcopy_thresh),
      "The message size from which data may move straight between the two buffers. With auto "
      "the estimated costs decide." },
    { "UCX_PROTO_INFO", "n", FIELD(filter, proto_info),
      "Whether to print each table of protocols by message size, when it is first used." },
    { "UCX_UNEXPECTED_BUDGET", "64M", FIELD(size, unexpected_budget),
      "The memory that a worker spends on messages that wait for their receive, before it holds "
      "their senders back. It doubles if the program would otherwise not go on." },

    { "UCC_LOG_LEVEL", "warn", FIELD(enum, ucc_log_level),
      "The least important messages about collectives that are logged.", ucs_log_level_names },
    { "UCC_COLL_TRACE", "warn", FIELD(enum, ucc_coll_trace),
      "From info on, each collective is logged when it ends, with its algorithm and time.",
      ucs_log_level_names },
    { "UCC_TUNE", "", FIELD(string, ucc_tune),
      "Rules that override the choice of algorithm, such as allreduce:0-4k:@shm_swap. All ranks "
      "need the same." },
    { "UCC_SIMD", "auto", FIELD(enum, ucc_simd),
      "The vector instructions that reduce host memory. All give the same bits; auto takes the "
      "widest.",
      simd_names },
    { "UCC_GPU_STAGING", "256M", FIELD(size, ucc_gpu_staging),
      "The most GPU memory in which a call stages buffers that other ranks cannot map, or only "
      "slowly. It is taken when first needed, in steps of 2M and at least one." },
    { "UCC_GPU_ROUTE", "auto", FIELD(enum, ucc_gpu_route),
      "The route of each collective on a GPU stream that it can serve. With lead or relay, no "
      "kernel waits for another. That of rank 0 counts.",
      route_names },
    { "UCC_ON_ERROR", "auto", FIELD(enum, ucc_on_error),
      "Whether a failed collective returns its error or ends the process. With auto it ends the "
      "process only under an MPI, which would hide the error.",
      on_error_names },
    { "UCC_OFFER", "auto", FIELD(enum, ucc_offer),
      "The collectives that ucc_lib_get_attr reports, and that Weft takes from an MPI: all, or "
      "only barriers and reductions. With auto it is all, but Weft takes only those from MPICH.",
      offer_names },
    { "UCC_WAIT_REPORT", "60s", FIELD(time, ucc_wait_report),
      "How long a collective waits before it logs which ranks have not arrived. It waits on." },
    { "UCC_JOIN_TIMEOUT", "1800s", FIELD(time, ucc_join_timeout),
      "How long the ranks of a new context, team or NCCL communicator wait for each other." },

    { "NCCL_DEBUG", "none", FIELD(string, nccl_debug),
      "VERSION prints the version. WARN also moves the log to standard output, INFO and ABORT add "
      "each communicator's start and end, and TRACE each call." },
    { "NCCL_DEBUG_FILE", "", FIELD(string, nccl_debug_file),
      "UCX_LOG_FILE for a process that uses NCCL." },
    { "NCCL_SOCKET_IFNAME", "", FIELD(string, nccl_socket_ifname),
      "The network devices for NCCL, in place of UCX_NET_DEVICES: beginnings of names such as "
      "eth,ib, or = and whole names. A ^ before either leaves those out." },
    { "NCCL_IB_HCA", "", FIELD(string, nccl_ib_hca),
      "The RDMA devices for NCCL, written as in NCCL_SOCKET_IFNAME. A name may end in a port, as "
      "in =mlx5_0:1." },
    { "NCCL_IB_GID_INDEX", "auto", FIELD(8_bits, nccl_ib_gid_index), "UCX_IB_GID_INDEX for NCCL." },
    { "NCCL_IB_DISABLE", "n", FIELD(bool, nccl_ib_disable), "Whether NCCL avoids RDMA devices." },
    { "NCCL_COMM_ID", "", FIELD(string, nccl_comm_id),
      "HOST:PORT at which rank 0 awaits the others. Every rank can then make the id itself, so it "
      "holds no secret." },
    { "NCCL_P2P_DISABLE", "n", FIELD(bool, nccl_p2p_disable),
      "Whether ranks keep out of each other's GPU memory, and send through the host's." },
    { "NCCL_SHM_DISABLE", "n", FIELD(bool, nccl_shm_disable),
      "Whether NCCL's messages within a host avoid shared memory." },
    { "NCCL_LOCAL_REGISTER", "auto", FIELD(enum, nccl_local_register),
      "Whether ncclCommRegister registers, or only gives NULL. With auto, libnccl's does and "
      "librccl's does not.",
      switch_names },
    { "NCCL_COMM_BLOCKING", "auto", FIELD(enum, nccl_comm_blocking),
      "Whether communicators are blocking ones. With auto their config decides.", switch_names },
    { "NCCL_MAX_CTAS", "auto", FIELD(16_bits, nccl_max_ctas),
      "The most blocks of one kernel. With auto a communicator's maxCTAs decides." },
    { NULL },
};
