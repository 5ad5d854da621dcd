"""Fills an export's folder whole or not at all, and replaces nothing but an earlier export.

A hidden manifest lists each file that we wrote with its digest, so one that a person has added or
edited is noticed.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from capera_jax.errors import first_few, printable, refuse_if
from capera_jax.storage import files, locks

MANIFEST, DRAFTS = ".export.json", ".export.partial"
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini", ".directory")


class Listed(NamedTuple):
    """A file in the manifest: its digest, and the key of the moment that it shows, if any."""

    digest: str
    moment: str


def earlier_files(folder: Path) -> dict[str, Listed]:
    """Returns the files of the earlier export in a folder, and refuses one that has any other."""
    shown = printable(folder)
    refuse_if(folder.exists() and not folder.is_dir(), f"{shown} is a file. Export to a folder.")
    listed = _manifest(folder)
    names = files.names(folder) - {DRAFTS, *_LEFT_BY_FILE_BROWSERS}
    names = {name for name in names if not name.startswith("._")}  # macOS adds these on FAT.
    names -= {MANIFEST} if listed else set()
    others = sorted(names - listed.keys())
    refuse_if(
        others,
        f"{shown} holds {first_few(others)}, which no export wrote and which would be sent along. "
        "Export to a new or empty folder.",
    )
    edited = sorted(name for name in names if not _is_unchanged(folder / name, listed[name]))
    refuse_if(
        edited,
        f"{shown} holds an earlier export, and the changes to its {first_few(edited)} would be "
        "lost. Export to a new or empty folder.",
    )
    return {name: listed[name] for name in sorted(names)}


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Provides an empty folder for the new files. It is gone afterwards, whatever happens.

    It lies inside `folder`, since that may be a drive of its own, or one whose parent is read-only.
    """
    drafts = folder / DRAFTS
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(_remove_if_empty, created)
        with locks.lock(drafts, "folder"):
            # Windows removes the lock's file only once it is released.
            afterwards.callback(shutil.rmtree, drafts, ignore_errors=True)
            for left in (drafts / "new", drafts / "old"):  # A killed run may have left them.
                shutil.rmtree(left, ignore_errors=True)
                left.mkdir()
            yield drafts / "new"


def publish(draft: Path, folder: Path, moments: Mapping[str, str]) -> None:
    """Puts a draft in place of the earlier export. `moments` has the key for each file's name."""
    names = sorted(files.names(draft))
    listed = {
        name: Listed(files.file_digest(draft / name), moments.get(name, "")) for name in names
    }
    files.write_json(draft / MANIFEST, listed)
    # In this order, the folder's manifest lists all that is there even if we are killed.
    old = [*earlier_files(folder), *(files.names(folder) & {MANIFEST})]
    moves = [(folder / name, draft.with_name("old") / name) for name in old]
    moves += [(draft / name, folder / name) for name in (MANIFEST, *names)]
    begun = 0
    try:
        for source, target in moves:
            begun += 1
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves[:begun]):
            if not source.exists():
                target.rename(source)
        raise


def _manifest(folder: Path) -> dict[str, Listed]:
    """Returns nothing if the folder has no manifest that we could have written."""
    try:
        found = json.loads((folder / MANIFEST).read_bytes())
        return {name: Listed(*fields) for name, fields in found.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _is_unchanged(path: Path, listed: Listed) -> bool:
    return path.is_file() and not path.is_symlink() and files.file_digest(path) == listed.digest


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
