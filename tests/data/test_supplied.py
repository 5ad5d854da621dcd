"""A folder that supplies its own features, to a clip model and to the DNC."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest

import capera_jax
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from capera_jax.data.supplied_splits import SuppliedSplit
from capera_jax.families.inputs import FeatureInputs
from capera_jax.inference.sources import FeatureSource
from tests.support.commands import ROOT, TOY, flags, on_data, read, refused, succeed, without

WORDS = ["field", "river", "road"]
HALF_SECOND_ROWS = FeatureInputs(width=1, frames=2, fps=2.0, stride=1)


@pytest.fixture
def folder(tmp_path):
    """Each file's rows, of which it has its own number, point along its word's axis."""
    rows, rng = ["file_name,split,caption"], np.random.default_rng(0)
    for number, split in enumerate(["train"] * 9 + ["test"] * 3):
        noise = 0.1 * rng.standard_normal((1 + number, 3))
        np.save(tmp_path / f"{number}.npy", 9 * np.eye(3)[number % 3] + noise)
        rows.append(f"{number}.npy,{split},a {WORDS[number % 3]}")
    (tmp_path / "metadata.csv").write_text("\n".join(rows))
    return tmp_path


def test_a_clip_model_learns_from_them_with_no_backbone(folder):
    fields = on_data(without(TOY, "encoder."), folder) | {"cache_dir": folder / "cache"}
    fields |= {"decoder.layers": 1, "train.learning_rate": 3e-3}
    fields |= {"train.steps": 120, "train.checkpoint_every": 120, "train.batch_size": 9}
    command = ["--config=timesformer", *flags(fields)]
    succeed(*command, f"--workdir={folder / 'run'}")
    said = [row["caption"] for row in read(folder / "run/predictions/test.json")]
    assert said == [f"a {word}" for word in WORDS]
    captions = capera_jax.load(folder / "run").caption([folder / "10.npy", 9 * np.eye(3)[2]])
    assert [caption.caption for caption in captions] == ["a river", "a road"]
    assert "no backbone can be trained" in refused(*command, "--config.encoder.frozen=False")
    assert "text_only is scored on video" in refused(
        "--config=ucm_text_only", *flags({"data.source": folder, "cache_dir": folder / "cache"})
    )


def test_preparing_them_opens_no_accelerator(folder):
    fields = {"data.name": "folder", "data.source": folder, "cache_dir": folder / "cache"}
    command = [sys.executable, "-m", "capera_jax.main", "prepare", "--config=timesformer"]
    environment = os.environ | {"JAX_PLATFORMS": "absent"}  # Opening any device would fail.
    printed = subprocess.check_output([*command, *flags(fields)], cwd=ROOT, env=environment)
    assert b"train: 9 videos" in printed


def timed(folder, *spans):
    np.save(folder / "a.npy", np.arange(8)[:, None])
    rows = (f"a.npy,train,{start},{end},text" for start, end in spans)
    (folder / "metadata.csv").write_text("\n".join(["file_name,split,start,end,caption", *rows]))
    return prepare(DataSpec("folder", str(folder)), folder / "cache")


def test_events_take_the_same_rows_stored_as_streamed(tmp_path):
    split = SuppliedSplit(HALF_SECOND_ROWS, timed(tmp_path, ("", ""), (1, 2), (2, "")), "train")
    clips = split.clips()
    stored = [clips.read(item).ravel().tolist() for item in clips.items]
    assert stored == [[2, 6], [2, 3], [5, 7]]
    source = FeatureSource(HALF_SECOND_ROWS)
    with contextlib.closing(source.open(tmp_path / "a.npy", None, 30, None)) as footage:
        streamed = [source.clip(footage, span) for span in [(0, 4), (1, 2), (2, 4)]]
        assert [clip.ravel().tolist() for clip in streamed] == stored
    [video], _ = split.videos()
    assert video.spans == (range(8), range(2, 4), range(4, 8))


def test_an_event_past_the_last_row_is_refused_before_training(tmp_path):
    with pytest.raises(capera_jax.InputError, match=r"a\.npy lasts 4 s, but an event is at 9 s"):
        SuppliedSplit(HALF_SECOND_ROWS, timed(tmp_path, (9, 10)), "train").clips()
