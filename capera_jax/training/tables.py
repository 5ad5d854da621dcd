"""Formats a sweep's results as Markdown, CSV and LaTeX."""

import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from capera_jax.errors import printable
from capera_jax.evaluation.summary import format_p_value
from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.significance import LEVEL, RowTest
from capera_jax.pages.rendering import plain
from capera_jax.text.formats import as_csv

COLUMNS = METRICS | {
    "val_cider": "Val CIDEr-D",
    "train_seconds": "Train time",
    "seconds": "Test time",
}
FOUND = EVENT_METRICS | {key: METRICS[key] for key in ("bleu_4", "meteor", "cider")}
FOUND |= {"events": "Events"}
FOUND_TITLE = "On found events, by the activitynet protocol:"
TESTS = ["Difference", "95% interval", "p over videos", "p over seeds", "p"]
TESTS_TITLE = (
    "CIDEr-D against the best row, or for an ablation against its own plain row. The interval is "
    "that of the paired bootstrap over videos. The last p is the greater of the two, times the "
    "number of comparisons:"
)
TIMES = ("train_seconds", "seconds")
IN_OUR_TABLES = {"table.md": "Corpus protocol. Mean of seeds", "table.csv": "row,seed,bleu_1,"}
IN_OUR_LATEX = "% Written by `capera sweep`. It needs \\usepackage{booktabs, graphicx}."
TIED, PLUS_MINUS = "\N{DAGGER}", "\N{PLUS-MINUS SIGN}"
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # This and the next would be read as part of the line break before them.
    "*": "{*}",
    TIED: r"\dag{}",
    PLUS_MINUS: r"$\pm$",
}


@dataclass(frozen=True)
class SweepRow:
    """The results of one row of a sweep, over all of its seeds."""

    name: str
    runs: Sequence[Mapping[str, Any]]  # The scores of each seed.
    paper: Mapping[str, float]  # It is empty if the data is not the paper's.
    notes: Sequence[str]
    is_best: bool = False  # No row is, unless the rows could be tested against each other.
    test: RowTest | None = None  # It is the test against the best row, or an ablation's plain row.

    @property
    def is_tied(self) -> bool:
        """Whether the test could not tell this row from the best one."""
        return self.test is not None and self.test.p_value >= LEVEL


class Line(NamedTuple):
    """A line of a printed table. One without a row is an aside, such as the paper's figures."""

    label: str
    cells: list[str]
    row: SweepRow | None = None


def duration(seconds: float) -> str:
    """Formats a time in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 2400 else f"{seconds / 3600:.2f} h"


def cells(runs: Sequence[Mapping[str, Any]], columns: Iterable[str] = COLUMNS) -> list[str]:
    """Returns each column's mean and standard deviation, and the range of CIDEr-D and F1."""
    texts = []
    for key in columns:
        values = [run[key] for run in runs if run.get(key) is not None]
        if len(values) < len(runs):
            texts.append("-")
        elif key in TIMES:
            texts.append(duration(statistics.fmean(values)))
        elif len(values) == 1:
            texts.append(f"{values[0]:.2f}")
        else:
            text = f"{statistics.fmean(values):.2f} {PLUS_MINUS} {statistics.stdev(values):.2f}"
            extremes = f" ({min(values):.2f} to {max(values):.2f})"
            texts.append(text + extremes if key.endswith(("cider", "f1")) else text)
    return texts


