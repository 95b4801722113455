#!/bin/bash
# ucx_perftest: every test in every form, and that its checks catch a library that misbehaves.
# shellcheck disable=SC2317
tool=ucx_perftest
# shellcheck source=test/tools/perf_common.sh
. "${srcdir:?}/test/tools/perf_common.sh"

briefly=(-n 5 --depth 50 --csv)

# every_test ROWS OPTION...
every_test() {
    run 0 -t all --sizes 0,4,8,5000,300000 "${briefly[@]}" "${@:2}"
    rows 'c["wrong"] == 0 && c["time_us"] > 0' "$1"
}

table() {
    run 0 --local -t tag_lat -s 1k:3,28 --time 0.01
    contains "$out" "^# library: $(realpath "$weft")/libucp"
    contains "$out" '^tag_lat +3100 +[0-9]+( +[0-9.]+){3} +0$'
}

client_and_server() {
    run 0 --listen "$address" -p "$port" &
    every_test 66 "$address" -p "$port"
    wait $!
}

wrong_data() {
    fault=data run 1 --local -t all --sizes 8,300000 "${briefly[@]}"
    rows 'c["wrong"] > 0' 28
    contains "$out" 'ucp_get delivered wrong data'
}

lost_side() {
    fault=die_sending run 1 --local -t tag_bw
    contains "$out" 'rank 1 \(pid [0-9]+\) died: Killed'
    none_left
}

lost_client() {
    fault=die_sending run 137 "$address" -p "$port" -t tag_bw &
    run 1 --listen "$address" -p "$port"
    wait $!
    contains "$out" 'lost the connection to rank 1'
}

threads() {
    run 0 --local -T 2 -R 90 -t tag_lat,ucp_am_bw,ucp_fadd -n 2 --csv
    rows 'c["wrong"] == 0 && c["percentile_us"] > 0' 3
    fault=data run 1 --local -T 2 -t tag_bw "${briefly[@]}"
}

# As an editor on Windows saves them.
batches() {
    printf '\xef\xbb\xbf# tests\r\nlat -t tag_lat\r\n\r\nbw -t tag_bw -D iov # pieces' >"$scratch/tests"
    printf 'short -s 8\nlong -s 70000 -T 2\n' >"$scratch/sizes"
    run 0 --listen "$address" -p "$port" &
    run 0 "$address" -p "$port" -b "$scratch/tests" -b "$scratch/sizes" -N "${briefly[@]}"
    wait $!
    same "$(csv 1 | cut -d, -f1,4 | xargs)" 'lat/short,8 lat/long,70000 bw/short,8 bw/long,70000'
    echo 'odd -t tag_bw -O x' >>"$scratch/sizes"
    refuses "sizes:3: -O/--window: 'x'" -l -t tag_lat -b "$scratch/sizes"
    refuses "nosuch: No such file" -l -b "$scratch/nosuch"
    refuses "/dev/null: no tests" -l -b /dev/null
    refuses "/dev/zero:1: this is no line" -l -b /dev/zero
}

bad_arguments() {
    refuses "-x is not offered: .*UCX_TLS" --local -t tag_lat -x rc
    refuses "-t/--test: 'am_lat' is not one of .*ucp_am_lat" --local -t am_lat
    refuses "name a test with -t" --local
    refuses "ucp_add cannot run: .*4 or 8 bytes" --local -t ucp_add -s 16
    refuses "stream_bw cannot run: .*one byte" --local -t stream_bw -s 0
    refuses "ucp_put_lat cannot run: .*sleep" --local -t ucp_put_lat -E sleep
    refuses "-s/--size: .*at most 1024 pieces" -l -t tag_bw -s 8:1000,8:1000
    refuses "--sizes: 'y2' is not a step" -l -t tag_bw --sizes 8:64:y2
    refuses "-m/--memory: 'gpu' is not one of host, cuda" -l -t tag_bw -m host,gpu
    refuses "-p/--port: '65536'" -l -t tag_bw -p 65536
    refuses "--local: takes no value" --local=1
    refuses "unexpected 'localhost'" --local localhost -t tag_bw
    run 0 --help
    contains "$out" 'tag_match'
}

check "the table" table
check "every test" every_test 66 --local
check "every test, in one process" every_test 66 -l
check "every test, as client and server" client_and_server
UCX_TLS=tcp check "every test, over TCP" every_test 66 --local
check "mapped buffers" every_test 66 --local --mapped
check "rewritten buffers" every_test 47 --local --rewrite
check "registered buffers, headers and a narrow window" every_test 66 --local -z -y -H 100 -O 3
check "pieces" every_test 44 --local -D iov -s 1,0,3:2
check "probes, wild cards and streams in place" every_test 66 --local -U -C -r recv_data
check "sleeping workers" every_test 62 --local -E sleep -M multi
check "workers that linger before they sleep" run 0 --local -E sleep -t tag_lat,tag_bw --sizes 8,9k -n 200
check "threads and percentiles" threads
check "batch files" batches
check "wrong data is caught in every test" wrong_data
check "a side that dies ends both" lost_side
check "a client that dies ends the server" lost_client
check "bad arguments" bad_arguments
on_peer "every test" every_test 66 --local
finish
