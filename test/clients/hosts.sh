# shellcheck shell=bash
# Gives a test a network of its own. Source it first: it starts the test again in new namespaces,
# where this host is `login`. If the kernel allows none, $no_network says why.
#
# After `make_hosts [COUNT]`, `node1`, `node2` and so on are more hosts on a bridge, two by default,
# and $remote_shell reaches them as ssh would.
no_network=
if [[ -z ${WEFT_TEST_ISOLATED:-} ]]; then
    isolate=(unshare --net --mount --uts)
    ((EUID == 0)) || isolate+=(--map-root-user)
    if no_network=$("${isolate[@]}" ip link add probe type bridge 2>&1); then
        WEFT_TEST_ISOLATED=1 exec "${isolate[@]}" bash "$0" "$@"
    fi
    no_network="cannot make network namespaces: $no_network"
else
    ip link set lo up
    hostname login
fi

# shellcheck disable=SC2034,SC2154 # the test uses it, and lib.sh sets $srcdir
remote_shell=$srcdir/test/clients/remote-shell

# shellcheck disable=SC2154 # lib.sh sets $scratch
make_hosts() {
    mount -t tmpfs tmpfs /run
    echo '127.0.0.1 localhost' >"$scratch/hosts"
    mount --bind "$scratch/hosts" /etc/hosts
    ip link add eth0 up type bridge
    ip address add 192.0.2.10/24 dev eth0
    echo '192.0.2.10 login' >>"$scratch/hosts"
    local i
    for ((i = 1; i <= ${1:-2}; i++)); do
        ip netns add "node$i"
        ip link add "port$i" up master eth0 type veth peer name eth0 netns "node$i"
        ip -n "node$i" address add "192.0.2.$i/24" dev eth0
        ip -n "node$i" link set eth0 up
        ip -n "node$i" link set lo up
        echo "192.0.2.$i node$i" >>"$scratch/hosts"
    done
}
