"""The page of `compare`: how two runs differ, and the clips where they differ most."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from capera_jax.evaluation import claims
from capera_jax.metrics.comparison import ComparedClip, Comparison
from capera_jax.metrics.overlap import METRICS
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import Strip, strips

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
        "comparison.html",
        metrics=METRICS,
        scores=comparison.scores,
        verdict=claims.verdict(comparison.scores["cider"]),
        chance=claims.chance,
        names=dict(zip("AB", names, strict=True)),
        wins={run: len(clips) for run, clips in ahead.items()},
        examples={run: [(c, strip(c)) for c in clips[:SHOWN]] for run, clips in ahead.items()},
    )
