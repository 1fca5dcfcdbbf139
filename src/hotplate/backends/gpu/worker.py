"""The process in which Triton compiles: one JSON request a line in, one JSON reply a line out.

Triton runs apart from the user's program because it may crash or take minutes, holds the GIL, and
brings its own LLVM. This file is run as a script and imports nothing from hotplate.
"""

from __future__ import annotations

import base64
import json
import linecache
import os
import sys
import tempfile
from typing import Any

_DIVISIBLE = [["tt.divisibility", 16]]


def compile_request(request: dict[str, Any]) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    name, text = request["name"], request["text"]
    # Triton reads a function's source through `inspect`, which is content with `linecache`.
    file = f"{name}.py"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope: dict[str, Any] = {"__name__": name}
    try:
        exec(compile(text, file, "exec"), scope)
        signature = {parameter: type_ for parameter, type_, _ in request["parameters"]}
        aligned = {(n,): _DIVISIBLE for n, row in enumerate(request["parameters"]) if row[2]}
        kernel = triton.compile(
            ASTSource(scope[name], signature, {}, aligned),
            target=GPUTarget(*request["target"]),
            options=request["options"],
        )
    finally:
        del linecache.cache[file]
    metadata = kernel.metadata
    if getattr(metadata, "global_scratch_size", 0) or metadata.profile_scratch_size:
        raise RuntimeError("the kernel asks for scratch memory, which launches do not provide")
    return {
        "binary": base64.b64encode(kernel.kernel).decode(),
        "threads": metadata.num_warps * request["target"][2],
        "shared_bytes": metadata.shared,
        "listings": {stage: kernel.asm[stage] for stage in request["listings"]},
    }


def _describe(error: BaseException) -> str:
    """The innermost cause: the outer ones only quote the generated source."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {error}"


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Triton prints when it fails.
    os.environ.pop("TRITON_INTERPRET", None)
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")
    with tempfile.TemporaryDirectory(prefix="hotplate-triton-") as folder:
        # The kernel cache keeps what matters. Triton's intermediate files are kept on request.
        os.environ.setdefault("TRITON_CACHE_DIR", folder)
        for line in sys.stdin:
            try:
                reply = compile_request(json.loads(line))
            except Exception as error:
                reply = {"error": _describe(error)}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
    os._exit(0)  # The parent is waiting, and unloading Triton is slow.
