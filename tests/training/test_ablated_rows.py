"""A sweep's row with an ablation scores another row's models, and trains none."""

import csv
import shutil

import pytest

import capera_jax
from capera_jax.metrics import meteor
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup
from tests.support.commands import STORIES, flags, read, refused, succeed

WIPED = "with context, memory wiped"


def test_the_wiped_row_follows_the_models_of_the_row_with_context(tmp_path, monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)
    folder, fields = tmp_path / "sweep", STORIES | {"cache_dir": tmp_path / "cache"}
    command = ["sweep", "--config=dnc_context", f"--workdir={folder}", *flags(fields)]
    first = succeed(*command)
    run = folder / "with-context/seed0"
    stored = run / "ablations/memory/scores/test.json"
    assert first.err.count("parameters on") == len(list(folder.glob("*/seed0"))) == 2

    alone = capera_jax.evaluate(run, output=tmp_path / "alone", ablate="memory")
    wiped = alone["ablations"]["memory"]
    *_, line = csv.DictReader((folder / "table.csv").read_text().splitlines())
    assert (line["row"], float(line["cider"])) == (WIPED, wiped["cider"])
    assert read(stored)["loss"] == wiped["loss"] != alone["loss"]

    written = stored.stat().st_mtime_ns
    assert (succeed(*command).out, stored.stat().st_mtime_ns) == (first.out, written)
    succeed(*command, "--config.decode.beam_size=2")
    assert read(stored)["settings"].items() >= {"beam_size": 2, "ablation": "memory"}.items()

    shutil.rmtree(run / "checkpoints")
    assert WIPED in succeed(*command, "--config.decode.beam_size=2").out
    stored.write_text("{")
    without = succeed(*command, "--config.decode.beam_size=2")
    assert WIPED not in without.out and "is left out" in without.err


def test_a_row_whose_ablation_cannot_apply_is_refused_before_any_training(tmp_path):
    fields = STORIES | {"cache_dir": tmp_path / "cache", "memory.context": False}
    message = refused("sweep", "--config=dnc_context", f"--workdir={tmp_path}", *flags(fields))
    assert "memory.context=False" in message and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["dnc_context", "uca_context", "salads_context"])
def test_no_row_of_a_context_sweep_has_a_field_that_is_refused(name, tmp_path):
    sweep = capera_jax.get_config(name)
    assert [row.get("ablate") for row in sweep.rows] == [None, None, "memory"]
    for row in sweep.rows:
        assert not RunSetup.of(sweep.base, {}, RunFolder(tmp_path), row["fields"]).user.ignored()