def markdown(title: str, rows: Sequence[SweepRow]) -> str:
    """Returns the results as Markdown, with the rows' notes as footnotes."""
    notes = _notes(rows)

    def table(columns: Collection[str], lines: Iterable[Line]) -> str:
        heading = [["", *columns], ["---", *["---:"] * len(columns)]]
        body = [[label(line), *line.cells] for line in lines]
        return "\n".join(f"| {' | '.join(line)} |" for line in [*heading, *body])

    def label(line: Line) -> str:
        if not line.row:
            return f"*{line.label}*"
        name = f"**{plain(line.label)}**" if line.row.is_best else plain(line.label)
        marks = "".join(f"[^{notes.index(note) + 1}]" for note in line.row.notes)
        return name + f" {TIED}" * line.row.is_tied + marks

    main = table(COLUMNS.values(), _lines(rows))
    paragraphs = [f"## {plain(title)}", main, plain(_method(rows))]
    for heading, columns, lines in _further_tables(rows):
        paragraphs += [heading, table(columns, lines)]
    paragraphs.append("\n".join(f"[^{n}]: {plain(note)}" for n, note in enumerate(notes, 1)))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def latex(title: str, rows: Sequence[SweepRow]) -> str:
    """Returns the results as a LaTeX table."""
    notes = _notes(rows)

    def escaped(text: str) -> str:
        return printable(" ".join(text.split())).translate(str.maketrans(_LATEX))

    def table(columns: Collection[str], lines: Iterable[Line]) -> list[str]:
        return [
            r"\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
            r"\toprule",
            " & ".join(["", *map(escaped, columns)]) + r" \\",
            r"\midrule",
            *(" & ".join([label(line), *map(escaped, line.cells)]) + r" \\" for line in lines),
            r"\bottomrule",
            r"\end{tabular}}",
        ]

    def label(line: Line) -> str:
        if not line.row:
            return rf"\emph{{{escaped(line.label)}}}"
        name = rf"\textbf{{{escaped(line.label)}}}" if line.row.is_best else escaped(line.label)
        footnotes = [str(notes.index(note) + 1) for note in line.row.notes]
        marks = [escaped(TIED)] * line.row.is_tied + footnotes
        return name + (rf"\textsuperscript{{{','.join(marks)}}}" if marks else "")

    caption = rf"\caption{{{escaped(title)}. {escaped(_method(rows))}}}"
    text = [IN_OUR_LATEX, r"\begin{table}", caption, *table(COLUMNS.values(), _lines(rows))]
    for heading, columns, lines in _further_tables(rows):
        text += [rf"\par\medskip {escaped(heading)}\par", *table(columns, lines)]
    for number, note in enumerate(notes, 1):
        text.append(rf"\par{{\footnotesize\textsuperscript{{{number}}}{escaped(note)}}}")
    return "\n".join([*text, r"\end{table}", ""])


def _notes(rows: Sequence[SweepRow]) -> list[str]:
    return list(dict.fromkeys(note for row in rows for note in row.notes))


def _lines(rows: Sequence[SweepRow]) -> Iterator[Line]:
    for row in rows:
        yield Line(row.name, cells(row.runs), row)
        if "activitynet" in row.runs[0]:
            official = [run["activitynet"] for run in row.runs]
            yield Line("by the activitynet protocol", cells(official))
        if row.paper:
            yield Line("in the paper", cells([row.paper]))
    if blind := rows[0].runs[0].get("blind"):
        yield Line("blind baseline, one fixed sentence", cells([blind]))
        if "activitynet" in blind:
            yield Line("by the activitynet protocol", cells([blind["activitynet"]]))


def _further_tables(rows: Sequence[SweepRow]) -> list[tuple[str, list[str], list[Line]]]:
    """Returns the heading, the columns and the lines of each table that follows the first."""
    tests = TESTS_TITLE, TESTS, [_test_line(row.name, row.test) for row in rows if row.test]
    found = FOUND_TITLE, list(FOUND.values()), _found_lines(rows)
    return [table for table in (tests, found) if table[-1]]


def _test_line(name: str, test: RowTest) -> Line:
    over_videos = test.over_videos
    p_values = over_videos["p_value"], test.p_over_seeds, test.p_value
    texts = [
        f"{over_videos['difference']:+.2f}",
        "{:+.2f} to {:+.2f}".format(*over_videos["interval"]),
        *("-" if p is None else format_p_value(p) for p in p_values),
    ]
    return Line(name, texts, SweepRow(name, [], {}, []))


