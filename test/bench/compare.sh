#!/bin/bash
# contrib/compare and the benchmarks that only it uses. No case depends on a time.
# shellcheck disable=SC2317 # `check` calls the cases
# shellcheck source=test/clients/hosts.sh
. "${srcdir:?}/test/clients/hosts.sh"
# shellcheck source=test/lib.sh
. "$srcdir/test/lib.sh"

export PYTHONDONTWRITEBYTECODE=1 UCX_TLS=self,sm UCX_NET_DEVICES=lo
compare=("$srcdir/contrib/compare" --build "$builddir" --out "$scratch/out" -r 1 -t 1 --timeout 60)

# ends STATUS COMMAND...: sets $out.
ends() {
    local status=0
    out=$(timeout 100 "${@:2}" 2>&1) || status=$?
    echo "$out"
    same "status $status" "status $1"
}

method() {
    PYTHONPATH=$srcdir/contrib python3 - <<'END'
from comparison.method import Cell, Job, Side, draw_sizes, read_rows
from comparison.report import cliff_table
from comparison.rounds import Rounds

def side(name: str, *times: int, test: str = "x") -> Side:
    outputs = [f"test,bytes,time_us\n{test},8,{time}\nEXIT CODE: 9" for time in times]
    return Side(name, [], {}, lambda log: None, rounds=[read_rows(text) for text in outputs])

sides = [side("weft", 1, 10, 2), side("a", 9, 9, 9), side("b", 3, 20, 8)]
job = Job("family", "label", [*sides, side("floor", 1, 1, 1, test="stream")])
(cell,) = job.cells()
assert (cell.case, cell.size, cell.best_peer, cell.ratio) == ("label: x", 8, "b", 3), cell
assert cell.costs["floor"] == 1
assert [side.name for side in job.turns()] == ["floor", "b", "a", "weft"]

sizes = draw_sizes(1, 1 << 30, 4)
assert sizes == draw_sizes(1, 1 << 30, 4) != draw_sizes(2, 1 << 30, 4)
assert sizes[0] == 0 and sizes[-1] == 1 << 30
assert all(after <= 16 * before for before, after in zip(sizes[1:], sizes[2:]))

costs = {100: 1, 200: 2, 400: 9, 800: 5}
cliffs = cliff_table([Cell("f", "c", None, size, "us", {"weft": costs[size]}, []) for size in costs])
assert [line.split()[2] for line in cliffs.splitlines()[1:]] == ["200", "400"], cliffs

# A peer that hangs is dropped, though a child of it lives on; the others go on.
scripts = {"weft": "", "stuck": "setsid sleep 5 & sleep 60;", "peer": ""}
table = "echo test,time_us; echo x,2"
job = Job("f", "l", [Side(n, ["sh", "-c", f"{s} {table}"], {}, lambda log: None) for n, s in scripts.items()])
notes: list[str] = []
Rounds(1, 60, notes).run([job], 2)
assert [cell.ratios for cell in job.cells()] == [[1, 1]] and "stuck took more than" in notes[0], notes

# Only the lost sizes run again, against the peer that won them, and only those rounds judge.
def sized(name: str, first: str, later: str) -> Side:
    script = f'echo test,bytes,time_us; [ $0 = 3,8,64 ] && printf "{first}" || printf "{later}"'
    return Side(name, ["sh", "-c", script, "SIZES"], {}, lambda log: None, [3, 8, 64])

weft = sized("weft", "x,4,2\\nx,8,2\\nx,64,1", "x,4,1\\nx,8,2")
job = Job("f", "l", [weft, sized("a", "x,4,1\\nx,8,1\\nx,64,1", "x,4,1\\nx,8,1"), sized("b", "x,4,9", "")])
Rounds(9, 60, notes).run([job], 1)
assert [cell.slower for cell in job.cells()] == [True, True, False]
Rounds(9, 60, notes).recheck([job], 3)
assert [(side.name, side.sizes) for side in job.recheck.sides] == [("weft", [3, 8]), ("a", [3, 8])]
assert [(cell.ratio, cell.slower) for cell in job.cells()] == [(0.5, False), (0.5, True), (1, False)]
END
}

