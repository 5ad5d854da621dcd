"""Writes a sweep's tables, without losing a stranger's file or a person's edits."""

import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from capera_jax.errors import refuse_if
from capera_jax.storage import files
from capera_jax.training import tables

DIGESTS = ".tables.json"  # It holds the digest of each table as it was written.
log = logging.getLogger(__name__)


def check_tables(folder: Path) -> None:
    """Refuses a folder in which a table would replace another program's file."""
    for name, sign in tables.IN_OUR_TABLES.items():
        refuse_if(
            files.is_foreign(folder / name, sign),
            f"`sweep` did not write {folder / name}, or it is damaged. Move it, or choose "
            "another --workdir.",
        )


def write_tables(folder: Path, title: str, rows: Sequence[tables.SweepRow]) -> str:
    """Writes the Markdown, CSV and LaTeX tables, and returns the Markdown one."""
    texts = {"table.md": tables.markdown(title, rows), "table.csv": tables.spreadsheet(rows)}
    if files.is_foreign(folder / "table.tex", tables.IN_OUR_LATEX):
        log.warning("`sweep` did not write %s, so it stays as it is.", folder / "table.tex")
    else:
        texts["table.tex"] = tables.latex(title, rows)
    contents = {folder / name: text.encode() for name, text in texts.items()}
    digests = {path.name: files.bytes_digest(content) for path, content in contents.items()}
    earlier = _read_digests(folder)
    for path in contents:
        ours = earlier.get(path.name), digests[path.name]
        if path.exists() and files.file_digest(path) not in ours:
            _keep_a_copy(path)
    files.write_together(contents | {folder / DIGESTS: files.as_json(digests)})
    return texts["table.md"]


def _read_digests(folder: Path) -> Mapping[str, str]:
    try:
        return dict(json.loads((folder / DIGESTS).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def _keep_a_copy(path: Path) -> None:
    names = (f"{path.stem}.edited-{number}{path.suffix}" for number in itertools.count(1))
    copy = files.first_unused(map(path.with_name, names))
    files.copy(path, copy)
    log.warning("%s may have been edited, so it is kept as %s.", path, copy.name)
