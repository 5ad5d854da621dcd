"""Names for users' files that can be shown in a page or a table that is sent to others."""

import re
from pathlib import PureWindowsPath

from capera_jax.storage import files

_OUTSIDE_THE_DATA = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|\.\.[/\\]|\w+://")


def file_name(path: str) -> str:
    """Returns the last part of a path, whichever slash the path is written with."""
    return PureWindowsPath(path).name or path


def public_id(video_id: str) -> str:
    """Returns a video's id without any folder that lies outside its data set.

    Metadata may name a file by an absolute path, which is then its id. A short digest takes the
    place of the folders, so that two files of one name can still be told apart.
    """
    if not _OUTSIDE_THE_DATA.match(video_id):
        return video_id
    name = file_name(video_id)
    return f"{files.digest(video_id.removesuffix(name))[:6]}/{name}"
