"""A profile as one HTML page, with no script and nothing to fetch.

Names, paths and source lines are the user's, so every string is escaped where it enters the page.
"""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape

from hotplate.plan.text import place
from hotplate.profiling.charts import memory_chart, roofline_chart
from hotplate.profiling.listings import Listing, listings
from hotplate.profiling.recording import Cost, Profile
from hotplate.profiling.roofline import Roofline, roofline_of
from hotplate.profiling.units import duration, figure
from hotplate.runtime import Device
from hotplate.runtime.errors import format_size

MAX_KERNELS = 200
MAX_PROGRAMS = 10

_STYLE = """
:root { color-scheme: light dark; --accent: #d9581e; --faint: #8884; --dim: #808890 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h3 { font-size: .9rem; margin: .5rem 0 } p { margin: .4rem 0 } small, .heading { color: var(--dim) }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 3rem }
.figures b { display: block; font-size: 1.4rem }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr));
  gap: 0 2rem }
.pair > * { min-width: 0 }
table { border-collapse: collapse; width: 100% } th { color: var(--dim); font-weight: normal }
td, th { text-align: right; padding: .2rem .5rem; border-bottom: 1px solid var(--faint);
  white-space: nowrap }
td:first-child, th:first-child { text-align: left; white-space: normal; overflow-wrap: anywhere }
table, .row { font-variant-numeric: tabular-nums }
.kernels { overflow-x: auto } .kernels > * { min-width: 52rem }
.row { display: grid; grid-template-columns: 1fr repeat(6, 5.5rem); padding: .3rem .5rem;
  border-bottom: 1px solid var(--faint); text-align: right;
  background: linear-gradient(to right, #d9581e30 var(--share, 0%), transparent 0) }
.row > :first-child { text-align: left; overflow-wrap: anywhere }
summary { cursor: pointer } summary:hover { background-color: var(--faint) }
code, pre { font: 12.5px/1.4 ui-monospace, monospace }
pre { overflow: auto; max-height: 24rem; padding: .5rem; margin: 0 0 1rem; background: #8881 }
svg { width: 100% } text { font-size: 11px; fill: var(--dim) } polyline { fill: none }
.grid { stroke: var(--faint) } .roof { stroke: currentColor; stroke-width: 2 }
circle, .area { fill: var(--accent); fill-opacity: .35; stroke: var(--accent) }
"""


def render(profile: Profile, title: str, device: Device) -> str:
    costs, roofline = profile.costs[:MAX_KERNELS], roofline_of(device)
    limits = f"{figure(roofline.flops / 1e9)} GFLOP/s and {figure(roofline.bandwidth / 1e9)} GB/s"
    peak = max((in_use for _, in_use in profile.memory), default=0)
    found = _listings(costs, device)
    rows = [
        _kernel(number, cost, profile.busy_seconds, roofline, found.get(cost.name))
        for number, cost in enumerate(costs)
    ]
    headings = "kernel and source line", "time", "share", "calls", "GFLOP/s", "GB/s", "roofline"
    lost = f"<p>The trace was full: {profile.dropped:,} later calls are left out.</p>"
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}: hotplate profile</title><style>{_STYLE}</style>
<h1>Profile of {escape(title)} <small>on {escape(device.target.name)}</small></h1>
<div class="figures">{_figures(profile)}</div>{lost if profile.dropped else ""}
<div class="pair">
<section><h2>Roofline</h2>{roofline_chart(costs, roofline)}
<p><small>The roof is {limits}. A kernel can pass it if its data is in cache,
or if it reads only part of a buffer, since buffers count whole.</small></p></section>
<section><h2>Memory over time</h2>{memory_chart(profile)}
<p><small>In use on all devices; the highest sample is {format_size(peak)}.</small></p></section>
<section><h2>Compile time by stage</h2>{_stages(profile)}</section>
<section><h2>Cache hits, in the slowest compiles</h2>{_programs(profile)}</section>
</div>
<h2>Kernels <small>{len(costs)} of {len(profile.costs)}; open one for its code</small></h2>
<div class="kernels"><div class="row heading">{_cells("span", headings)}</div>{"".join(rows)}</div>
</html>
"""


def _cells(tag: str, texts: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(str(text))}</{tag}>" for text in texts)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(f"<tr>{_cells('td', row)}</tr>" for row in rows)
    return f"<table><tr>{_cells('th', headings)}</tr>{body}</table>"


def _figures(profile: Profile) -> str:
    compiles = profile.compiles
    reused, compiled = sum(c.reused for c in compiles), sum(c.compiled for c in compiles)
    figures = {
        "in all": duration((profile.end_ns - profile.start_ns) * 1e-9),
        "in kernels": duration(profile.busy_seconds),
        "traced to source lines": f"{profile.attributed:.1%}",
        "compiling": duration(profile.compile_seconds),
        "programs from the cache": f"{sum(c.is_module_hit for c in compiles)} of {len(compiles)}",
        "kernels of the others from the cache": f"{reused} of {reused + compiled}",
    }
    return "".join(
        f"<div><b>{value}</b><small>{name}</small></div>" for name, value in figures.items()
    )


def _stages(profile: Profile) -> str:
    totals: dict[str, float] = defaultdict(float)
    for each in profile.compiles:
        for stage, seconds in each.stages.items():
            totals[stage] += seconds
    whole = profile.compile_seconds
    rows = (
        (stage, duration(seconds), f"{seconds / whole:.0%}") for stage, seconds in totals.items()
    )
    return _table(("stage", "time", "share"), rows)


def _programs(profile: Profile) -> str:
    slowest = sorted(profile.compiles, key=lambda each: -sum(each.stages.values()))[:MAX_PROGRAMS]
    rows = (
        (
            c.name,
            duration(sum(c.stages.values())),
            "all" if c.is_module_hit else c.reused,
            c.compiled,
        )
        for c in slowest
    )
    return _table(("program", "time", "kernels reused", "compiled"), rows)


def _listings(costs: Sequence[Cost], device: Device) -> dict[str, Listing]:
    found: dict[str, Listing] = {}
    for executable in {id(cost.executable): cost.executable for cost in costs}.values():
        if names := {cost.name for cost in costs if cost.executable is executable} - found.keys():
            found |= listings(executable, names, device.target)
    return found


def _kernel(number: int, cost: Cost, total: float, roofline: Roofline, code: Listing | None) -> str:
    seconds = cost.seconds or 1e-9
    share = f"{seconds / (total or 1):.1%}"
    line = linecache.getline(*cost.source[:2]).strip() if cost.source else ""
    numbers = (
        duration(seconds), share, f"{cost.calls:,}", figure(cost.flops / seconds / 1e9),
        figure(cost.bytes_accessed / seconds / 1e9),
        f"{roofline.share(cost.flops, cost.bytes_accessed, seconds):.0%}",
    )  # fmt: skip
    sections = [
        f"<div><h3>{name}</h3><pre>{escape(text)}</pre></div>"
        for name, text in zip(("HLO", "Assembly"), code or ())
    ]
    origin = f"{cost.executable.name}: {cost.source.name}" if cost.source else cost.executable.name
    return (
        f'<details><summary class="row" style="--share: {share}"><span>{escape(cost.name)}'
        f" <small>{escape(place(cost.source))}</small><br><code>{escape(line)}</code></span>"
        f"{_cells('span', numbers)}</summary>"
        f'<p id="kernel-{number}"><small>{escape(origin)}</small>'
        f'</p><div class="pair">{"".join(sections)}</div></details>'
    )
