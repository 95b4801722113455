# shellcheck shell=bash disable=SC2154,SC2317,SC2034
# What the tests share of the collectives that an MPI hands to UCC. Besides mpi.sh's, a test sets:
#   traced   the options by which its launcher passes the trace's settings on
#   forms    of the calls that its MPI hands over: blocking, nonblocking
# shellcheck source=test/clients/mpi.sh
. "$srcdir/test/clients/mpi.sh"
export UCX_LOG_LEVEL=warn

disagree='all ranks must make the same call'
reductions=(allreduce barrier reduce reduce_scatter reduce_scatterv)
others=(allgather allgatherv alltoall alltoallv bcast gather gatherv scatter scatterv)

# carries "NAME..." COMMAND...: the job succeeds, and Weft's trace has just those collectives.
# The trace goes to files, since mpirun splices the ranks' lines.
carries() {
    local log
    rm -f "$scratch"/trace.*
    UCC_COLL_TRACE=info UCX_LOG_FILE=$scratch/trace.%p job "${@:2}" >"$scratch/job.log" ||
        { grep -hv ' call #' "$scratch/job.log" "$scratch"/trace.* && false; }
    log=$(cat "$scratch"/trace.*)
    lacks "$output$log" 'weft (warn|error|fatal)|Error'
    same "$(grep -oP ' rank 0\] weft .* call #\d+: \K\w+' <<<"$log" | sort -u)" \
        "$(tr ' ' '\n' <<<"$1" | sort)"
}

by_default() { carries "${reductions[*]}" "$weft_run" "$@" "${traced[@]}" "$scratch/collectives"; }

on_request() {
    carries "${reductions[*]} ${others[*]}" "$weft_run" --all-collectives "$@" "${traced[@]}" \
        "$scratch/collectives" all
}

spawned() {
    job "$weft_run" "${here[@]}" "$scratch/spawn"
    same "$(grep -c '^done: ' <<<"$output")" 5
    lacks "$output" 'weft (warn|error|fatal)|Error'
}

# fails FAULT PATTERN LAUNCHER...: in each form, Weft ends the job before any rank hears of success.
fails() {
    local form
    for form in "${forms[@]}"; do
        job "$weft_run" "${@:3}" "$scratch/broken_collective" "$1" "$form" || (($? == 1))
        lacks "$output" 'told of success'
        contains "$output" 'weft error: ending the process'
        contains "$output" "weft error: .*$2"
    done
}
