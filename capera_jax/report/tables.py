"""A sweep's results as Markdown and CSV."""

import csv
import html
import io
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS
from capera_jax.report.transcripts import not_a_formula

COLUMNS = METRICS | {
    "val_cider": "Val CIDEr-D",
    "train_seconds": "Train time",
    "seconds": "Test time",
}
FOUND = EVENT_METRICS | {key: METRICS[key] for key in ("bleu_4", "meteor", "cider")}
FOUND |= {"events": "Events"}
TIMES = ("train_seconds", "seconds")
IN_OUR_TABLES = {"table.md": "Corpus protocol. Mean of seeds", "table.csv": "row,seed,bleu_1,"}


@dataclass(frozen=True)
class Row:
    name: str
    runs: Sequence[Mapping[str, Any]]  # The scores of each seed.
    paper: Mapping[str, float]  # Empty where the data is not the paper's.
    notes: Sequence[str]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 2400 else f"{seconds / 3600:.2f} h"


def cells(runs: Sequence[Mapping[str, Any]], columns: Iterable[str] = COLUMNS) -> list[str]:
    """Each column's mean over the runs, and for CIDEr-D and F1 their range too."""
    texts = []
    for key in columns:
        values = [run[key] for run in runs if run.get(key) is not None]
        if len(values) < len(runs):
            texts.append("-")
        elif key in TIMES:
            texts.append(duration(statistics.fmean(values)))
        else:
            ranged = len(values) > 1 and key.endswith(("cider", "f1"))
            spread = f" ({min(values):.2f} to {max(values):.2f})" if ranged else ""
            texts.append(f"{statistics.fmean(values):.2f}{spread}")
    return texts


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([\\`*\[\]|])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def markdown(title: str, rows: Sequence[Row]) -> str:
    notes = list(dict.fromkeys(note for row in rows for note in row.notes))
    first = rows[0].runs[0]
    table = []
    for row in rows:
        marks = "".join(f"[^{notes.index(note) + 1}]" for note in row.notes)
        table.append([plain(row.name) + marks, *cells(row.runs)])
        if "activitynet" in row.runs[0]:
            official = [run["activitynet"] for run in row.runs]
            table.append(["*by the activitynet protocol*", *cells(official)])
        if row.paper:
            table.append(["*in the paper*", *cells([row.paper])])
    if blind := first.get("blind"):
        table.append(["*blind baseline, one fixed sentence*", *cells([blind])])
        if "activitynet" in blind:
            table.append(["*by the activitynet protocol*", *cells([blind["activitynet"]])])
    seeds = ", ".join(str(run["settings"]["seed"]) for run in rows[0].runs)
    method = (
        f"Data: {first['settings']['data']}, {first['settings']['split']} split, "
        f"{first['count']:,} captions, {first['left_out']:,} videos left out. Corpus protocol. "
        f"Mean of seeds {seeds}. Our times leave out the filling of the feature cache."
    )
    paragraphs = [
        f"## {plain(title)}",
        _table(COLUMNS, table),
        method,
        _found_events(rows),
        "\n".join(f"[^{number}]: {plain(note)}" for number, note in enumerate(notes, 1)),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _table(columns: Mapping[str, str], lines: Sequence[Sequence[str]]) -> str:
    heading = [["", *columns.values()], ["---", *["---:"] * len(columns)]]
    return "\n".join(f"| {' | '.join(line)} |" for line in [*heading, *lines])


def _found_events(rows: Sequence[Row]) -> str:
    """A second table, of the rows that have a localiser."""
    finding = [row for row in rows if "dense" in row.runs[0]]
    if not finding:
        return ""
    lines = [[plain(row.name), *cells([r["dense"] for r in row.runs], FOUND)] for row in finding]
    if blind := finding[0].runs[0].get("blind"):
        lines.append(["*blind baseline, equal windows*", *cells([blind["dense"]], FOUND)])
    return "On found events, by the activitynet protocol:\n\n" + _table(FOUND, lines)


def spreadsheet(rows: Sequence[Row]) -> str:
    """One line for each row and seed."""
    lines = []
    for row in rows:
        for run in row.runs:
            line = {"row": not_a_formula(row.name), "seed": run["settings"]["seed"]}
            line |= {"test_seconds" if key == "seconds" else key: run[key] for key in COLUMNS}
            for protocol in ("activitynet", "dense"):
                line |= {f"{protocol}_{k}": v for k, v in run.get(protocol, {}).items()}
            line |= {f"paper_{k}": v for k, v in row.paper.items() if k in METRICS}
            lines.append(line | {"notes": not_a_formula(" ".join(row.notes))})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for line in lines for key in line)))
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()
