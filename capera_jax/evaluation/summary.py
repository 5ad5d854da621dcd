"""A split's scores and sample captions, as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from capera_jax.errors import printable
from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.significance import LEVEL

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


def leak_cautions(scores: Mapping[str, Any]) -> list[str]:
    """Returns a caution if some of the scored footage also lies in another split."""
    if not (shared := scores.get("shared_media")):
        return []
    return [
        f"The media of {shared:,} of these videos also lies in another split, so they are no "
        "test of unseen footage."
    ]


def cautions(scores: Mapping[str, Any]) -> list[str]:
    """Why a model's scores should not be taken as they stand."""
    found = leak_cautions(scores)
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


COUNTS = ("count", "events")


def summary(scores: Mapping[str, Any]) -> str:
    """The scores as a table, under all that is needed to read them rightly."""
    settings = scores["settings"]
    lines = ["{data}, {split} split, step {step}, ".format_map(settings) + search_of(settings)]
    if settings["encoder_weights"] == "random":
        lines.append("The backbone began with RANDOM weights, not pretrained ones.")
    return "\n".join([*lines, format_scores(scores), *cautions(scores)])


def search_of(decode: Mapping[str, Any]) -> str:
    search = "consensus of {consensus}" if decode["consensus"] else "beam {beam_size}"
    return search.format_map(decode)


def scored_rows(scores: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Each protocol and its baseline, with a label."""
    protocol = scores.get("protocol", "corpus" if "distinct" in scores else "activitynet")
    blind = scores.get("blind") or {}
    rows = [
        (f"{protocol} protocol", scores),
        ("  blind baseline", blind),
        ("activitynet protocol", scores.get("activitynet")),
        ("  blind baseline", blind.get("activitynet")),
        ("the same, found events", scores.get("dense")),
        ("  blind, equal windows", blind.get("dense")),
    ]
    return [(label, row) for label, row in rows if row]


def event_rows(scores: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Returns those of `scored_rows` that have a detection score or a SODA_c."""
    rows = scored_rows(scores)
    return [(label, row) for label, row in rows if "f1" in row or row.get("soda_c") is not None]


def event_columns(rows: Sequence[tuple[str, Mapping[str, Any]]]) -> dict[str, str]:
    """Returns the headings for these `event_rows`. Without found events there is only SODA_c."""
    return {key: name for key, name in EVENT_METRICS.items() if any(key in row for _, row in rows)}


def format_scores(scores: Mapping[str, Any]) -> str:
    """A table of the rows, and a second one for those that judge spans."""
    lines = _table(scored_rows(scores), METRICS | {"count": "Count"})
    if timed := event_rows(scores):
        lines += ["", *_table(timed, event_columns(timed) | {"events": "Events"})]
    if "cider_interval" in scores:
        low, high = scores["cider_interval"]
        lines.append(f"CIDEr-D, 95% interval: {low:.2f} to {high:.2f}")
    if "distinct" in scores:
        lines.append(f"Distinct captions: {scores['distinct']:.1%}")
    if scores.get("left_out"):
        lines.append(f"Videos left out: {scores['left_out']:,}")
    if blind := scores.get("blind"):
        lines.append(f'Blind baseline, for every video: "{blind["caption"]}"')
    return "\n".join([*lines, *facts(scores)])


def format_comparison(scores: Mapping[str, Any], names: Sequence[str]) -> str:
    lines = [f"{letter}: {printable(name)}" for letter, name in zip("AB", names, strict=True)]
    lines.append(f"{'':8}{'A':>9}{'B':>9}{'B - A':>9}{'95% interval':>22}{'p':>9}")
    for key, name in METRICS.items():
        if test := scores[key]:
            figures = "{a:9.2f}{b:9.2f}{difference:+9.2f}".format_map(test)
            interval = "{:+.2f} to {:+.2f}".format(*test["interval"])
            lines.append(f"{name:8}{figures}{interval:>22}{chance(test['p_value']):>9}")
    lines.append("Corpus protocol, {count:,} captions of {videos:,} videos.".format_map(scores))
    if "left_out" in scores:
        lines.append(f"Videos left out: {scores['left_out']:,}")
    return "\n".join([*lines, verdict(scores["cider"])])


def _table(rows: Sequence[tuple[str, Mapping[str, Any]]], columns: Mapping[str, str]) -> list[str]:
    def cell(key: str, value: float | None) -> str:
        return "-" if value is None else format(value, "," if key in COUNTS else ".2f")

    table = [("", list(columns.values()))]
    table += [(label, [cell(key, row.get(key)) for key in columns]) for label, row in rows]
    width = max(len(label) for label, _ in table)
    wide = max(len(text) for _, cells in table for text in cells) + 2
    return [label.ljust(width) + "".join(c.rjust(wide) for c in cells) for label, cells in table]


def format_samples(samples: Sequence[Mapping[str, str]]) -> str:
    shown = ({key: printable(text) for key, text in sample.items()} for sample in samples)
    return "\n".join("{id}\n  model: {caption}\n  truth: {reference}".format(**s) for s in shown)