def _found_lines(rows: Sequence[SweepRow]) -> list[Line]:
    """Returns a line for each row that has a localiser."""
    finding = [SweepRow(row.name, row.runs, {}, []) for row in rows if "dense" in row.runs[0]]
    lines = [Line(r.name, cells([run["dense"] for run in r.runs], FOUND), r) for r in finding]
    if finding and (blind := finding[0].runs[0].get("blind")):
        lines.append(Line("blind baseline, equal windows", cells([blind["dense"]], FOUND)))
    return lines


def _scored_data(row: SweepRow) -> str:
    scores = row.runs[0]
    return (
        f"{scores['settings']['data']}, {scores['settings']['split']} split, "
        f"{scores['count']:,} captions, {scores['left_out']:,} videos left out"
    )


def _method(rows: Sequence[SweepRow]) -> str:
    seeds = ", ".join(str(run["settings"]["seed"]) for run in rows[0].runs)
    data = _scored_data(rows[0])
    if any(_scored_data(row) != data for row in rows):
        data = "; ".join(f"for {row.name}, {_scored_data(row)}" for row in rows)
    if len(rows[0].runs) > 1:
        seeds += f", {PLUS_MINUS} their standard deviation"
    method = (
        f"Data: {data}. Corpus protocol. Mean of seeds {seeds}. Our times leave out the filling "
        "of the feature cache."
    )
    if not any(row.is_best for row in rows):
        return method
    over = "videos and seeds" if len(rows[0].runs) > 1 else "videos; another seed may differ"
    return (
        f"{method} The row in bold has the best CIDEr-D. One marked {TIED} cannot be told from "
        f"the row that it is tested against, at the 5% level over {over}."
    )


def spreadsheet(rows: Sequence[SweepRow]) -> str:
    """Returns the results as CSV, with one line for each row and seed."""
    lines = []
    for row in rows:
        by_seed = [_figures(run) for run in row.runs]
        shared: dict[str, Any] = {f"paper_{k}": v for k, v in row.paper.items() if k in METRICS}
        shared |= {"notes": " ".join(row.notes)} | _standing(row) | _spreads(by_seed)
        for run, figures in zip(row.runs, by_seed, strict=True):
            lines.append({"row": row.name, "seed": run["settings"]["seed"]} | figures | shared)
    return as_csv(lines)


def _figures(run: Mapping[str, Any]) -> dict[str, Any]:
    figures = {"test_seconds" if key == "seconds" else key: run[key] for key in COLUMNS}
    for protocol in ("activitynet", "dense"):
        figures |= {f"{protocol}_{key}": value for key, value in run.get(protocol, {}).items()}
    return figures


def _spreads(by_seed: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Returns each score's mean and standard deviation over the seeds, if there are several."""
    spreads: dict[str, float | None] = {}
    for key in by_seed[0] if len(by_seed) > 1 else ():
        if key.endswith((*METRICS, *EVENT_METRICS)):
            values = [figures[key] for figures in by_seed if figures.get(key) is not None]
            is_whole = len(values) == len(by_seed)
            spreads[f"{key}_mean"] = statistics.fmean(values) if is_whole else None
            spreads[f"{key}_sd"] = statistics.stdev(values) if is_whole else None
    return spreads


def _standing(row: SweepRow) -> dict[str, Any]:
    test = row.test
    standing = "best" if row.is_best else ""
    if test:  # Only an ablation can be better than the row that it is tested against.
        differs = "better" if test.over_videos["difference"] > 0 else "worse"
        standing = "tied" if row.is_tied else differs
    return {
        "standing": standing,
        "p_value": test and test.p_value,
        "difference": test and test.over_videos["difference"],
        "p_over_videos": test and test.over_videos["p_value"],
        "p_over_seeds": test and test.p_over_seeds,
    }
