#!/bin/bash
# ucx_info: each report, its refusals, and how settings change the table of protocols.
# shellcheck disable=SC2317 # `check` calls the cases
tool=ucx_info
# shellcheck source=test/tools/info_common.sh
. "${srcdir:?}/test/tools/info_common.sh"

# table PEER: the rows of the first table, which is for plain tagged sends from host memory.
table() {
    local output
    output=$(info -e -u t -P "$1") || { echo "$output" >&2 && return 1; }
    awk '/[0-9A-Z]\.\./ { print } /\.\.inf/ { exit }' <<<"$output"
}

version_and_build() {
    shows '^# Library version: 1\.22\.0$' -v
    shows '^# Library path: /.*/libucp\.so' -v
    shows '^#define PACKAGE_NAME +"Weft"$' -b
    lacks "$(info -b)" '^([^#]|# )'
}

system_and_topology() {
    shows "^# Kernel: Linux $(uname -r) " -s
    shows '^# NUMA.* CPUs [0-9]' -T
    shows '^# Network device lo: no NUMA node$' -T
    shows '^# (GPU cuda:0: .*PCI|No cuda GPU: .)' -T
}

devices() {
    local transport
    for transport in self shm cma tcp cuda_copy cuda_ipc; do
        shows "Transport: $transport\$" -d
    done
    shows 'Messages: [0-9]+ ns \+ [0-9.]+ GB/s' -d -t shm
    shows 'Memory types: host' -d -t SHM
    lacks "$(info -d -t shm)" 'Transport: self'
    shows 'Device: lo$' -d -t tcp
    shows '(Memory types: cuda|Off: .)' -d -t cuda_copy
    UCX_TLS=^sm shows 'Off: UCX_TLS leaves it out' -d -t cma
    UCX_NET_DEVICES=^all shows 'Off: .*UCX_NET_DEVICES' -d -t tcp
}

settings() {
    lacks "$(info -c | grep -vE '^UCX_[A-Z_]+=')" .
    same "$(UCX_RNDV_THRESH=8192 info -c -F rndv_thr)" UCX_RNDV_THRESH=8K
    same "$(info -c -C | grep -v '^#')" UCX_NET_DEVICES=lo
    shows '^# syntax: y or n$' -f
    mkdir saved
    UCX_TLS=^tcp info -f >saved/ucx.conf
    same "$(UCX_CONFIG_DIR=saved info -c)" "$(UCX_TLS=^tcp info -c)"
}

idle_settings_are_named_once() {
    local output
    output=$(UCX_IB_NUM_PATHS=1 UCX_MAX_EAGER_RAILS=2 info -c -p -e -u t -P intra | grep 'no effect')
    contains "$output" UCX_IB_NUM_PATHS
    contains "$output" UCX_MAX_EAGER_RAILS
    same "$(wc -l <<<"$output")" 1
    UCX_TSL=shm shows 'did you mean UCX_TLS' -c
}

ucp_objects() {
    shows 'resource .* shm/memory' -p -u tmsrawe -n 64 -N 8
    shows 'UCP worker' -w -u t
    shows ' eager +shm ' -e -u te -P intra
    shows '1M' -m 1m -u r
    shows '64K' -m 64k,host -u r
    contains "$(table self)" ' self '
    contains "$(table intra)" ' 0\.\..* eager +shm +[0-9]+ ns \+ [0-9.]+ GB/s'
    contains "$(table inter)" ' 0\.\..* eager +tcp '
}

device_types() {
    local type transport resources
    for type in self:self shm:shm net:tcp; do
        resources=$(info -p -u t -D "${type%:*}" | grep resource)
        for transport in self shm tcp; do
            if [[ $transport == "${type#*:}" ]]; then
                contains "$resources" " $transport/"
            else
                lacks "$resources" " $transport/"
            fi
        done
    done
    UCX_TLS=^cma shows ' shm/' -p -u t -D shm
    lacks "$(UCX_TLS=^cma info -p -u t -D shm)" ' cma/'
    UCX_TLS=shm refuses 1 'leaves no transport' -p -u t -D net
}

transport_lists() {
    local list
    for list in sm SHM posix,cma ^tcp shm,cuda_ipc,rocm_ipc,dc; do
        contains "$(UCX_TLS=$list table intra)" ' 0\.\..* shm '
    done
    for list in tcp ^sm ^shm,self; do
        same "$(UCX_TLS=$list table intra | grep -cv ' tcp ')" 0
        contains "$(UCX_TLS=$list table intra)" '\.\.inf .* tcp '
    done
    contains "$(UCX_TLS=shm table self)" ' 0\.\..* shm '
    UCX_TLS=dc,rocm_ipc refuses 1 'leaves no transport' -e -u t
    UCX_TLS=smh refuses 1 "UCX_TLS cannot be 'smh'.*Did you mean 'shm'" -e -u t
}

