"""What a compile tells its user: the line of `HOTPLATE_EXPLAIN`, progress, and dumps."""

from __future__ import annotations

import itertools
import logging
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotplate.ir.graph import Module, SourceLine
    from hotplate.plan.executable import Executable
    from hotplate.settings import Settings

PROGRESS_AFTER_SECONDS = 2.0
LINES_NAMED = 8
_CLEAR_LINE = "\r\x1b[K"
_dump_numbers = itertools.count()

listeners: list[Callable[[Report], None]] = []
"""Each is shown the report of every compile that succeeds."""


class Report:
    """A context manager around one compile."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.name = ""
        self.seconds: dict[str, float] = {}
        self.is_module_hit = False
        self.reused = 0
        self.misses: list[SourceLine | None] = []
        self._began = self._stage_began = perf_counter()
        self._shows_progress = False
        self._dump_number = next(_dump_numbers)
        self._passes = 0

    def __enter__(self) -> Report:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._shows_progress:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
        if error_type is not None:
            return
        for listener in listeners:
            listener(self)
        if self.settings.explain:
            logging.getLogger("hotplate").warning("%s", printable(self.summary()))

    def finished(self, stage: str) -> None:
        now = perf_counter()
        self.seconds[stage] = now - self._stage_began
        self._stage_began = now
        self.progress(f"{stage} done")

    def progress(self, state: str) -> None:
        elapsed = perf_counter() - self._began
        if elapsed > PROGRESS_AFTER_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            self._shows_progress = True
            line = f"hotplate: compiling {self.name[:30]}, {elapsed:.0f} s: {state}"
            print(_CLEAR_LINE + printable(line), end="", file=sys.stderr, flush=True)

    def saw_module(self, stage: str, module: Module) -> None:
        """Is shown the imported module, and each pass's output."""
        self.progress(stage)
        if self.settings.dump_to:
            from hotplate.ir.printer import to_text

            self.dump(f"{self._passes:02}.{stage}.hlo", lambda: to_text(module, locations=True))
            self._passes += 1
        if self.settings.verify:
            from hotplate.ir.verifier import VerificationError, verify

            try:
                verify(module)
            except VerificationError as error:
                raise VerificationError(f"after {stage}: {error}") from None

    def saw_plan(self, executable: Executable) -> None:
        if self.settings.dump_to:
            from hotplate.plan.text import buffers_text, thunks_text

            self.dump("buffers.txt", lambda: buffers_text(executable))
            self.dump("thunks.txt", lambda: thunks_text(executable))

    def saw_source(self, kernel: str, text: str) -> None:
        self.dump(f"kernel.{kernel}.txt", lambda: text)

    def dump(self, suffix: str, text: Callable[[], str]) -> None:
        folder = self.settings.dump_to
        if folder == "-":
            print(text())
        elif folder:
            name = re.sub(r"[^\w-]", "_", self.name, flags=re.ASCII)[:80]
            path = os.path.join(folder, f"module_{self._dump_number:04}.{name}.{suffix}")
            try:
                os.makedirs(folder, exist_ok=True)
                with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(text())
            except OSError as error:
                warnings.warn(f"hotplate cannot dump to {folder}: {error.strerror}", stacklevel=1)

    def summary(self) -> str:
        stages = ", ".join(f"{stage} {1e3 * time:.1f}" for stage, time in self.seconds.items())
        line = (
            f"hotplate: {self.name} in {1e3 * (perf_counter() - self._began):.1f} ms ({stages}): "
        )
        if self.is_module_hit:
            return line + "module cache hit"
        line += f"{self.reused} kernels reused, {len(self.misses)} compiled"
        places = Counter(f"{miss.file}:{miss.line}" for miss in self.misses if miss and miss.file)
        named = [at if n == 1 else f"{at} ({n})" for at, n in places.most_common(LINES_NAMED)]
        if len(places) > LINES_NAMED:
            named.append(f"{len(places) - LINES_NAMED} more lines")
        return f"{line} for {', '.join(named)}" if named else line


def printable(text: str) -> str:
    """Names and paths are the user's, and must not move the cursor or break the line."""
    return "".join(character if character.isprintable() else "?" for character in text)
