"""Draws a line chart as SVG, with both axes from zero and a label at each point."""

from __future__ import annotations

import html
import itertools
import math
from typing import NamedTuple

WIDTH, HEIGHT, MARGIN = 720, 440, 56
COLOURS = ("#0b62a4", "#c2410c", "#15803d")


class Series(NamedTuple):
    name: str
    points: list[tuple[float, float, str]]  # x, y and a label
    dashed: bool
    colour: int  # an index into COLOURS


def _ticks(largest: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(largest / 8))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 8 >= largest)
    return [step * i for i in range(math.ceil(largest / step) + 1)]


def _text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(words)}</text>'


def _path(points: list[tuple[float, float]], style: str) -> str:
    return f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" fill="none" {style}/>'


def line_chart(lines: list[Series], x_label: str, y_label: str) -> str:
    everything = list(itertools.chain.from_iterable(line.points for line in lines))
    xs, ys = _ticks(max(p[0] for p in everything)), _ticks(max(p[1] for p in everything))

    def place(x: float, y: float) -> tuple[float, float]:
        width, height = WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN
        return MARGIN + x / xs[-1] * width, HEIGHT - MARGIN - y / ys[-1] * height

    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(WIDTH / 2, HEIGHT - 14, x_label)]
    parts.append(_text(-HEIGHT / 2, 18, y_label, 'text-anchor="middle" transform="rotate(-90)"'))
    for x in xs:
        parts.append(_path([place(x, 0), place(x, ys[-1])], 'stroke="#e5e5e5"'))
        parts.append(_text(place(x, 0)[0], HEIGHT - MARGIN + 18, f"{x:g}"))
    for y in ys:
        parts.append(_path([place(0, y), place(xs[-1], y)], 'stroke="#e5e5e5"'))
        parts.append(_text(MARGIN - 6, place(0, y)[1] + 4, f"{y:g}", 'text-anchor="end"'))
    for index, line in enumerate(lines):
        colour, left = COLOURS[line.colour], MARGIN + index * (WIDTH - 2 * MARGIN) / len(lines)
        stroke = f'stroke="{colour}" stroke-width="2"' + ' stroke-dasharray="5 4"' * line.dashed
        parts += [
            _path([(left, 24), (left + 24, 24)], stroke),
            _text(left + 30, 28, line.name, 'fill="black"'),
        ]
        parts.append(_path([place(x, y) for x, y, _ in line.points], stroke))
        for x, y, label in line.points:
            cx, cy = place(x, y)
            parts.append(f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="3" fill="{colour}"/>')
            parts.append(_text(cx - 5, cy - 5, label, f'text-anchor="end" font-size="10" fill="{colour}"'))
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
    frame += ' font-family="sans-serif" font-size="12"'
    return "\n".join([f"<svg {frame}>", *parts, "</svg>\n"])
