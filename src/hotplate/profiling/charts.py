"""The profile page's two charts, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

from hotplate.plan.text import place
from hotplate.profiling.recording import Cost, Profile
from hotplate.profiling.roofline import Roofline
from hotplate.profiling.units import duration, figure
from hotplate.runtime.errors import format_size

WIDTH, HEIGHT = 520, 320
LEFT, RIGHT, TOP, BOTTOM = 72, WIDTH - 24, 12, HEIGHT - 44


class _Axis(NamedTuple):
    title: str
    ticks: Sequence[float]
    """The first and the last are the ends."""
    label: Callable[[float], str]
    scale: Callable[[float], float] = float

    def fraction(self, value: float) -> float:
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return (self.scale(value) - low) / (high - low)


def _decades(title: str, values: Sequence[float]) -> _Axis:
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return _Axis(title, [10.0**n for n in range(low, high + 1)], "{:g}".format, math.log10)


def _from_zero(title: str, most: float, base: int, label: Callable[[float], str]) -> _Axis:
    unit = base ** math.floor(math.log(most / 5, base))
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n * 5 >= most)
    return _Axis(title, [step * n for n in range(math.ceil(most / step) + 1)], label)


class _Plot(NamedTuple):
    x: _Axis
    y: _Axis

    def at(self, x: float, y: float) -> tuple[float, float]:
        across, up = self.x.fraction(x), self.y.fraction(y)
        return round(LEFT + across * (RIGHT - LEFT), 1), round(BOTTOM - up * (BOTTOM - TOP), 1)

    def line(self, points: Iterable[tuple[float, float]], style: str) -> str:
        places = dict.fromkeys("{},{}".format(*self.at(*point)) for point in points)
        return f'<polyline class="{style}" points="{" ".join(places)}"/>'

    def svg(self, name: str, marks: Iterable[str]) -> str:
        xs, ys = self.x.ticks, self.y.ticks
        frame = [
            _text((LEFT + RIGHT) / 2, HEIGHT - 6, self.x.title),
            f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 12, self.y.title)}</g>',
        ]
        for x in xs:
            frame.append(self.line([(x, ys[0]), (x, ys[-1])], "grid"))
            frame.append(_text(self.at(x, ys[0])[0], BOTTOM + 16, self.x.label(x)))
        for y in ys:
            frame.append(self.line([(xs[0], y), (xs[-1], y)], "grid"))
            frame.append(_text(LEFT - 6, self.at(xs[0], y)[1] + 4, self.y.label(y), "end"))
        opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name}">'
        return "".join([opening, *frame, *marks, "</svg>"])


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def roofline_chart(costs: Sequence[Cost], roofline: Roofline) -> str:
    """A dot for each kernel that does arithmetic, with an area that follows its time."""
    dots = {
        number: (cost.flops / cost.bytes_accessed, cost.flops / cost.seconds / 1e9)
        for number, cost in enumerate(costs)
        if cost.flops and cost.bytes_accessed and cost.seconds
    }
    peak, slope = roofline.flops / 1e9, roofline.bandwidth / 1e9
    xs, ys = zip((0.1, 0.1 * slope), (2 * peak / slope, peak), *dots.values())
    plot = _Plot(_decades("FLOP per byte", xs), _decades("GFLOP/s", ys))
    start = max(plot.x.ticks[0], plot.y.ticks[0] / slope)
    roof = [(start, start * slope), (peak / slope, peak), (plot.x.ticks[-1], peak)]
    marks = [plot.line(roof, "roof")]
    for number, dot in dots.items():
        cost, (x, y) = costs[number], plot.at(*dot)
        radius = 3 + 13 * math.sqrt(cost.seconds / costs[0].seconds)
        tip = (
            f"{cost.name}: {duration(cost.seconds)}, {figure(dot[1])} GFLOP/s\n{place(cost.source)}"
        )
        marks.append(
            f'<a href="#kernel-{number}"><circle cx="{x}" cy="{y}" r="{radius:.1f}">'
            f"<title>{escape(tip)}</title></circle></a>"
        )
    return plot.svg("Roofline", marks)


def memory_chart(profile: Profile) -> str:
    seconds = max(profile.end_ns - profile.start_ns, 1000) * 1e-9
    most = max((1024, *(in_use for _, in_use in profile.memory)))
    sizes = _from_zero("", most, 2, lambda size: format_size(int(size)).replace(".0 ", " "))
    plot = _Plot(_from_zero("seconds", seconds, 10, "{:g}".format), sizes)
    points = [(0.0, 0.0)]
    for now, in_use in [*profile.memory, (profile.end_ns, 0)]:
        moment = (now - profile.start_ns) * 1e-9
        points += [(moment, points[-1][1]), (moment, in_use)]
    return plot.svg("Memory over time", [plot.line(points, "area")])
