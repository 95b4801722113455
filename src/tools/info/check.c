/* ucx_info --check: what each transport's trial showed, and what to do about it. */
#include "tools/info/info.h"

#include "tools/info/trial.h"

#include <fnmatch.h>
#include <sys/resource.h>

/* The first row counts whose patterns match the transport and the reason. */
static const struct {
    const char *transport, *reason, *remedy;
} remedies[] = {
    { "*", "UCX_TLS leaves it out", "add it to UCX_TLS, or unset that" },
    { "*", "*other bytes*", "leave it out of UCX_TLS: it cannot be trusted here" },
    { "*", "*with the signal*", "leave it out of UCX_TLS; `dmesg` may say what sent the signal" },
    { "*", "*user namespace does not map*",
      "map your user in it, as `unshare --map-current-user` does" },
    { "*", "*memlock*",
      "run `ulimit -l unlimited`; a launcher's daemons need LimitMEMLOCK=infinity, and Docker "
      "`--ulimit memlock=-1`" },
    { "cma", "*",
      "let the seccomp filter pass process_vm_readv and process_vm_writev, as Docker does with "
      "`--cap-add SYS_PTRACE`" },
    { "tcp", "*UCX_NET_DEVICES*",
      "name a device that has an address in UCX_NET_DEVICES, or unset that; this check also needs "
      "`ip link set lo up`" },
    { "tcp", "*",
      "run `ip link set lo up`, and let the firewall pass loopback and UCX_TCP_PORT_RANGE" },
    { "rc_verbs", "this build has no*", "install libibverbs-dev, and configure Weft again" },
    { "rc_verbs", "*/dev/infiniband*",
      "if it has an adapter, load its driver and ib_uverbs; a container needs /dev/infiniband" },
    { "rc_verbs", "*",
      "install rdma-core, see that `ibv_devinfo` shows an active port, and that UCX_NET_DEVICES "
      "and UCX_IB_GID_INDEX allow it" },
    { "cuda_*", "this build has no*", "for NVIDIA GPUs, configure Weft again with --with-cuda" },
    { "cuda_*", "*",
      "for NVIDIA GPUs, install a driver of CUDA 12 or later; `nvidia-smi` must list one that "
      "CUDA_VISIBLE_DEVICES allows" },
    { "rocm_*", "this build has no*", "for AMD GPUs, configure Weft again with --with-rocm" },
    { "rocm_*", "*",
      "for AMD GPUs, install ROCm and the amdgpu driver; your user needs /dev/kfd and /dev/dri" },
    { "*", "*", "see `ulimit -n` and `ulimit -v`; UCX_LOG_LEVEL=debug ucx_perftest says more" },
};

static const char *remedy_for(uct_index_t index, const trial_t *trial)
{
    if (index == UCT_CMA && strstr(trial->reason, "ptrace_scope")) {
        char scope = *info_read_line("", "/proc/sys/kernel/yama/ptrace_scope").text;
        if (scope == '2' || scope == '3')
            return "run `sysctl kernel.yama.ptrace_scope=1`; leaving 3 takes a reboot";
    }
    size_t row = 0;
    while (fnmatch(remedies[row].transport, uct_transport_at(index)->name, 0) != 0 ||
           fnmatch(remedies[row].reason, trial->reason, 0) != 0)
        row++;
    return remedies[row].remedy;
}

/* What a trial on one host does not show. */
static const char *caveat_for(uct_index_t index, const trial_t *trial)
{
    struct rlimit locked;
    if (index == UCT_TCP && !strcmp(trial->device, "lo"))
        return "there is no route to other hosts: give a device an address, and let "
               "UCX_NET_DEVICES allow it";
    if (index == UCT_VERBS && !getrlimit(RLIMIT_MEMLOCK, &locked) &&
        locked.rlim_cur != RLIM_INFINITY)
        return "registered memory is limited: run `ulimit -l unlimited`";
    return NULL;
}

static void report_trial(uct_index_t index, const trial_t *trial)
{
    static const char *const verdicts[] = { "failed", "off", "works" };
    bool works = trial->verdict == TRIAL_WORKS;
    const char *advice = works ? caveat_for(index, trial) : remedy_for(index, trial);

    report_object(NULL);
    report("transport result", "%-10s %-7s", uct_transport_at(index)->name,
           verdicts[trial->verdict]);
    if (works)
        report("latency_us - gb_per_s - device", "%7.2f us for %d B %8.2f GB/s for %d MiB   %s\n",
               trial->short_time / 1000, TRIAL_SHORT, TRIAL_LONG / trial->long_time,
               TRIAL_LONG >> 20, trial->device);
    else
        report("reason", " %s\n", trial->reason);
    if (advice)
        report("- advice", "%18s %s\n", works ? "but:" : "to mend:", advice);
    report_close();
}

ucs_status_t info_check(const ucs_settings_t *settings, uct_map_t transports)
{
    unsigned counts[TRIAL_WORKS + 1] = { 0 };

    report_array("check");
    ucs_for_each_bit (index, transports) {
        trial_t trial = trial_run(settings, index);
        report_trial(index, &trial);
        counts[trial.verdict]++;
    }
    report_close();
    return counts[TRIAL_WORKS] && !counts[TRIAL_FAILED] ? UCS_OK : UCS_ERR_NO_DEVICE;
}
