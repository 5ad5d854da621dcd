"""What a score does and does not show, in sentences for a terminal, a page or a model card."""

from collections.abc import Mapping
from typing import Any

from capera_jax.metrics.bootstrap import LEVEL

_TO_TRY = (
    "Check that the captions belong to their files; then try more clips or more captions for "
    "each, more steps (train.steps), or --config=siglip or smolvlm. See docs/your_clips.md."
)


def chance(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def margin(test: Mapping[str, Any]) -> str:
    """A paired test, as "+3.20 (95% interval +1.10 to +5.30, p 0.003)"."""
    low, high = test["interval"]
    interval = f"95% interval {low:+.2f} to {high:+.2f}"
    return f"{test['difference']:+.2f} ({interval}, p {chance(test['p_value'])})"


def verdict(cider: Mapping[str, Any]) -> str:
    """Of `compare`. It is on CIDEr-D alone, since among seven metrics chance often favours one."""
    if cider["p_value"] >= LEVEL:
        return f"By CIDEr-D, B cannot be told from A: {margin(cider)}."
    return f"By CIDEr-D, B is {'better' if cider['difference'] > 0 else 'worse'}: {margin(cider)}."


def facts(scores: Mapping[str, Any]) -> list[str]:
    found = []
    if "over_blind" in scores:
        found.append(f"CIDEr-D over the blind baseline: {margin(scores['over_blind'])}")
    if "seen_in_train" in scores:
        found.append(f"References that also occur in train: {scores['seen_in_train']:.1%}")
    return found


def leaks(scores: Mapping[str, Any]) -> list[str]:
    """Returns a caution if some of the scored footage also lies in another split."""
    if not (shared := scores.get("shared_media")):
        return []
    return [
        f"The media of {shared:,} of these videos also lies in another split, so they are no "
        "test of unseen footage."
    ]


def cautions(scores: Mapping[str, Any]) -> list[str]:
    """Why a model's scores should not be taken as they stand."""
    found = leaks(scores)
    if "blind" not in scores:
        return found
    ours, blind = scores["cider"], scores["blind"]["cider"]
    if ours <= blind:
        found.append(
            f"This model does not beat the blind baseline, which sees no video: its CIDEr-D is "
            f"{ours:.1f} against {blind:.1f}. {_TO_TRY}"
        )
    elif "over_blind" in scores and scores["over_blind"]["p_value"] >= LEVEL:
        found.append(
            "This model's lead over the blind baseline is within chance. More clips in this split "
            "would tell."
        )
    return found