programs() {
    local patterns=("$builddir/.libs/ucp_patterns" -m 0.0001 -s "0,70001")
    ends 0 "${patterns[@]}" -t all -i 3 -d 20
    same "$(grep -c ',70001,' <<<"$out")" 6
    contains "$out" '^peer_memory,[0-9]'
    ends 0 "${patterns[@]}" -t stream -n 2 -T 2
    ends 0 "$builddir/.libs/ucc_teams" 2
    contains "$out" '^team,[0-9]'
    ends 0 "$builddir/.libs/floors" -x tcp -m 0.0001 -s 0,70001
    same "$(grep -cE '^(latency|stream),' <<<"$out")" 4
    ends 0 "$builddir/.libs/floors" --one-sided -m 0.0001 -s 0,3000
    same "$(grep -cE '^(fetch|copy|atomic),' <<<"$out")" 5
}

bad_arguments() {
    ends 2 "${compare[@]}" nosuch
    contains "$out" "'nosuch' is none of ucp-shm"
    ends 2 "${compare[@]}" -s 2G
    ends 2 "${compare[@]}" --env UCX_TLS=tcp
    ends 1 "${compare[@]}" ucp-shm -k nosuch
    contains "$out" 'no benchmark'
}

results() {
    ends 0 "${compare[@]}" ucp-shm mpi-shm -k tags -k one-sided --largest 20 \
        --only ucx --only mpich --only floor
    contains "$out" '^# sizes \(seed [0-9]+\): 0 .*20$'
    contains "$out" '^ucp-shm +[0-9.]+ +[0-9.]+ +[0-9]+ of [0-9]+ +[0-9.]+x in [0-9]+$'
    contains "$(<"$scratch/out/cells.csv")" '^mpi-shm,one-sided: get created,20,us,.*,mpich,'
    same "$(grep one-sided "$scratch/out/cells.csv" | grep -vc floor=)" 0
    python3 -c 'import sys, xml.dom.minidom as x; x.parse(sys.argv[1])' "$scratch/out/families.svg"
    ends 0 "${compare[@]}" --out "$scratch/merged" --merge "$scratch/out"
    same "$(cut -d, -f1-7 "$scratch/merged/cells.csv" | sort)" "$(cut -d, -f1-7 "$scratch/out/cells.csv" | sort)"
}

# The program checks the bare methods' results as it does MPI's.
collective_floors() {
    ends 0 "${compare[@]}" mpi-collectives -n 2 -x long -s 4,9000 --only ompi --only floor
    same "$(grep -c 'floor=' "$scratch/out/cells.csv")" 53
}

# Only the results count, so the ranks may outnumber the CPUs.
floors_between_hosts() {
    WEFT_TEST_ISOLATED='' PYTHONPATH=$srcdir/contrib timeout 200 python3 - "$builddir" <<'END'
import os, subprocess, sys
from pathlib import Path
from comparison.families import Plan, mpi_hosts
from comparison.machine import Installation
from comparison.sides import Sides

sides = Sides(Installation(Path(sys.argv[1]).resolve(), Path(os.environ["WEFT_PEERS"])))
for benchmark in mpi_hosts(Plan([], False, [], 1, False)):
    command = f"{benchmark.floor} -c all -b rewritten".replace("SIZES", "4,188,300004")
    side = sides.floor(benchmark._replace(command=command))
    rows = subprocess.check_output(side.command, env={**os.environ, **side.settings}, text=True)
    assert rows.count(f",{benchmark.ranks},rewritten,") == 13 * 3, rows
END
}

wrong_library() {
    ends 1 "${compare[@]}" mpi-shm -k messages -s 8 --only mpich \
        --env weft:OMPI_MCA_pml=ob1 --env weft:OMPI_MCA_btl=sm,self \
        --env weft:OMPI_MCA_coll_ucc_enable=0
    contains "$out" '^# failed: mpi-shm: messages: weft did not use Weft'
    ends 1 "${compare[@]}" ucp-shm -k tags -s 8 --env "ucx:LD_LIBRARY_PATH=$builddir/.libs"
    contains "$out" '^# failed: ucp-shm: tags: ucx used .*, not the one in'
}

check "cells, turns and sizes" method
check "the benchmarks on Weft" programs
check "bad arguments" bad_arguments
why=$([[ ${WEFT_PEERS:-} ]] || echo "$no_peers")
sanitized && why="the peers were built without a sanitizer"
if [[ ${why:=$no_network} ]]; then
    skip "comparisons" "$why"
else
    check "tables and plots" results
    if (($(nproc) > 1)); then
        check "floors of collectives" collective_floors
    else
        skip "floors of collectives" "they need a CPU for each rank"
    fi
    check "floors between hosts" floors_between_hosts
    check "a side on the wrong library" wrong_library
fi
finish
