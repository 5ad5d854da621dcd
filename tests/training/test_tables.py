import csv

import pytest

import capera_jax
from capera_jax.config.reading import read_settings
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.significance import RowTest
from capera_jax.training import tables
from capera_jax.training.sweep import departures
from capera_jax.training.table_files import write_tables


def run(seed, cider):
    scores = dict.fromkeys(METRICS, 10.0) | {"meteor": None, "cider": cider, "val_cider": 1.0}
    settings = {"seed": seed, "data": "capera", "split": "test"}
    return scores | {
        "train_seconds": 180,
        "seconds": 2,
        "count": 9,
        "left_out": 0,
        "settings": settings,
    }


def notes(number, **overrides):
    sweep = capera_jax.get_config("table5")
    row, overrides = sweep.rows[number], {k.replace("__", "."): v for k, v in overrides.items()}
    config = read_settings(sweep.base, row["fields"] | overrides)
    return departures(sweep, row, config, overrides)


def test_the_papers_figures_stand_under_the_mean_of_our_seeds():
    row = capera_jax.get_config("table3").rows[1]
    text = tables.markdown(
        "T", [tables.SweepRow(row["name"], [run(0, 50), run(1, 56)], row["paper"], ["Why."])]
    )
    same = "10.00 ± 0.00 | "
    assert f"| 8 frames[^1] | {same * 4}- | {same}53.00 ± 4.24 (50.00 to 56.00) |" in text
    assert (
        "| 50.43 | 37.26 | 29.24 | 22.90 | 21.16 | 43.90 | 60.42 | - | 25.12 h | 0.76 h |" in text
    )
    assert text.endswith("[^1]: Why.\n")


def test_each_departure_from_the_paper_gets_a_note():
    assert notes(0, data__validation="False") == notes(1, data__validation="False", cache_dir="x")
    assert len(notes(0, data__validation="False")) == 1
    assert "held out" in notes(0)[1]
    assert "has HowTo100M weights; ours has random" in notes(0, encoder__weights="random")[1]
    private = notes(0, encoder__weights="/acme/vit", train__start_from="runs/acme")
    assert "train.start_from=(private path)" in private[-1] and "acme" not in "".join(private)
    assert "train.epochs=3" in notes(1, train__epochs="3")[-1]


def test_rows_that_were_scored_on_different_data_each_name_theirs():
    other = run(0, 50) | {"settings": {"seed": 0, "data": "UCA", "split": "val"}}
    rows = [tables.SweepRow("a", [run(0, 50)], {}, []), tables.SweepRow("b", [other], {}, [])]
    text = tables.markdown("T", rows)
    assert "for a, capera, test split" in text and "for b, UCA, val split" in text


def test_an_edited_table_is_kept_and_an_untouched_one_is_replaced(tmp_path):
    write_tables(tmp_path, "T", [tables.SweepRow("a", [run(0, 50)], {}, [])])
    edited = (tmp_path / "table.tex").read_text() + "% My own note."
    (tmp_path / "table.tex").write_text(edited)
    write_tables(tmp_path, "T", [tables.SweepRow("a", [run(0, 61)], {}, [])])
    assert [path.read_text() for path in tmp_path.glob("table.edited-*")] == [edited]
    assert "61.00" in (tmp_path / "table.tex").read_text()


def test_a_rows_name_stays_text():
    rows = [tables.SweepRow("=1+1 | <b>", [run(0, 50)], {}, [])]
    assert r"| =1+1 \| &lt;b&gt; |" in tables.markdown("T", rows)
    assert next(csv.DictReader(tables.spreadsheet(rows).splitlines()))["row"] == "'=1+1 | <b>"
    assert r"## \_a\_ b_c \~\~d" in tables.markdown("_a_ b_c ~~d", rows)
    latex = tables.latex("5%", [tables.SweepRow(r"[a_b] & \input{x}", [run(0, 50)], {}, [])])
    assert r"{[}a\_b] \& \textbackslash{}input\{x\} & 10.00" in latex and r"{5\%." in latex


def test_found_events_get_a_table_of_their_own():
    def finding(seed, f1):
        return run(seed, 50) | {"dense": {"precision": 1, "recall": 2, "f1": f1, "events": 7}}

    rows = [tables.SweepRow("a", [finding(0, 30), finding(1, 40)], {}, [])]
    line = "| a | 1.00 ± 0.00 | 2.00 ± 0.00 | 35.00 ± 7.07 (30.00 to 40.00) | - | - | - | - | 7.00"
    assert line in tables.markdown("T", rows)
    assert next(csv.DictReader(tables.spreadsheet(rows).splitlines()))["dense_f1"] == "30"


def test_each_form_has_the_standard_deviation_over_seeds():
    rows = [tables.SweepRow("a", [run(0, 50), run(1, 53), run(2, 56)], {}, [])]
    assert "| 53.00 ± 3.00 (50.00 to 56.00) |" in tables.markdown("T", rows)
    assert r"& 53.00 $\pm$ 3.00 (50.00 to 56.00) &" in tables.latex("T", rows)
    assert "±" not in tables.latex("T", rows)
    lines = list(csv.DictReader(tables.spreadsheet(rows).splitlines()))
    assert [float(line["cider_sd"]) for line in lines] == pytest.approx([3] * 3)
    assert (lines[0]["cider_mean"], lines[0]["meteor_sd"]) == ("53.0", "")


def against(difference, over_videos, over_seeds, p_value):
    interval = [difference - 2, difference + 2]
    test = {"difference": difference, "interval": interval, "p_value": over_videos}
    return RowTest(test, over_seeds, p_value)


def test_each_form_marks_the_best_and_those_that_cannot_be_told_from_it():
    rows = [
        tables.SweepRow("a", [run(0, 50)], {}, [], is_best=True),
        tables.SweepRow("b", [run(0, 49)], {}, ["Why."], test=against(-1, 0.15, None, 0.3)),
        tables.SweepRow("c", [run(0, 40)], {}, [], test=against(-10, 1e-4, 0.005, 0.01)),
    ]
    markdown, latex = tables.markdown("T", rows), tables.latex("T", rows)
    assert all(f"| {label} | 10.00 |" in markdown for label in ("**a**", "b †[^1]", "c"))
    labels = r"\textbf{a}", r"b\textsuperscript{\dag{},1}", "c"
    assert all(f"\n{label} & 10.00 &" in latex for label in labels)
    lines = csv.DictReader(tables.spreadsheet(rows).splitlines())
    marks = [(line["standing"], line["p_value"]) for line in lines]
    assert marks == [("best", ""), ("tied", "0.3"), ("worse", "0.01")]
    assert "| b | -1.00 | -3.00 to +1.00 | 0.150 | - | 0.300 |" in markdown
    assert r"c & -10.00 & -12.00 to -8.00 & \textless{} 0.001 & 0.005 & 0.010" in latex
