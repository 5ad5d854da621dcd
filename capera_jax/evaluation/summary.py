"""Puts scores into text: tables for a terminal, and sentences on what the scores show."""

from collections.abc import Mapping, Sequence
from typing import Any

from capera_jax.errors import printable
from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.significance import LEVEL

ABLATIONS = {"frozen": "frames frozen", "shuffled": "frames shuffled", "memory": "memory wiped"}
SIGLIP_ROWS = {"model": "model", "references": "references", "blind": "blind baseline"}
_ADVICE = (
    "Check that the captions belong to their files; then try more clips or more captions for "
    "each, more steps (train.steps), or --config=siglip or smolvlm. See docs/your_clips.md."
)


def format_p_value(p_value: float) -> str:
    """Returns a p-value with three decimals, or "< 0.001"."""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _format_difference(test: Mapping[str, Any]) -> str:
    """Returns the result of a paired test as "+3.20 (95% interval +1.10 to +5.30, p 0.003)"."""
    low, high = test["interval"]
    interval = f"95% interval {low:+.2f} to {high:+.2f}"
    return f"{test['difference']:+.2f} ({interval}, p {format_p_value(test['p_value'])})"


def verdict(cider: Mapping[str, Any]) -> str:
    """Says whether B beats A, by CIDEr-D alone, as chance often favours one of seven metrics."""
    outcome = "is better" if cider["difference"] > 0 else "is worse"
    if cider["p_value"] >= LEVEL:
        outcome = "cannot be told from A"
    return f"By CIDEr-D, B {outcome}: {_format_difference(cider)}."


def facts(scores: Mapping[str, Any]) -> list[str]:
    """Returns lines on the lead over the blind baseline, and on references that occur in train."""
    sentences = []
    if "over_blind" in scores:
        lead = _format_difference(scores["over_blind"])
        sentences.append(f"CIDEr-D over the blind baseline: {lead}")
    if "seen_in_train" in scores:
        sentences.append(f"References that also occur in train: {scores['seen_in_train']:.1%}")
    return sentences


def leak_cautions(scores: Mapping[str, Any]) -> list[str]:
    """Returns a caution if some of the scored footage also lies in another split."""
    if not (shared := scores.get("shared_media")):
        return []
    return [
        f"The media of {shared:,} of these videos also lies in another split, so they are no "
        "test of unseen footage."
    ]


def cautions(scores: Mapping[str, Any]) -> list[str]:
    """Returns a sentence for each reason not to take a model's scores at face value."""
    sentences = leak_cautions(scores)
    if "blind" not in scores:
        return sentences
    ours, blind = scores["cider"], scores["blind"]["cider"]
    if ours <= blind:
        sentences.append(
            f"This model does not beat the blind baseline, which sees no video: its CIDEr-D is "
            f"{ours:.1f} against {blind:.1f}. {_ADVICE}"
        )
    elif "over_blind" in scores and scores["over_blind"]["p_value"] >= LEVEL:
        sentences.append(
            "This model's lead over the blind baseline is within chance. More clips in this split "
            "would tell."
        )
    return sentences


def summary(scores: Mapping[str, Any]) -> str:
    """Returns a table of the scores, with the settings above it and any cautions below it."""
    settings = scores["settings"]
    lines = ["{data}, {split} split, step {step}, ".format_map(settings) + search_of(settings)]
    if settings["encoder_weights"] == "random":
        lines.append("The backbone began with RANDOM weights, not pretrained ones.")
    sections = ["\n".join([*lines, format_scores(scores), *_class_mean(scores), *_siglip(scores)])]
    sections += ["\n".join(part) for part in (_ablations(scores), _within_videos(scores)) if part]
    return "\n".join(["\n\n".join(sections), *cautions(scores)])


def count_of_classes(class_mean: Mapping[str, Any]) -> str:
    """Returns "1 class" or "25 classes"."""
    return f"{class_mean['classes']:,} class" + "es" * (class_mean["classes"] != 1)


def _class_mean(scores: Mapping[str, Any]) -> list[str]:
    if not (mean := scores.get("class_mean")):
        return []
    blind = f"; blind baseline {mean['blind']:.2f}" if "blind" in mean else ""
    return [f"CIDEr-D, mean over {count_of_classes(mean)}: {mean['cider']:.2f}{blind}"]


def siglip_lead(siglip: Mapping[str, Any]) -> list[str]:
    """Returns a line on the SigLIP score's lead over the blind baseline, if that was tested."""
    if "over_blind" not in siglip:
        return []
    return [f"SigLIP score over the blind baseline: {_format_difference(siglip['over_blind'])}"]


def _siglip(scores: Mapping[str, Any]) -> list[str]:
    if not (siglip := scores.get("siglip")):
        return []
    figures = (f"{name} {siglip[key]:.2f}" for key, name in SIGLIP_ROWS.items() if key in siglip)
    return [f"SigLIP score: {'; '.join(figures)}", *siglip_lead(siglip)]


