#!/bin/bash
# The ROCm module and librccl: on HIP without a GPU, and on the simulated CUDA driver.
# shellcheck disable=SC2317 # `check` calls the cases
unset CUDA_VISIBLE_DEVICES
# shellcheck source=test/lib.sh
. "${srcdir:?}/test/lib.sh"
export NCCL_SOCKET_IFNAME=lo HIP_VISIBLE_DEVICES=-1

# Without a driver the module is not even loaded, unless it is preloaded.
on_hip() { LD_PRELOAD=$builddir/.libs/libweft_rocm.so "$builddir/.libs/ucx_info" "$@"; }

has_kernels() {
    contains "$(strings "$builddir/.libs/libweft_rocm.so" | grep amdgcn)" 'amdhsa--gfx'
    lacks "$(ldd -r "$builddir/.libs/libweft_rocm.so" 2>&1)" 'undefined symbol|not found'
}

channels_compile() {
    "${HIPCC:?}" -std=c++17 -Wall -Werror --genco --offload-arch=gfx90a -I"$srcdir/src" \
        -I"$srcdir/test/gtest" -x hip "$srcdir/test/gtest/gpu/channel_probe.cu" -o "$scratch/probe"
}

says_why() {
    local no_device='(hipErrorNoDevice|no ROCm-capable device)'
    [[ -e /dev/kfd ]] || contains "$("$builddir/ucx_info" -d -t rocm_ipc)" 'Off: .*/dev/kfd'
    contains "$(on_hip -d -t rocm_ipc)" "Off: $no_device"
    contains "$(on_hip -T)" "^# No rocm GPU: $no_device"
}

refuses_a_stranger() {
    echo 'const char ucs_gpu_stamp[] = "1 2", ucs_gpu_module[4096] = "";' |
        cc -shared -Wl,-soname,libweft_rocm.so -xc - -o "$scratch/libweft_rocm.so"
    contains "$(LD_PRELOAD=$scratch/libweft_rocm.so "$builddir/.libs/ucx_info" -T 2>&1)" \
        'error: libweft_rocm.so is from another version of Weft'
}

client_is_refused() {
    # shellcheck disable=SC2086 # several flags
    cc ${ROCM_CPPFLAGS:?} -Wall -Werror -o "$scratch/client" -I"$srcdir/src" \
        "$srcdir/test/rocm/no_device.c" -L"$builddir/.libs" -Wl,-rpath,"$builddir/.libs" -lrccl
    contains "$(ldd "$scratch/client")" 'librccl\.so\.1 '
    local answers
    answers=$(LD_PRELOAD=$builddir/.libs/libweft_rocm.so "$scratch/client")
    same "$(cut -c1 <<<"$answers" | xargs)" "1 1 1 1 1 4 4"
    same "$(grep -c 'cannot use rocm memory' <<<"$answers")" 4
}

simulated() { timeout 300 "$builddir/simgpu/run" -g "$1" "$builddir/rocm-on-cuda/run" "${@:2}"; }

# passes GPUS PROGRAM FILTER
passes() { finds_gpu simulated "$1" "$builddir/$2" --gtest_filter="$3"; }

# benchmark_checks [WRAPPER...]
benchmark_checks() {
    local rows
    rows=$(simulated 2 "$@" "$builddir/.libs/nccl_bench" -n 2 -i 2 -s 3k -b plain,window \
        -l eager,graph -c allreduce,sendrecv)
    same "$(grep -cE ' 3072 +[0-9.]+ +0$' <<<"$rows")" 8
}

old_hip_refuses_graphs() {
    local output
    output=$(WEFT_TEST_OLD_HIP=1 simulated 1 "$builddir/.libs/nccl_bench" -n 1 -i 1 -s 3k -l graph 2>&1) &&
        return 1
    contains "$output" 'graphs cannot capture it before ROCm 6.1'
}

if [[ ! -e $builddir/libweft_rocm.la || ${BUILD_CFLAGS-} == *-fsanitize* ]]; then
    skip ROCm "this build has none, or has a sanitizer, before which nothing may be preloaded"
    finish
fi
check "the module binds, and has AMD's code" has_kernels
check "a kernel that uses every kind of channel compiles" channels_compile
check "without a GPU, ucx_info says so" says_why
check "a module of another version is refused" refuses_a_stranger
check "without a GPU, librccl refuses a program" client_is_refused
if [[ -e $builddir/rocm-on-cuda/run && -e $builddir/gpu_test ]]; then
    check "gpu_test on the module" passes 2 gpu_test \
        'GpuMemory.*:GpuTransports.*:GpuIpc.*:*BetweenProcesses:*RunsIn*:Triggered.*Processes:*Channels*/TwoThreads:*Channels*/Processes'
    check "nccl_test on the module" passes 1 nccl_test \
        'On/*/ThreeProcesses:*Graph*/Four*:Registration.*:Rccl.*:Death.*:*Abort*/Processes'
    check "nccl_bench on librccl finds every result right" benchmark_checks
    check "and so it does under weft-run, which loads libnccl too" benchmark_checks "$builddir/weft-run"
    check "an old HIP refuses to capture a call" old_hip_refuses_graphs
else
    skip "the module on the simulated driver" "needs CUDA and GoogleTest"
fi
finish
