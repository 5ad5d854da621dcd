"""Writes the page of `compare`, which shows how two runs differ and on which clips most."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from capera_jax.annotations import metadata, published, values
from capera_jax.annotations.by_id import locate
from capera_jax.annotations.readers import read_captioned
from capera_jax.errors import InputError
from capera_jax.evaluation import summary
from capera_jax.metrics.comparison import ComparedClip, Comparison
from capera_jax.metrics.overlap import METRICS
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import Strip, event_strip
from capera_jax.storage import files

IN_OUR_PAGES = '<p class="note">Comparison of two runs</p>'  # A file with this may be replaced.


def write_page(
    target: Path, comparison: Comparison, names: Sequence[str], references: Sequence[str]
) -> None:
    """Writes the page. It shows frames of the videos that can be found beside the references."""
    media: dict[str, Path] = {}
    for source in references:
        with contextlib.suppress(InputError, OSError):  # The page is still useful without frames.
            media |= _video_files(files.expanded(source))

    def strip(clip: ComparedClip) -> Strip:
        return event_strip(media.get(clip.a.id), clip.a.id, clip.a.event.start, clip.a.event.end)

    ranked = sorted(comparison.clips, key=lambda clip: -abs(clip.gain))
    page = render(
        __package__,
        "comparison.html",
        metrics=METRICS,
        summary=summary,
        scores=comparison.scores,
        names=dict(zip("AB", names, strict=True)),
        wins={"B": [c for c in ranked if c.gain > 0], "A": [c for c in ranked if c.gain < 0]},
        strip_of=strip,
    )
    files.write_bytes(target, page.encode())


def _video_files(source: Path) -> dict[str, Path]:
    """Returns each video's file by its id, for references that lie in their data set."""
    videos = read_captioned(source)
    if published.caption_files(source):
        root = published.root(source)
        links, are_features = locate(root, videos)
        paths = {} if are_features else {name: root / link.path for name, link in links.items()}
    else:
        paths = {name: metadata.root(source) / name for name in videos}
    return {values.video_id(name, ""): path for name, path in paths.items() if path.is_file()}