def ablation_rows(scores: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Returns the labelled scores of each ablation."""
    return [(ABLATIONS[name], row) for name, row in scores.get("ablations", {}).items()]


def position_rows(scores: Mapping[str, Any]) -> list[tuple[str, dict[str, float]]]:
    """Returns each group of positions with its `count`, and a CIDEr-D under each other heading."""
    rows = []
    for number, group in enumerate(scores.get("positions", ())):
        first, last = group["first"], group["last"]
        row = {"count": group["count"], "Model": group["cider"]}
        row |= {"Blind": group["blind"]} if "blind" in group else {}
        for label, ablated in ablation_rows(scores):
            row[label.capitalize()] = ablated["positions"][number]["cider"]
        rows.append((str(first) if first == last else f"{first} to {last}", row))
    return rows


def repetition_rows(scores: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Returns the repetition of the model, of the references and of each ablation."""
    if "repetition" not in scores:
        return []
    ours = scores["repetition"]
    ablated = [(label, row["repetition"]) for label, row in ablation_rows(scores)]
    return [("model", ours), ("references", ours["references"]), *ablated]


def _ablations(scores: Mapping[str, Any]) -> list[str]:
    if not (rows := ablation_rows(scores)):
        return []
    compared = [("plain", scores), *rows]
    lines = _table(compared, METRICS | {"loss": "Loss"}, "Ablation")
    for label, row in rows:
        test = f"CIDEr-D {_format_difference(row['over_plain'])}; " if "over_plain" in row else ""
        lines.append(f"{label.capitalize()}: {test}{row['changed']:.1%} of captions changed")
    if "dense" in scores:
        lines += ["", *_table([(n, row["dense"]) for n, row in compared], METRICS, "Found events")]
    return lines


def _within_videos(scores: Mapping[str, Any]) -> list[str]:
    if not (rows := position_rows(scores)):
        return []
    columns = {key: key.capitalize() for key in rows[0][1]}
    repetition = {"r_at_4": "R@4", "captions": "Whole captions"}
    return [
        *_table(rows, columns, "CIDEr-D by position"),
        "",
        *_table(repetition_rows(scores), repetition, "Repetition in a video, %"),
    ]


def search_of(decode: Mapping[str, Any]) -> str:
    """Names the search that these decoding settings choose, such as "beam 4"."""
    search = "consensus of {consensus}" if decode["consensus"] else "beam {beam_size}"
    return search.format_map(decode)


def scored_rows(scores: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Returns a labelled row of scores for each protocol, and one for its blind baseline."""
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
    """Returns a table of the caption metrics, and one of the detection metrics if there are any."""
    lines = _table(scored_rows(scores), METRICS | {"count": "Count"})
    if with_spans := event_rows(scores):
        lines += ["", *_table(with_spans, event_columns(with_spans) | {"events": "Events"})]
    if "cider_interval" in scores:
        low, high = scores["cider_interval"]
        lines.append(f"CIDEr-D, 95% interval: {low:.2f} to {high:.2f}")
    if scores.get("loss") is not None:
        lines.append(f"Loss per token: {scores['loss']:.3f}")
    if "distinct" in scores:
        lines.append(f"Distinct captions: {scores['distinct']:.1%}")
    if scores.get("left_out"):
        lines.append(f"Videos left out: {scores['left_out']:,}")
    if blind := scores.get("blind"):
        lines.append(f'Blind baseline, for every video: "{blind["caption"]}"')
    return "\n".join([*lines, *facts(scores)])


def format_comparison(scores: Mapping[str, Any], names: Sequence[str]) -> str:
    """Returns the table and the verdict of `compare`. `names` are the files of A and B."""
    lines = [f"{letter}: {printable(name)}" for letter, name in zip("AB", names, strict=True)]
    lines.append(f"{'':8}{'A':>9}{'B':>9}{'B - A':>9}{'95% interval':>22}{'p':>9}")
    for key, name in METRICS.items():
        if test := scores[key]:
            figures = "{a:9.2f}{b:9.2f}{difference:+9.2f}".format_map(test)
            interval = "{:+.2f} to {:+.2f}".format(*test["interval"])
            p_value = format_p_value(test["p_value"])
            lines.append(f"{name:8}{figures}{interval:>22}{p_value:>9}")
    lines.append("Corpus protocol, {count:,} captions of {videos:,} videos.".format_map(scores))
    if "left_out" in scores:
        lines.append(f"Videos left out: {scores['left_out']:,}")
    return "\n".join([*lines, verdict(scores["cider"])])


def _table(
    rows: Sequence[tuple[str, Mapping[str, Any]]], columns: Mapping[str, str], title: str = ""
) -> list[str]:
    def cell(key: str, value: float | None) -> str:
        formats = {"count": ",", "events": ",", "loss": ".3f"}
        return "-" if value is None else format(value, formats.get(key, ".2f"))

    table = [(title, list(columns.values()))]
    table += [(label, [cell(key, row.get(key)) for key in columns]) for label, row in rows]
    label_width = max(len(label) for label, _ in table)
    by_column = zip(*(cells for _, cells in table), strict=True)
    widths = [max(len("CIDEr-D"), *map(len, column)) + 2 for column in by_column]
    padded = ((label, map(str.rjust, cells, widths)) for label, cells in table)
    return [label.ljust(label_width) + "".join(cells) for label, cells in padded]


def format_samples(samples: Sequence[Mapping[str, str]]) -> str:
    """Returns each sample's id, the model's caption and a reference, on three lines."""
    shown = ({key: printable(text) for key, text in sample.items()} for sample in samples)
    return "\n".join("{id}\n  model: {caption}\n  truth: {reference}".format(**s) for s in shown)
