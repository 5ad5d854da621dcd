"""The page of `compare`: how two runs differ, and the clips where they differ most."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from capera_jax.annotations import metadata, published, values
from capera_jax.annotations.by_id import locate
from capera_jax.annotations.readers import read_captioned
from capera_jax.errors import InputError
from capera_jax.evaluation.summary import chance, verdict
from capera_jax.metrics.comparison import ComparedClip, Comparison
from capera_jax.metrics.overlap import METRICS
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import Strip, strips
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


SHOWN = 10  # On each side.
IN_OUR_PAGES = '<p class="note">Comparison of two runs</p>'


def comparison_page(comparison: Comparison, names: Sequence[str], media: Mapping[str, Path]) -> str:
    """`media` has the file of each video that has been found."""

    def strip(clip: ComparedClip) -> Strip:
        name, event = clip.a.id, clip.a.event
        if name not in media:
            return Strip()
        return strips(media[name], name, [(event.start, event.end)])[0]

    ranked = sorted(comparison.clips, key=lambda clip: -abs(clip.gain))
    ahead = {"B": [c for c in ranked if c.gain > 0], "A": [c for c in ranked if c.gain < 0]}
    return render(
        __package__,
        "comparison.html",
        metrics=METRICS,
        scores=comparison.scores,
        verdict=verdict(comparison.scores["cider"]),
        chance=chance,
        names=dict(zip("AB", names, strict=True)),
        wins={run: len(clips) for run, clips in ahead.items()},
        examples={run: [(c, strip(c)) for c in clips[:SHOWN]] for run, clips in ahead.items()},
    )
