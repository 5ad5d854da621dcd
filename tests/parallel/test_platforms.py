"""A command that needs no accelerator opens none, so it can run beside a job that holds them all.

The environment names a platform that does not exist, so a process that opened it would fail.
"""

import json
import os
import subprocess
import sys

import grain
import jax
import pytest

from capera_jax.data.prefetching import prefetch
from tests.support.cards import toy_flags
from tests.support.catalogues import enter, filling, moment
from tests.support.commands import CLIPS, ROOT, flags

TAKEN = {"JAX_PLATFORMS": "taken", "JAX_PLATFORM_NAME": "taken", "JAX_DEFAULT_DEVICE": "tpu"}


def run(*arguments):
    command = [sys.executable, "-m", "capera_jax.main", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | TAKEN, capture_output=True, text=True)


def succeed(*arguments):
    done = run(*arguments)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_flags(tmp_path_factory.mktemp("models"))


def test_search_opens_no_accelerator(toy, tmp_path):
    from capera_jax.catalogue.embedder_choice import record_embedder
    from capera_jax.inference.embedder import Embedder
    from capera_jax.storage.cache import Cache

    embedder = Embedder(toy[0][0].removeprefix("--embedder="), Cache(tmp_path / "cache"))
    with filling(tmp_path / "out") as catalogue:
        record_embedder(catalogue, embedder)
        enter(catalogue, tmp_path / "a.mp4", [moment(0, 2, frames=[embedder.text("red")])])
    assert "a.mp4" in succeed("search", f"--index={tmp_path / 'out'}", "red")
    assert "1 moment" in succeed("index", f"--output={tmp_path / 'out'}")


def test_export_opens_no_accelerator_but_caption_does(toy, tmp_path):
    assert "Exported" in succeed("export", "--model=smolvlm", f"--output={tmp_path}", *toy[1])
    assert "taken" in run("caption", f"--model={tmp_path}", tmp_path / "a.mp4").stderr


def test_preparing_frames_for_a_backbone_that_is_trained_opens_no_accelerator(tmp_path):
    fields = CLIPS | {"cache_dir": tmp_path, "encoder.frozen": False, "data.examples": 4}
    assert "train: " in succeed("prepare", "--config=timesformer", *flags(fields))


def test_scoring_and_comparing_open_no_accelerator(tmp_path):
    rows = [{"image_id": name, "caption": f"a {name} field"} for name in ("red", "blue", "green")]
    (predictions := tmp_path / "predictions.json").write_text(json.dumps(rows))
    (references := tmp_path / "references.json").write_text(json.dumps({"annotations": rows}))
    given = [f"--predictions={predictions}", f"--references={references}"]
    succeed("compare", given[0], *given, f"--output={tmp_path / 'page.html'}")
    succeed("score", *given)


def test_a_loaders_worker_opens_no_accelerator_even_if_it_computes(monkeypatch):
    jax.devices()
    for name, value in TAKEN.items():
        monkeypatch.setenv(name, value)

    def platform(_):
        import jax

        return jax.numpy.ones(1).device.platform

    assert list(prefetch(grain.MapDataset.range(1).map(platform), 1, workers=1)) == ["cpu"]