network_devices() {
    UCX_NET_DEVICES=lo shows ' tcp ' -e -u t -P inter
    UCX_NET_DEVICES=^all refuses 1 . -e -u t -P inter
    UCX_NET_DEVICES=^all UCX_TLS=tcp refuses 1 UCX_NET_DEVICES -e -u t -P intra
    contains "$(UCX_NET_DEVICES=^all table intra)" ' shm '
}

rendezvous_threshold() {
    local rows
    rows=$(UCX_RNDV_THRESH=1k table intra)
    contains "$rows" ' 0\.\.1023 +eager'
    contains "$rows" ' 1K\.\.[^ ]+ +rendezvous'
    rows=$(UCX_RNDV_THRESH=inf table intra)
    contains "$rows" '\.\.inf +eager'
    lacks "$rows" rendezvous
    lacks "$(UCX_RNDV_THRESH=0 table intra)" eager
    contains "$(UCX_RNDV_THRESH=intra:1k,inter:3M table inter)" ' 3M\.\.[^ ]+ +rendezvous'
    UCX_RNDV_THRESH=lots refuses 1 "UCX_RNDV_THRESH cannot be 'lots'" -e -u t
}

rendezvous_scheme() {
    export UCX_RNDV_THRESH=1k
    contains "$(UCX_RNDV_SCHEME=get_zcopy table intra)" ' 1K\.\.inf .*receiver reads +cma'
    contains "$(UCX_RNDV_SCHEME=put_zcopy table intra)" ' 1K\.\.inf .*sender writes +cma'
    contains "$(UCX_RNDV_SCHEME=am table intra)" ' 1K\.\.inf .*in messages +shm'
    lacks "$(UCX_RNDV_SCHEME=get_zcopy UCX_TLS=^cma table intra)" cma
}

zero_copy_threshold() {
    export UCX_RNDV_THRESH=1k
    contains "$(UCX_ZCOPY_THRESH=32M table intra)" ' 32M\.\.inf .* cma '
    contains "$(UCX_ZCOPY_THRESH=inf table intra)" ' 1K\.\.inf .* shm '
}

json() {
    gives keys_unsorted \
        '["version","build","system","topology","transports","settings","context","worker","endpoint","protocols","memory"]' \
        -v -b -s -T -d -f -p -w -e -m 1k -u tr
    gives '[.version.library, .build.UCP_API_MINOR, .build.PACKAGE_NAME, .system.page_size]' \
        "[\"1.22.0\",22,\"Weft\",$(getconf PAGESIZE)]" -v -b -s
    gives '.topology.network_devices[] | select(.name == "lo")' '{"name":"lo"}' -T
    gives '.transports[] | [.name, .memory_types, .messages.ns > 0]' '["shm",["host"],true]' -t shm
    UCX_TLS=self gives '.transports[0].off' '"UCX_TLS leaves it out"' -t tcp
    UCX_RNDV_THRESH=1k gives '.protocols[0].ranges[:2] | map(.from_bytes)' '[0,1024]' -e -u t -P intra
    UCX_LOG_FILE=stdout UCX_LOG_LEVEL=debug gives '.context | type' '"array"' -p -u t
    contains "$("$builddir/ucx_info" --json -v 2>&1 >/dev/full)" 'cannot write'
}

# Quotes, controls and UTF-8; then a stray byte, an overlong form, a surrogate and half a character.
json_takes_any_text() {
    UCX_LOG_FILE=$'a"b\\c%s\t\n\x01\xc3\xa9\xf0\x9f\xa7\xb5|\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82' \
        gives '.settings.UCX_LOG_FILE.value | gsub("\ufffd"; "?")' \
        $'"a\\"b\\\\c%s\\t\\n\\u0001\xc3\xa9\xf0\x9f\xa7\xb5|?|??|???|??"' -F LOG_FILE
}

bad_arguments() {
    shows '^Usage: ucx_info' --help
    refuses 2 'nothing to show'
    refuses 2 'unknown option -Z' -Z
    refuses 2 "unexpected argument 'tls'" -c tls
    refuses 2 'need features' -e
    refuses 2 'need features' -e -u we
    refuses 2 "'tq' has a letter" -e -u tq
    refuses 2 "'near' is not one of self, intra, inter" -e -u t -P near
    refuses 2 "'ib' is not one of all" -p -u t -D ib
    refuses 2 "'-1' is not a whole number" -p -u t -n -1
    refuses 1 "Did you mean 'cma'" -d -t cam
    refuses 2 "'me' is not a whole number" --pid me
    refuses 1 'there is no process' --pid 2147483647
    refuses 1 'has no worker of Weft' --pid $$
    refuses 1 big -m big -u t
    refuses 1 tape -m 1k,tape -u t
    contains "$("$builddir/ucx_info" -c 2>&1 >/dev/full)" 'cannot write'
}

for name in version_and_build system_and_topology devices settings idle_settings_are_named_once \
    ucp_objects device_types transport_lists network_devices rendezvous_threshold \
    rendezvous_scheme zero_copy_threshold bad_arguments; do
    check "ucx_info: ${name//_/ }" "$name"
done
check_json "ucx_info: JSON" json
check_json "ucx_info: JSON takes any text" json_takes_any_text
finish
