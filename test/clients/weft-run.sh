#!/bin/bash
# weft-run by itself: what it sets, where it finds the libraries, and how it stands in for a child.
# shellcheck disable=SC2317 # `check` calls the cases

# shellcheck source=test/lib.sh
. "${srcdir:?}/test/lib.sh"

run=$builddir/weft-run
unset LD_LIBRARY_PATH LD_PRELOAD "${!OMPI_@}" "${!MPIR_@}" "${!PMIX_@}"

# ends_with STATUS PATTERN COMMAND...
ends_with() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    contains "$output" "$2"
    same "$status" "$1"
}

# preloads_from FOLDER WEFT-RUN
preloads_from() {
    local maps library
    maps=$("$2" cat /proc/self/maps)
    for library in weft ucs uct ucm ucp ucc; do
        contains "$maps" " $(realpath "$1")/lib$library\.so"
    done
}

# Installs under $scratch/NAME, which is not the prefix that was configured.
install_as() {
    if [[ ! -d $scratch/stage ]]; then
        make -s -C "$builddir" install DESTDIR="$scratch/stage"
    fi
    cp -a "$scratch/stage" "$scratch/$1"
    run=$(find "$scratch/$1" -path "*/bin/weft-run")
    libraries=$(dirname "$(find "$scratch/$1" -name libweft.so.0)")
}

moved() {
    install_as moved
    preloads_from "$libraries" "$run"
    ln -s "$run" "$scratch/link"
    preloads_from "$libraries" "$scratch/link"
}

copied() {
    mkdir -p "$scratch/copy/.libs"
    cp -a "$run" "$scratch/copy"
    cp -a "$builddir"/.libs/lib*.so* "$scratch/copy/.libs"
    preloads_from "$scratch/copy/.libs" "$scratch/copy/weft-run"
}

unusable_installations() {
    install_as 'a b'
    ends_with 125 "a path that contains ' '" "$run" true
    install_as 'a;b'
    ends_with 125 "a path that contains ';'" "$run" true
    install_as incomplete
    rm "$libraries/libuct.so.0"
    ends_with 125 'incomplete: .*/libuct.so.0' "$run" true
    rm "$libraries"/libweft.so*
    ends_with 125 'libraries are not in' "$run" true
}

each_can_be_kept() {
    install_as both
    [[ -e $libraries/libnccl.so.2 ]] || cp "$libraries/libucm.so.0" "$libraries/libnccl.so.2"
    contains "$("$run" printenv LD_PRELOAD)" 'libucp.*libnccl'
    lacks "$("$run" --keep-nccl printenv LD_PRELOAD)" nccl
    contains "$("$run" --keep-ucx printenv LD_PRELOAD)" libnccl
    lacks "$("$run" --keep-ucx env)" 'libuc|OMPI_MCA_(pml|coll)|MPIR_'
    ends_with 125 'nothing to replace' "$run" --keep-ucx --keep-nccl true
}

settings() {
    local set
    set=$(OMPI_MCA_osc=rdma MPIR_CVAR_NOLOCAL=0 LD_PRELOAD=libm.so.6 \
        OMPI_MCA_orte_launch_agent=/my/orted PMIX_MCA_pmdl_ompi_include_envars='MY_*' "$run" env)
    contains "$set" '^OMPI_MCA_pml=ucx$'
    contains "$set" '^OMPI_MCA_osc=rdma$'
    contains "$set" '^MPIR_CVAR_NOLOCAL=0$'
    contains "$set" '^LD_PRELOAD=libm.so.6:/'
    contains "$set" '^OMPI_MCA_orte_launch_agent=env LD_PRELOAD=.* /my/orted$'
    contains "$set" '^PMIX_MCA_pmdl_ompi_include_envars=MY_\*,LD_PRELOAD'
}

collectives() {
    local name=OMPI_UCC_OFFER
    same "$("$run" printenv "$name")" reductions
    same "$(env "$name=all" "$run" printenv "$name")" all
    same "$(env "$name=reductions" "$run" --all-collectives printenv "$name")" all
    same "$("$run" --all-collectives printenv UCC_OFFER)" all
    ends_with 125 'which --keep-ucx leaves out' "$run" --all-collectives --keep-ucx true
}

arguments() {
    # shellcheck disable=SC2016 # it must stay text
    same "$("$run" printf '[%s]' --help 'a b' '$(false)' '')" '[--help][a b][$(false)][]'
    same "$("$run" -- cat <<<input)" input
    same "$("$run" ls /proc/self/fd)" "$(ls /proc/self/fd)"
}

usage() {
    ends_with 0 '^Usage: weft-run' "$run" --help
    ends_with 0 '^weft-run [0-9]' "$run" --version
    ends_with 125 'no command given' "$run"
    ends_with 125 "unrecognized option '--keep-all'" "$run" --keep-all true
    ends_with 126 'Permission denied' "$run" /etc/passwd
    ends_with 127 "cannot run 'no-such-program'" "$run" no-such-program
    lacks "$("$run" no-such-program 2>&1)" warning
}

statuses() {
    ends_with 7 'no process on this host communicated through Weft' "$run" sh -c 'exit 7'
    ends_with 7 warning env --ignore-signal=CHLD "$run" sh -c 'exit 7'
    # xargs tells a death by signal from an exit status.
    ends_with 125 'terminated by signal 10' xargs "$run" sh -c 'kill -USR1 $$' <<<once
}

# signalled SIGNAL STATUS: sent to weft-run alone. The child's end closes the pipe.
signalled() {
    local status=0 ready
    mkfifo "$scratch/$1"
    "$run" bash -c 'trap "exit 9" TERM; echo ready; while sleep 0.1; do :; done' >"$scratch/$1" &
    {
        read -r ready
        kill "-$1" $!
        timeout 10 cat
    } <"$scratch/$1"
    wait $! || status=$?
    same "$ready $status" "ready $2"
}

if sanitized; then
    skip weft-run "programs that were built without a sanitizer cannot preload this build"
    finish
fi
check "works from the build tree" preloads_from "$builddir/.libs" "$run"
check "works installed, moved and through a link" moved
check "a copy loads its own libraries, not the original's" copied
check "refuses an installation that cannot be preloaded" unusable_installations
check "leaves UCX or NCCL as it is" each_can_be_kept
check "keeps the user's settings" settings
check "chooses which collectives Open MPI hands over" collectives
check "passes arguments and descriptors untouched" arguments
check "explains itself and its failures" usage
check "ends as the command did, and warns if Weft went unused" statuses
check "passes a signal on" signalled TERM 9
check "takes the command with it when killed" signalled KILL 137
finish
