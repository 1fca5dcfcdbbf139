"""A profile in the JSON trace format that Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TextIO

from hotplate.plan.text import place, thunk_name
from hotplate.profiling.recording import Profile, source_of

_HOST_PROCESS = 1
_FIRST_DEVICE_PROCESS = 2


def write_trace(profile: Profile, file: TextIO) -> None:
    """A device is a process, with a track for each stream. Compiles and memory have their own."""
    file.write('{"displayTimeUnit": "ns", "traceEvents": [')
    for number, event in enumerate(_events(profile)):
        file.write(f"{',' if number else ''}\n{json.dumps(event)}")
    file.write("\n]}\n")


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    def title(kind: str, name: str, process: int, track: int = 0) -> dict[str, Any]:
        return {
            "ph": "M",
            "name": f"{kind}_name",
            "pid": process,
            "tid": track,
            "args": {"name": name},
        }

    def interval(name: str, start_ns: int, end_ns: int, process: int, track: int) -> dict[str, Any]:
        times = {"ts": (start_ns - profile.start_ns) / 1e3, "dur": (end_ns - start_ns) / 1e3}
        return {"ph": "X", "name": name, "pid": process, "tid": track, **times}

    yield title("process", "hotplate", _HOST_PROCESS)
    yield title("thread", "compiler", _HOST_PROCESS, _HOST_PROCESS)
    for each in profile.compiles:
        stages = {stage: int(seconds * 1e9) for stage, seconds in each.stages.items()}
        now = each.end_ns - sum(stages.values())
        yield interval(f"compile {each.name}", now, each.end_ns, _HOST_PROCESS, _HOST_PROCESS)
        for stage, length in stages.items():
            yield interval(stage, now, now := now + length, _HOST_PROCESS, _HOST_PROCESS)
    for now, in_use in profile.memory:
        moment = {"ts": (now - profile.start_ns) / 1e3, "pid": _HOST_PROCESS}
        yield {"ph": "C", "name": "memory", "args": {"bytes": in_use}, **moment}

    # Perfetto wants the numbers of tracks to be distinct across processes.
    streams = sorted({(span.device, span.stream) for span in profile.spans})
    first_track = _FIRST_DEVICE_PROCESS + 1 + max((device for device, _ in streams), default=0)
    tracks = {
        (device, stream): (_FIRST_DEVICE_PROCESS + device, track)
        for track, (device, stream) in enumerate(streams, first_track)
    }
    for (device, stream), (process, track) in tracks.items():
        yield title("process", f"device {device}", process)
        yield title("thread", f"stream {stream}", process, track)
    for executable, thunk, device, stream, start_ns, end_ns in profile.spans:
        details = {"program": executable.name, "source": place(source_of(thunk, executable))}
        yield interval(thunk_name(thunk), start_ns, end_ns, *tracks[device, stream]) | {
            "args": details
        }
