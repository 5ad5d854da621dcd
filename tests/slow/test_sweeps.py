"""Every packaged sweep, on toy models and synthetic data."""

import csv
import re
import signal

import pytest

import capera_jax
from tests.support.commands import (
    MAXVIT,
    STORIES,
    TIMESFORMER,
    TOY,
    finish,
    flags,
    read,
    sizes,
    succeed,
    wait_for,
)
from tests.support.forks import Fork

SMALL = TOY | {"train.steps": 2}
TOYS = {
    "table2": SMALL | sizes(MAXVIT) | {"decoder.layers": 1},
    "table3": SMALL | sizes(TIMESFORMER) | {"decoder.layers": 1},
    "table5": SMALL | sizes(TIMESFORMER) | {"decoder.layers": 1},
    "table6": SMALL | sizes(TIMESFORMER) | {"decoder.layers": 1},
    "dnc_context": STORIES | {"train.steps": 2},
}
FEWEST_AND_MOST_FRAMES = """
import capera_jax

def get_config():
    sweep = capera_jax.get_config("{}")
    sweep.rows = [row for row in sweep.rows if row["fields"]["data.frames"] in (4, 32)]
    return sweep
"""


def shortened(name, folder):
    """The sweep, less the rows that differ from the others only by a count of frames between."""
    fields = [dict(row["fields"]) for row in capera_jax.get_config(name).rows]
    if "data.frames" not in fields[0]:
        return name
    for row in fields:
        assert row["data.frames"] in range(4, 33)
        assert row | {"data.frames": 4} in fields and row | {"data.frames": 32} in fields
    (path := folder / f"{name}.py").write_text(FEWEST_AND_MOST_FRAMES.format(name))
    return str(path)


def lines(folder):
    return list(csv.DictReader((folder / "table.csv").read_text().splitlines()))


@pytest.mark.parametrize("name", TOYS)
def test_a_sweep_runs_to_a_finished_table(name, tmp_path):
    fields, config = TOYS[name] | {"cache_dir": tmp_path / "cache"}, shortened(name, tmp_path)
    table = succeed(
        "sweep", f"--config={config}", f"--workdir={tmp_path / 'sweep'}", *flags(fields)
    ).out
    rows = capera_jax.get_config(config).rows
    assert table == (tmp_path / "sweep" / "table.md").read_text()
    assert [line["row"] for line in lines(tmp_path / "sweep")] == [row["name"] for row in rows]
    assert all(re.search(rf"\| \**{re.escape(row['name'])}\W*\[\^", table) for row in rows)
    assert len(list(tmp_path.glob("sweep/*/seed0"))) == sum("ablate" not in row for row in rows)
    assert [line["standing"] for line in lines(tmp_path / "sweep")].count("best") == 1
    assert (tmp_path / "sweep" / "table.tex").read_text().count(r"\textbf") == 1
    assert "in the paper" not in table  # This is not the paper's data.
    assert len(list(tmp_path.glob("cache/features/*"))) == {"table2": 2, "table3": 2}.get(name, 1)


def test_a_sweep_killed_halfway_finishes_without_redoing_a_row(tmp_path):
    fields = SMALL | sizes(TIMESFORMER) | {"cache_dir": tmp_path / "cache"}
    command = ["sweep", "--config=table4", f"--workdir={tmp_path}", "--seeds=0,1", *flags(fields)]
    process = Fork(*command)
    wait_for((tmp_path / "3-layers" / "seed1" / "metrics.jsonl").exists, process, pause=0.002)
    process.kill()
    finish(process, status=-signal.SIGKILL)
    done = [path for row in tmp_path.glob("*/*/finished") for path in row.parent.rglob("*")]
    written = [path.stat().st_mtime_ns for path in done]

    (tmp_path / "table.tex").write_text("mine")
    result = succeed(*command)
    assert (tmp_path / "table.tex").read_text() == "mine"
    assert result.err.count("Already done") == 3
    assert [path.stat().st_mtime_ns for path in done] == written
    assert [(line["row"], line["seed"]) for line in lines(tmp_path)] == [
        (f"{layers} layers", seed) for layers in (2, 3, 4) for seed in "01"
    ]
    last = tmp_path / "4-layers" / "seed1"
    assert float(lines(tmp_path)[-1]["cider"]) == read(last / "scores" / "test.json")["cider"]
    assert read(last / "config.json")["config"]["decoder"]["layers"] == 4
