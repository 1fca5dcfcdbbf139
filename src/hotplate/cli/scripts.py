"""Runs a user's script in this process, as `python script.py` would."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from hotplate.plugin import PLATFORM

INTERRUPTED = 130


def run_script(script: Path, arguments: Sequence[str]) -> int:
    """Runs it with hotplate as JAX's first platform, and gives its exit status."""
    others = [name for name in os.environ.get("JAX_PLATFORMS", "").split(",") if name]
    os.environ["JAX_PLATFORMS"] = ",".join(dict.fromkeys([PLATFORM, *others]))
    path, folder = str(script.absolute()), os.getcwd()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as exit_:
        if exit_.code is None or isinstance(exit_.code, int):
            return exit_.code or 0
        print(exit_.code, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        os.chdir(folder)
    return 0
