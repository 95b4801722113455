"""The method: sides run in turns, and a cell's ratio is the median of those within a round."""

from __future__ import annotations

import csv
import math
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from tempfile import TemporaryFile
from typing import NamedTuple

UNITS = {"time_us": "us", "us": "us", "kib": "KiB"}  # by the heading of a row's value
UNSUPPORTED = 3  # the perftests' exit status when they left out what a library cannot do
TIMED_OUT = (124, 137, -9)
FLOOR = "floor"  # the side that is a bare program
LEVEL = 0.95  # a ratio below it is a loss


class Row(NamedTuple):
    columns: tuple[str, ...]  # those before the value, but for the size
    size: int | None
    unit: str


Values = dict[Row, float]


def read_rows(output: str) -> Values:
    """Reads tables whose columns are parted by commas or spaces, among a library's log lines."""
    headings: list[str] = []
    column, has_commas, values = 0, False, {}
    for line in output.splitlines():
        words = next(csv.reader([line])) if "," in line else line.split()
        if found := [at for at, word in enumerate(words) if word in UNITS]:
            if not any(character.isdigit() for character in line):
                headings, column, has_commas = words, found[0], "," in line
        elif headings and len(words) == len(headings) and has_commas == ("," in line):
            key = dict(zip(headings[:column], words))
            size = key.pop("bytes", "")
            if not re.fullmatch(r"\d* \d+(\.\d*)?", f"{size} {words[column]}"):
                continue
            key.pop("ranks", None)
            row = Row(tuple(key.values()), int(size) if size else None, UNITS[headings[column]])
            values[row] = max(float(words[column]), 1e-6)
    return values


def execute(command: list[str], settings: dict[str, str], seconds: float) -> tuple[int, str, str]:
    """Returns the status and both outputs. Those go to files, which no stray rank can hold open,
    and `timeout` passes its signal, or ours, to the command's whole group."""
    with TemporaryFile() as output, TemporaryFile() as errors:
        process = subprocess.Popen(
            ["timeout", "-k", "2", f"{seconds:.2f}", *command],
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
        )
        try:
            status = process.wait()
        finally:
            process.terminate()
        output.seek(0)
        errors.seek(0)
        return (
            status,
            output.read().decode(errors="replace"),
            errors.read().decode(errors="replace"),
        )


@dataclass
class Side:
    """A command on one library. `doubt` says if its output shows that another library ran."""

    name: str  # a peer's other settings are PEER/NAME
    command: list[str]  # SIZES in it stands for the sizes
    settings: dict[str, str]
    doubt: Callable[[str], str | None]
    sizes: Sequence[int] = ()
    rounds: list[Values] = field(default_factory=list)
    seconds: float = 0  # that its last run took
    failure: str = ""
    log: str = ""

    @property
    def line(self) -> list[str]:
        sizes = ",".join(map(str, self.sizes))
        return [sizes if word == "SIZES" else word for word in self.command]

    def narrowed(self, cells: list[Cell]) -> Side:
        """Anew, at the sizes that may have given these cells: programs round a size, or cut it."""
        near = set()
        for size in (cell.size or 0 for cell in cells):
            near.update([own for own in self.sizes if own <= size][-1:])
            near.update([own for own in self.sizes if own >= size][:1])
        return replace(self, sizes=sorted(near), rounds=[], seconds=0)

    def run(self, seconds: float) -> Values:
        began = time.monotonic()
        status, output, errors = execute(self.line, self.settings, seconds)
        self.seconds, self.log = time.monotonic() - began, output + errors
        values = read_rows(output)
        if status in TIMED_OUT and self.seconds >= seconds - 0.01:
            self.failure = f"took more than {seconds:.0f} s"
        elif status not in (0, UNSUPPORTED) or not values:
            self.failure = f"gave no result (status {status})"
        else:
            self.failure = self.doubt(self.log) or ""
        return values

    def series(self, row: Row) -> list[float]:
        """Empty unless it measured the row in every round."""
        whole = not self.failure and all(row in values for values in self.rounds)
        return [values[row] for values in self.rounds] if whole else []


