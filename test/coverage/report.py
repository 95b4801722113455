"""report.py BUILD SOURCES: the line coverage of SOURCES/src, from a build with --coverage.

Prints the percentage of each folder, and then for each file its own, the lines that never ran, and
the functions that were never entered.
"""

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path


@dataclass
class Source:
    """Whether each line and function ran, in any of the objects that it was compiled into."""

    lines: dict[int, bool] = field(default_factory=lambda: defaultdict(bool))
    functions: dict[str, bool] = field(default_factory=lambda: defaultdict(bool))


def measure(build: Path, top: Path) -> dict[Path, Source]:
    command = ["gcov", "--json-format", "--stdout", *map(str, build.rglob("*.gcno"))]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
    sources: dict[Path, Source] = defaultdict(Source)
    for unit in output.splitlines():
        for file in json.loads(unit)["files"]:
            path = (build / file["file"]).resolve()
            if not file["lines"] or not path.is_relative_to(top / "src"):
                continue
            source = sources[path.relative_to(top)]
            for line in file["lines"]:
                source.lines[line["line_number"]] |= line["count"] > 0
            for function in file["functions"]:
                source.functions[function["name"]] |= function["execution_count"] > 0
    return dict(sorted(sources.items()))


def row(name: Path, ran: list[bool]) -> str:
    return f"{sum(ran) / len(ran):6.1%} {sum(ran):6} of {len(ran):<6} {name}"


def gaps(source: Source) -> list[str]:
    ranges = []
    for ran, run in groupby(sorted(source.lines), source.lines.__getitem__):
        first, *rest = run
        if not ran:
            ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ranges


def main(build: str, top: str) -> None:
    sources = measure(Path(build).resolve(), Path(top).resolve())
    folders: dict[Path, list[bool]] = defaultdict(list)
    for path, source in sources.items():
        for folder in path.parents[:-1]:
            folders[folder] += source.lines.values()
    for folder in sorted(folders):
        print(row(folder, folders[folder]))

    print()
    for path, source in sources.items():
        print(row(path, list(source.lines.values())))
        unused = [name for name, ran in source.functions.items() if not ran]
        for label, items in ("lines", gaps(source)), ("functions", unused):
            if items:
                print(f"        {label}:", *items)


if __name__ == "__main__":
    main(*sys.argv[1:])
