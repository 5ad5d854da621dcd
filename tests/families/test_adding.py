"""The families in the manual work when their files are put beside the others."""

import functools
import re

import jax
import numpy as np
import pytest

import capera_jax
from capera_jax import families
from capera_jax.config import reading as config
from capera_jax.families.text_only import TextOnlyFamily
from tests.support.commands import CLIPS, ROOT, STORIES, flags, refused, render, succeed, without
from tests.support.opened import opened


@pytest.fixture
def added(tmp_path, monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text()
    for name, code in re.findall(r"(?s)families/(\w+\.py)`:\n\n```python\n(.*?)```", manual):
        (tmp_path / name).write_text(code)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    for owner, name in ((families, "by_group"), (config, "_schema")):
        monkeypatch.setattr(owner, name, functools.cache(getattr(owner, name).__wrapped__))


def test_one_file_adds_a_family_of_clips(added, tmp_path):
    fields = CLIPS | {"cache_dir": tmp_path / "cache", "pooled.width": 5}
    command = ["--config=timesformer", *flags(fields)]
    assert "pooled.width would have no effect" in refused(*command)
    command += ["--config.pooled.enabled", f"--workdir={tmp_path / 'run'}"]
    assert "pooled.width is 0" in refused(*command, "--config.pooled.width=0")
    per_frame = flags({"encoder.name": "siglip", "temporal.heads": 2})
    assert "the encoder of pooled has no temporal module" in refused(*command, *per_frame)
    succeed(*command)
    video = render(tmp_path / "a.mp4", "red")
    assert capera_jax.load(tmp_path / "run").features(video).shape == (1, 1, 5)


def test_one_file_adds_a_family_of_videos_that_streams_as_it_batches(added, tmp_path):
    fields = without(STORIES, "memory.") | {"data.fps": 20, "data.stride": 1}
    fields |= {"cache_dir": tmp_path / "cache"}
    fields |= {"memory.enabled": False, "fading.enabled": True, "data.examples": 4}
    succeed("--config=dnc", *flags(fields), f"--workdir={tmp_path / 'run'}")
    model, overrides = opened(tmp_path / "run"), {"fading.decay": 0.99}
    video = model.layout.items[0]
    assert len(video.spans[0]) > 32  # So an event is streamed in pieces.
    lanes, places = model.layout.fill([video], (1, 256, 8))
    encoder = families.choose(config.read_settings("dnc", fields | overrides)).encoder()
    batched, _ = jax.jit(encoder.apply)({}, lanes, None)
    (tmp_path / "story.mp4").write_bytes(model.split.media(0))
    spans = [(event.start, event.end) for event in video.events]
    captioner = capera_jax.load(tmp_path / "run", overrides=overrides)
    streamed = captioner.features(tmp_path / "story.mp4", segments=spans)
    np.testing.assert_allclose(streamed, np.asarray(batched)[places], atol=1e-3)


def test_a_family_of_clips_is_refused_a_carry(monkeypatch):
    monkeypatch.setattr(TextOnlyFamily, "first_carry", lambda _, shards: np.zeros(shards))
    with pytest.raises(TypeError, match="subclass VideoFamily"):
        families.choose(config.read_settings("text_only"))
