#!/bin/bash
# The collectives of the system's MPICH, if that was built with UCC.
# shellcheck disable=SC2317 # `check` calls the cases

# shellcheck source=test/clients/handover.sh
. "${srcdir:?}/test/clients/handover.sh"

compiler=(mpicc.mpich)
here=(mpiexec.mpich -n 3)
away=("${here[@]}" -launcher ssh -launcher-exec "$remote_shell" -hosts "node1:2,node2:1")
traced=()
forms=(blocking)

begin "MPICH's collectives" "$(mpichversion 2>/dev/null | grep -q with-ucc ||
    echo "needs an MPICH with UCC, as Debian's is from version 5")"
for program in collectives broken_collective spawn; do
    build $program "${compiler[@]}"
done
check "barriers and reductions, within a host" by_default "${here[@]}"
check "barriers and reductions, between hosts" by_default "${away[@]}"
check "all collectives, between hosts" on_request "${away[@]}"
check "communicators that span jobs" spawned
for fault in count operator kind; do
    check "ranks that disagree on the $fault" fails $fault "$disagree" "${here[@]}"
done
export UCX_LOG_LEVEL=info
mpi_programs
finish
