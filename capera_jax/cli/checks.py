"""Checks of flags' values, which the commands make before they do any work."""

import logging
import re
from pathlib import Path

from capera_jax.errors import InputError, refuse_if
from capera_jax.inference.transcripts import FORMATS
from capera_jax.storage import files

log = logging.getLogger(__name__)


def steps(text: str) -> range:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--profile names steps as FIRST:LAST, such as 20:25, not {text!r}.")
    return range(int(match[1]), int(match[2]) + 1)


def refuse_urls(command: str, *names: str) -> None:
    for name in names:
        refuse_if(
            "://" in name, f"`{command}` takes files on this machine, not {name}. Copy it here."
        )


def text_or(other: str, command: str, format: str) -> None:
    refuse_if(
        format not in ("text", other), f"`{command}` has no format {format!r}. Use text or {other}."
    )


def own_file(flag: str, name: str, *signs: str) -> Path:
    """A file to write, which may replace only one of its own kind."""
    target = Path(name).expanduser()
    refuse_if(
        files.is_foreign(target, *signs),
        f"{name} exists, and this command did not write it. Choose another --{flag}.",
    )
    return target.resolve()


def caption_format(format: str, target: Path | None) -> str:
    choices = [*FORMATS, "html"]
    suffix = target.suffix.lower().lstrip(".") if target else ""
    if not format and suffix not in (*choices, "", "txt", "log"):
        log.warning("%s gets plain text. --format also takes %s.", target, ", ".join(choices[1:]))
    format = format or (suffix if suffix in choices else "text")
    refuse_if(format not in choices, f"There is no format {format!r}. Use {', '.join(choices)}.")
    return format