@dataclass
class Cell:
    family: str
    case: str  # a # in it stands for the scale
    scale: int | None
    size: int | None
    unit: str
    costs: dict[str, float]  # of each side: the median over the rounds
    ratios: list[float]  # the best peer's cost over Weft's in each round; none without a peer
    rechecks: list[float] = field(default_factory=list)  # the same in later rounds, after a loss

    @property
    def name(self) -> str:
        return self.case.replace("#", str(self.scale))

    @property
    def weft(self) -> float:
        return self.costs["weft"]

    @property
    def best_peer(self) -> str:
        peers = [name for name in self.costs if name not in ("weft", FLOOR)]
        return min(peers, key=self.costs.__getitem__, default="")

    @property
    def peer(self) -> float:
        return self.costs.get(self.best_peer, math.nan)

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def least(self) -> float:
        """The floor, unless a library has shown that it lies lower."""
        return min(self.costs.values())

    @property
    def lost(self) -> bool:
        return bool(self.ratios) and self.ratio < LEVEL

    @property
    def slower(self) -> bool:
        """Beyond noise: the rounds that chose a cell for a recheck cannot also judge it."""
        if self.rechecks:
            return statistics.median(self.rechecks) < LEVEL
        return self.lost and max(self.ratios) < 1


def bare_test(test: str, is_mapped: bool) -> str:
    """The test of `floors` that moves the same bytes."""
    if re.search("_lat|latency", test):
        return "latency"
    if re.search("fadd|swap|fetch_add", test):
        return "atomic" if is_mapped else "fetch"
    if is_mapped:
        return "atomic" if test == "ucp_add" else "copy"
    return "fetch" if test == "ucp_get" else "stream"


def floor_of(row: Row, label: str, floors: Side) -> Row:
    """The bare program's row that bounds one of a benchmark's, which may have rounded its size."""
    if floors.series(row) or row.size is None:
        return row
    test = bare_test(row.columns[0], "mapped" in label or "allocated" in row.columns)
    near = [size for size in floors.sizes if 0 <= row.size - size < 64]
    return Row((test,), row.size if test == "atomic" else max(near, default=row.size), row.unit)


@dataclass
class Job:
    """One benchmark. Jobs that differ only in `scale` show how a cost grows with it."""

    family: str
    label: str
    sides: list[Side]  # Weft first
    scale: int | None = None
    recheck: Job | None = None

    @property
    def title(self) -> str:
        return f"{self.family}: {self.label.replace('#', str(self.scale))}"

    def turns(self) -> list[Side]:
        """The order flips with each round, so that a drifting machine favours no one."""
        able = [side for side in self.sides if not side.failure and not self.sides[0].failure]
        return able[::-1] if len(self.sides[0].rounds) % 2 else able

    def ratios(self, row: Row, peer: str) -> list[float]:
        theirs = [cost for side in self.sides if side.name == peer for cost in side.series(row)]
        return [other / own for own, other in zip(self.sides[0].series(row), theirs)]

    def cells(self) -> Iterator[Cell]:
        weft = self.sides[0]
        for row in weft.rounds[0] if weft.rounds else ():
            series = {
                side.name: side.series(
                    floor_of(row, self.label, side) if side.name == FLOOR else row
                )
                for side in self.sides
            }
            costs = {name: statistics.median(values) for name, values in series.items() if values}
            words = dict.fromkeys(word for word in row.columns if word not in ("", "-", "host"))
            case = f"{self.label}: {' '.join(words)}"
            cell = Cell(self.family, case, self.scale, row.size, row.unit, costs, [])
            cell.ratios = self.ratios(row, cell.best_peer)
            if self.recheck and cell.lost:
                cell.rechecks = self.recheck.ratios(row, cell.best_peer)
            if weft.name in costs:
                yield cell

    def plan_recheck(self) -> None:
        """Of the cells that Weft lost, each against the peer that won it."""
        lost = [cell for cell in self.cells() if cell.lost]
        weft, *others = self.sides
        won = ([cell for cell in lost if cell.best_peer == side.name] for side in others)
        peers = [side.narrowed(cells) for side, cells in zip(others, won) if cells]
        if peers:
            self.recheck = Job(self.family, self.label, [weft.narrowed(lost), *peers], self.scale)


def draw_sizes(seed: int, largest: int, step: int) -> list[int]:
    """0, 8, the largest, and one from each range between them that spans a factor of `step`."""
    generator = random.Random(seed)
    sizes, low = {0, min(8, largest), largest}, 1
    while low < largest:
        sizes.add(int(low * (min(low * step, largest) / low) ** generator.random()))
        low *= step
    return sorted(sizes)
