#!/bin/bash
# Open MPI 5's collectives on Weft: which are carried, and how they fail.
# shellcheck disable=SC2317 # `check` calls the cases

# shellcheck source=test/clients/handover.sh
. "${srcdir:?}/test/clients/handover.sh"
use_openmpi5

traced=(-x UCC_COLL_TRACE -x UCX_LOG_FILE)
forms=(blocking nonblocking)

# Open MPI's own trace tells the two forms of a call apart.
both_forms() {
    job "$weft_run" "${here[@]}" --mca coll_ucc_verbose 3 "$scratch/collectives" >/dev/null
    output=$(grep -o 'running .*' <<<"$output" | tr ' ' _ | sort -u)
    local name
    for name in {,i}{barrier,allreduce,reduce,reduce_scatter,reduce_scatter_block}; do
        contains "$output" "running_ucc_$name\$"
    done
    lacks "$output" 'fallback_(i?barrier|reduce)$'
}

benchmark() {
    job "$srcdir/contrib/compare" mpi-collectives --build "$builddir" --out "$scratch/out" -n 2 -r 1 \
        --only ompi -s 100,70000 -t 1
    contains "$(<"$scratch/out/cells.csv")" '2 ranks: alltoallv rewritten,70000,us,.*,ompi,'
    contains "$output" '^mpi-collectives +[0-9.]+ +[0-9.]+ +[0-9]+ of 53$'
}

begin "Open MPI's collectives" "$no_openmpi5"
for program in collectives broken_collective spawn; do
    build $program "${compiler[@]}"
done
first_cpu=$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)
lost='rank 1 .* has ended'
# Left alone, mpirun would end the survivors before they notice.
patient=(--runtime-options 'error-nonzero-status=false,recoverable')

check "barriers and reductions, within a host" by_default "${here[@]}"
check "barriers and reductions, between hosts" by_default "${away[@]}"
check "blocking and non-blocking calls are handed over" both_forms
check "all collectives, between hosts" on_request "${away[@]}"
check "all collectives, with five ranks on one core" on_request taskset -c "$first_cpu" \
    "$bin/mpirun" -n 5 --host localhost:1 --oversubscribe --bind-to none
check "communicators that span jobs" spawned
for fault in count operator kind; do
    check "ranks that disagree on the $fault" fails $fault "$disagree" "${here[@]}"
done
check "arguments that only one rank gets wrong" fails overlap 'overlap in part' "${here[@]}"
check "ranks that disagree, between hosts" fails count "$disagree" "${away[@]}"
check "a killed rank" fails killed "$lost" "${here[@]}" "${patient[@]}"
check "a killed rank, between hosts" fails killed "$lost" "${away[@]}" "${patient[@]}"
check "the benchmark runs on Weft and a peer" benchmark
finish
