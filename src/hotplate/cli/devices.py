"""`hotplate devices`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hotplate.cli.errors import CommandError

if TYPE_CHECKING:
    from hotplate.targets.gpu import Card

_KIB, _MIB, _GIB = 2**10, 2**20, 2**30
_HEADINGS = (
    "name", "vendor", "target", "warp", "cores", "shared KiB", "L2 MiB", "memory GiB", "GB/s",
    "matrices", "FP8", "toolkit",
)  # fmt: skip


def devices(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    only_platform: Annotated[
        bool, typer.Option("--platform", help="Print cuda or rocm, or fail if there is no GPU.")
    ] = False,
) -> None:
    """Show this machine's devices, and the GPUs that can be compiled for without one."""
    from hotplate import settings
    from hotplate.runtime.cards import PLATFORMS, NoGpuError, present_cards
    from hotplate.targets.cpu import host_target
    from hotplate.targets.gpu import CARDS

    host = host_target()
    present: list[Card] = []
    absent = {}
    for platform in PLATFORMS:
        try:
            present += present_cards(platform)
        except NoGpuError as error:
            absent[platform] = str(error)
    if only_platform:
        if not present:
            raise CommandError(f"this needs a GPU, but {' and '.join(absent.values())}")
        print(present[0].target.platform)
        return
    report: dict[str, Any] = {
        "host": {
            "target": host.name,
            "architecture": host.architecture,
            "threads": settings.current().thread_count,
            "vector_bits": 8 * host.vector_bytes,
        },
        "present": [_describe(card) for card in present],
        "absent": absent,
        "known": [_describe(card) for card in CARDS],
    }
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(
        "Host: {target} ({architecture}), {threads} threads, {vector_bits}-bit vectors".format(
            **report["host"]
        )
    )
    for platform, reason in absent.items():
        print(f"{platform}: {reason}")
    for title, cards in (
        ("GPUs in this machine", report["present"]),
        ("Known GPUs", report["known"]),
    ):
        if cards:
            print(f"\n{title}:\n{_table(cards)}")


def _describe(card: Card) -> dict[str, Any]:
    target = card.target
    return {
        "name": card.name,
        "vendor": target.vendor,
        "target": target.name,
        "warp_size": target.warp_size,
        "cores": card.cores,
        "shared_kib": target.shared_bytes // _KIB,
        "l2_mib": card.l2_bytes // _MIB,
        "memory_gib": round(card.memory_bytes / _GIB),
        "gigabytes_a_second": round(card.bandwidth / 1e9),
        "matrix_instruction": target.matrix_instruction,
        "fp8_types": [dtype.name for dtype in target.fp8_types],
        "toolkit": f"{target.platform} {target.toolkit[0]}.{target.toolkit[1]}",
    }


def _table(cards: list[dict[str, Any]]) -> str:
    def cell(value: object) -> str:
        return (",".join(value) or "none") if isinstance(value, list) else str(value)

    rows = [_HEADINGS, *(tuple(map(cell, card.values())) for card in cards)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
