"""Writes the page of `compare`, with frames where the references lead to their videos."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from capera_jax.annotations import metadata, published, values
from capera_jax.annotations.by_id import locate
from capera_jax.annotations.readers import read_captioned
from capera_jax.errors import InputError
from capera_jax.evaluation.comparison_page import comparison_page
from capera_jax.metrics.comparison import Comparison
from capera_jax.storage import files


def write_page(
    target: Path, comparison: Comparison, names: Sequence[str], references: Sequence[str]
) -> None:
    media: dict[str, Path] = {}
    for source in references:
        with contextlib.suppress(InputError, OSError):  # The page does without frames.
            media |= _media(Path(source).expanduser())
    files.write_bytes(target, comparison_page(comparison, names, media).encode())


def _media(source: Path) -> dict[str, Path]:
    """Each video's file, where the references lie in their data set."""
    videos = read_captioned(source)
    if published.caption_files(source):
        links, features = locate(root := published.root(source), videos)
        paths = {} if features else {name: root / link.path for name, link in links.items()}
    else:
        paths = {name: metadata.root(source) / name for name in videos}
    return {values.video_id(name, ""): path for name, path in paths.items() if path.is_file()}
