"""Ratios as SVG: a line of dots for each group of cells, on a logarithmic axis."""

from __future__ import annotations

import math
from html import escape

from .method import Cell
from .report import grouped, mean

LEAST, MOST = 1 / 4, 32  # dots beyond these stand at the edge
AXIS, LINE, TOP, LETTER = 560, 22, 64, 6.6
DOT = 'stroke-width="4" stroke-linecap="round" opacity=".65"'  # makes one of a line of no length
# For messages up to each size.
COLOURS = [(256, "#0072b2", "to 256 B"), (65536, "#009e73", "to 64 KiB")]
LONG, SIZELESS = ("#d55e00", "longer"), ("#777777", "no size")


def colour_of(cell: Cell) -> str:
    if cell.size is None:
        return SIZELESS[0]
    return next((colour for most, colour, _ in COLOURS if cell.size <= most), LONG[0])


def text(x: float, y: float, words: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def plot(title: str, hardware: str, groups: dict[str, list[Cell]]) -> str:
    left = 20 + LETTER * max(map(len, groups))
    width, bottom = left + AXIS + 70, TOP + LINE * len(groups)

    def x_of(ratio: float) -> float:
        return left + AXIS * math.log(min(max(ratio, LEAST), MOST) / LEAST, MOST / LEAST)

    def upright(ratio: float, top: float, end: float, style: str) -> str:
        return f'<path d="M{x_of(ratio):.1f} {top:.0f}V{end:.0f}" {style}/>'

    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 50}"'
            ' font-family="sans-serif" font-size="12">'
        ),
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 22, title, more=' font-size="15" font-weight="bold"'),
        text(10, 42, hardware, more=' fill="#555"'),
        text(width - 10, TOP - 4, "mean", "end"),
    ]
    for power in range(int(math.log2(LEAST)), int(math.log2(MOST)) + 1):
        shade = "#000" if power == 0 else "#ddd"
        parts.append(upright(2**power, TOP, bottom, f'stroke="{shade}"'))
        parts.append(text(x_of(2**power), bottom + 16, f"{2**power:g}x", "middle"))
    for line, (name, cells) in enumerate(sorted(groups.items(), key=lambda group: mean(group[1]))):
        y = TOP + LINE * (line + 0.5)
        parts.append(text(left - 10, y + 4, name, "end"))
        for colour, alike in grouped(cells, colour_of).items():
            dots = (
                f"M{x_of(cell.ratio):.0f} {y + number * 5 % 13 - 6:.0f}h0"
                for number, cell in enumerate(alike)
            )
            parts.append(f'<path d="{"".join(dots)}" stroke="{colour}" {DOT}/>')
        parts.append(upright(mean(cells), y - 9, y + 9, 'stroke="#000" stroke-width="3"'))
        parts.append(text(width - 10, y + 4, f"{mean(cells):.2f}", "end"))
    for at, (colour, words) in enumerate([*(entry[1:] for entry in COLOURS), LONG, SIZELESS]):
        parts.append(text(left + 90 * at, bottom + 38, f"● {words}", more=f' fill="{colour}"'))
    parts.append(text(left + 370, bottom + 38, "▮ geometric mean"))
    return "\n".join([*parts, "</svg>\n"])
