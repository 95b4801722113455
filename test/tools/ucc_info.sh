#!/bin/bash
# ucc_info: each report, its refusals, and how layouts and settings change the choices.
# shellcheck disable=SC2317 # `check` calls the cases
tool=ucc_info
# shellcheck source=test/tools/info_common.sh
. "${srcdir:?}/test/tools/info_common.sh"

plain_reports() {
    shows '^# UCC version=1\.8\.0$' -v
    shows '^#define PACKAGE_NAME +"Weft"$' -b
    UCC_TUNE=@ucp_ring shows '^UCC_TUNE=@ucp_ring$' -c
    lacks "$(info -ca)" '^UCX_|^#'
    shows '^# From info on' -caf
    shows '^ +5 : ucp_slices$' -A
    same "$(info -A | grep -c '^[a-z]')" 16
    shows '-S, --simulate' --help
    shows '-A, --algorithms' -h
}

choices_follow_the_layout() {
    shows '^allreduce +0\.\.[0-9]+ +shm_empty ' -s -l 8
    shows '^allreduce +[1-9]\.\.[0-9]+ +shm_board ' -s -l 8
    lacks "$(info -s -l 8)" 'ucp_|hierarchy|none'
    shows '^allreduce +0\.\.[0-9]+ +ucp_doubling ' -s -l 64x1
    shows '^allreduce +[0-9]+\.\.inf +ucp_halving ' -s -l 64x1
    shows '^allreduce +0\.\.inf +hierarchy ' -s -l 4x8,3 --cyclic
    shows '^# The hierarchy among the leaders: 5 ranks on 5 hosts$' -s -l 4x8,3
    same "$(info -s -l 1024x16 | awk '/^# The hier/ { exit } /^[a-z]/ { print $1 }' | uniq | wc -l)" 16
}

choices_follow_the_settings() {
    lacks "$(UCX_TLS=tcp info -s -l 8)" 'shm_|none'
    UCC_TUNE=bcast:100-4k:@ucp_ring shows '^bcast +100\.\.4096 +ucp_ring ' -s -l 5x1
    UCC_TUNE=bcast:0 shows '^bcast +0\.\.inf +none$' -s -C bcast
    UCC_TUNE=@nothing refuses 1 'UCC_TUNE.*nothing' -s
}

simulations() {
    shows '^allreduce +ucp_doubling +12 +49152 +196608 +196608 +12 +48 +12$' -S -l 4096x1 -C allreduce
    same "$(info -S -l 3x5,1,2 --cyclic -m 3k -r 17 | grep -c '^[a-z]')" 16
    UCC_TUNE=@ucp_ring shows '^allgather +ucp_ring +6 +42 +420 +420 +6 +60 +6$' -S -l 7x1 -m 10
    refuses 1 'more than 4 GiB' -S -l 4096x1 -C alltoall -m 1M
}

json() {
    gives keys_unsorted '["version","build","algorithms","settings","choices","simulation"]' -vbAcsS
    gives '.algorithms.allreduce[] | select(.number == 5)' '{"number":5,"name":"ucp_slices","memory":"host"}' -A
    UCC_TUNE='@ucp_ring#bcast:0' gives .settings.UCC_TUNE.value '"@ucp_ring#bcast:0"' -c
    UCC_TUNE=bcast:100-4k:@ucp_ring gives '.choices[1] | [.ranks, .from_bytes, .algorithm]' \
        '[5,100,"ucp_ring"]' -s -l 5x1 -C bcast
    UCC_TUNE=@ucp_ring gives '.simulation.collectives[] | [.algorithm, .steps, .bytes]' \
        '["ucp_ring",6,420]' -S -l 7x1 -m 10 -C allgather
}

refusals() {
    refuses 2 'nothing to show'
    refuses 2 'unexpected argument' -v stray
    local layout
    for layout in '' 0 4x 4x0 x4 2x2x2 3,,3 -1 99999999999999999999; do
        refuses 2 'layout' -s -l "$layout"
    done
    refuses 2 'at most 16384 ranks' -s -l 16384x16384
    refuses 2 'has no root 8' -S -l 8 -r 8
    refuses 2 'broadcast' -S -C broadcast
}

check 'version, build, settings, algorithms and help' plain_reports
check 'choices follow the layout' choices_follow_the_layout
check 'choices follow the settings' choices_follow_the_settings
check 'simulations' simulations
check_json 'JSON' json
check 'bad command lines' refusals
finish
