"""`hotplate cache`: look at the local cache, mend it, shrink it, and carry it elsewhere."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotplate import settings
from hotplate.cli.errors import DIFFERENT, CommandError

if TYPE_CHECKING:
    from hotplate.cache.folder import Folder

cache = typer.Typer(no_args_is_help=True, help="Inspect, clean and move the compilation cache.")


def _folder() -> Folder:
    from hotplate.cache.store import folder_path, open_folder

    try:
        return open_folder(settings.current())
    except OSError as error:
        path = folder_path(settings.current())
        raise CommandError(f"cannot use {path} as a cache: {error.strerror or error}") from None


def _size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


@cache.command()
def stats(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show where the cache is and what it holds."""
    from hotplate.cache.keys import KINDS, kind_of

    folder = _folder()
    kinds = {kind: {"entries": 0, "bytes": 0} for kind in (*KINDS, "total")}
    for entry in folder.entries():
        for kind in (kind_of(entry.key), "total"):
            kinds[kind]["entries"] += 1
            kinds[kind]["bytes"] += entry.size
    if as_json:
        print(json.dumps({"folder": folder.path, "limit": folder.limit, **kinds}))
        return
    print(f"folder  {folder.path}\nlimit   {_size(folder.limit)}")
    for kind, held in kinds.items():
        print(f"{kind:7} {held['entries']:7} entries {_size(held['bytes']):>10}")


@cache.command()
def verify() -> None:
    """Check every entry and remove the damaged ones. Exits with 1 if there were any."""
    folder = _folder()
    keys = [entry.key for entry in folder.entries()]
    damaged = [key for key in keys if folder.get(key) is None]
    for key in damaged:
        folder.remove(key)
        print(f"damaged: {key}")
    print(f"{len(keys) - len(damaged)} entries are sound, and {len(damaged)} were damaged")
    if damaged:
        raise typer.Exit(DIFFERENT)


@cache.command()
def prune(
    size: Annotated[
        str | None, typer.Option(help="Such as 500MB. The default is HOTPLATE_CACHE_SIZE.")
    ] = None,
) -> None:
    """Remove the least recently used entries until the cache fits a size."""
    folder = _folder()
    try:
        limit = folder.limit if size is None else settings.byte_size(size)
    except ValueError as error:
        raise CommandError(f"--size cannot be {size!r}: {error}") from None
    evicted = folder.prune(limit)
    print(f"removed {len(evicted)} entries, {_size(sum(entry.size for entry in evicted))}")


@cache.command()
def clear() -> None:
    """Remove every entry."""
    folder = _folder()
    count = len(folder.entries())
    folder.clear()
    if left := len(folder.entries()):
        raise CommandError(
            f"{left} entries are still in {folder.path}: is it read-only, or in use?"
        )
    print(f"removed {count} entries")


@cache.command()
def export(bundle: Annotated[Path, typer.Argument(help="The file to write.")]) -> None:
    """Write the cache, with its source programs, to one file."""
    from hotplate.bundles import BundleError, export_bundle
    from hotplate.cli.programs import device

    try:
        count = export_bundle(_folder(), str(bundle), device().target)
    except BundleError as error:
        raise CommandError(error) from None
    print(f"exported {count} entries, {_size(bundle.stat().st_size)}")


@cache.command("import")
def import_(bundle: Annotated[Path, typer.Argument(help="A file that export wrote.")]) -> None:
    """Fill the cache from a bundle that you trust, compiling what another release or CPU made."""
    from hotplate.bundles import BundleError, import_bundle
    from hotplate.cli.programs import device

    try:
        imported = import_bundle(_folder(), str(bundle), device().target)
    except BundleError as error:
        raise CommandError(error) from None
    for problem in imported.problems:
        print(f"hotplate: {problem}", file=sys.stderr)
    print(f"imported {imported.copied} entries, and compiled {imported.recompiled} programs again")
    if imported.problems:
        raise typer.Exit(DIFFERENT)
