#!/bin/bash
# All that needs an RDMA device, in one boot of contrib/softroce. It is not part of `make check`:
#   make check TESTS=test/verbs/guest.sh
# shellcheck disable=SC2317 # `check` calls the cases
programs=(messages one_sided)
if [[ -z ${WEFT_TEST_PORTS-} ]]; then
    for program in "${programs[@]}"; do
        OMPI_CC=cc mpicc.openmpi -O2 -o "$program.verbs" "${srcdir:?}/test/clients/$program.c" || exit
    done
    "$srcdir/contrib/softroce" env srcdir="$srcdir" WEFT_TEST_PORTS=rxe0:1,rxe1:1 \
        WEFT_VERBS_ALL="${WEFT_VERBS_ALL-}" bash "$0"
    status=$?
    rm -f ./*.verbs
    ((status != 77)) || echo "SKIP: verbs (this system cannot run the guest)"
    exit $status
fi
# shellcheck source=test/lib.sh
. "$srcdir/test/lib.sh"

# suite COMMAND...: a GoogleTest program, whose cases are counted from its output.
suite() { timeout 400 "$@" || { echo "FAIL: $* ended with $?" && ((++failed)); }; }

# crossed COMMAND...: neighbouring ranks list the ports in opposite orders, so that their packets
# cross the cable.
cat >"$scratch/crossed" <<'SCRIPT'
#!/bin/sh
[ $((OMPI_COMM_WORLD_RANK % 2)) = 0 ] && ports=rxe0:1,rxe1:1 || ports=rxe1:1,rxe0:1
UCX_NET_DEVICES=lo,$ports exec "$@"
SCRIPT
chmod +x "$scratch/crossed"

# only_verbs COMMAND...: it succeeds, and Weft's own count shows which way the data went.
only_verbs() {
    local output
    output=$(UCX_TLS=rc,self UCX_LOG_LEVEL=info timeout 200 "$@" 2>&1) || { echo "$output" && false; }
    lacks "$output" 'weft (warn|error|fatal)|over (tcp|shm|cma)$'
    contains "$output" 'sent [1-9][0-9]* messages and [1-9][0-9]* bytes directly over rc_verbs$'
}

lists_the_ports() {
    local output
    output=$(./ucx_info -d -t rc_verbs)
    contains "$output" 'Device: rxe0:1,rxe1:1$'
    contains "$output" 'Port: rxe1:1, RoCE v2, .* MTU 4096, GID 1 \(::ffff:192.0.2.2\)$'
    contains "$(UCX_NET_DEVICES=rxe1:1 ./ucx_info -p -u t)" 'rc_verbs/rxe1:1$'
}

ranks=(mpirun.openmpi --allow-run-as-root -n 2 --oversubscribe --bind-to none "$scratch/crossed")

mpi_job() { only_verbs ./weft-run "${ranks[@]}" "./$1.verbs"; }

all_reduce() { only_verbs "${ranks[@]}" ./ucc_perftest -c allreduce --sizes 8,20k,1M -N 2 -w 0; }

dropped_packets() { contains "$(tc -s qdisc show dev "$1")" 'dropped [1-9]'; }

simulated=$(command -v simgpu/run) # in a build with CUDA

check "ucx_info lists the ports" lists_the_ports
suite ${simulated:+"$simulated"} ./uct_test --gtest_filter='Verbs*:*/rc_verbs'
# Those left out need a GPU, 8 GiB, or a target that applies puts itself.
suite ./ucp_test --gtest_filter='Rdma.*:*/rc:-Rdma.Gpu*:*/HugeTag.*:*/InMessages.*'
if [[ ${WEFT_VERBS_ALL-} ]]; then # some minutes more
    suite ./faults_test --gtest_filter='OldActiveMessages.*:Soak.*:*/rc'
    suite ./guest_test --gtest_filter='*/rc'
else
    suite ./faults_test --gtest_filter='OldActiveMessages.*:*/rc:-*/BrokenLink.*:*AtAnyMoment*'
fi
[[ ! $simulated ]] || suite "$simulated" ./ucp_test --gtest_filter='Rdma.Gpu*'
export UCX_ZCOPY_THRESH=64k
for program in "${programs[@]}"; do check "Open MPI: $program" mpi_job "$program"; done

for cable in cable0 cable1; do tc qdisc add dev $cable root netem loss 2%; done
export UCX_RC_TIMEOUT=100ms
suite ./uct_test --gtest_filter='VerbsTraffic.*'
check "an all-reduce while 2% of packets are lost" all_reduce
check "packets were lost one way" dropped_packets cable0
check "packets were lost the other way" dropped_packets cable1
finish
