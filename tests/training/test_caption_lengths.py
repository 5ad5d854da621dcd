"""A recipe's limits on the length of captions follow the data, unless the user set them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from capera_jax.config.reading import read_settings
from capera_jax.data.preparation import open_experiment
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.training.caption_lengths import DECODING_LIMIT, TRAINING_LIMIT, with_fitted_lengths
from capera_jax.training.sweep import sweep
from tests.support.commands import ROOT, flags, succeed


def write_set(folder, lengths):
    """Returns the fields for a set whose captions have these numbers of words."""
    folder.mkdir()
    rows = []
    for number, length in enumerate(lengths):
        np.save(folder / f"{number}.npy", np.full(3, number, np.float32))
        rows.append({"file_name": f"{number}.npy", "split": "train", "text": "car " * length})
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"data.name": "folder", "data.source": folder, "cache_dir": folder.with_name("cache")}


@pytest.mark.parametrize(
    ("lengths", "chosen", "limits"),
    [
        ([9] * 19 + [80], {}, (60, 30)),
        ([9, 40], {}, (60, 41)),
        ([9, 80], {}, (81, 81)),
        ([9, 900], {}, (512, 512)),
        ([9, 80], {TRAINING_LIMIT: 50}, (50, 50)),
        ([9, 80], {DECODING_LIMIT: 20}, (81, 20)),
    ],
)
def test_limits_that_would_cut_many_captions_are_raised(lengths, chosen, limits, tmp_path):
    settings = read_settings("siglip", write_set(tmp_path / "set", lengths) | chosen)
    fitted = with_fitted_lengths(*open_experiment(settings), chosen)
    assert (fitted.decoder.max_tokens, fitted.decode.max_length) == limits


def test_a_run_with_raised_limits_resumes_with_the_same_command(tmp_path):
    fields = write_set(tmp_path / "set", [9, 80]) | {"temporal.enabled": False, "data.frames": 1}
    fields |= {"decoder.width": 8, "decoder.heads": 1, "decoder.layers": 1, "train.shapes": 1}
    command = ["--config=siglip", *flags(fields), f"--workdir={tmp_path / 'run'}"]
    assert "learnt only up to" not in succeed(*command, "--config.train.steps=1").err
    assert "Resuming from step 1" in succeed(*command, "--config.train.steps=2").err
    settings = ModelFolder(tmp_path / "run").read()[0]
    assert (settings.decoder.max_tokens, settings.decode.max_length) == (81, 81)


def test_a_sweep_raises_the_limits_too_and_then_finds_its_row_done_on_the_cpu(tmp_path):
    fields = write_set(tmp_path / "set", [9, 80]) | {"temporal.enabled": False, "data.frames": 1}
    fields |= {"decoder.width": 8, "decoder.heads": 1, "decoder.layers": 1, "train.shapes": 1}
    metadata = tmp_path / "set/metadata.jsonl"
    rows = [json.loads(line) for line in metadata.read_text().splitlines()]
    rows[0]["split"] = "test"
    metadata.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    table = {"base": "siglip", "rows": [{"name": "one", "fields": fields | {"train.steps": 1}}]}
    first = sweep(table, tmp_path / "sweep", {})
    assert ModelFolder(tmp_path / "sweep/one/seed0").read()[0].decoder.max_tokens == 81
    # A finished sweep must not need the accelerator, which here does not exist.
    program = (
        "import json, pathlib, sys\n"
        "from capera_jax.training.sweep import sweep\n"
        "print(sweep(json.loads(sys.argv[1]), pathlib.Path(sys.argv[2]), {}), end='')"
    )
    again = subprocess.run(
        [sys.executable, "-c", program, json.dumps(table, default=str), tmp_path / "sweep"],
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "absent"},
        capture_output=True,
        text=True,
    )
    assert again.stdout == first, again.stderr
