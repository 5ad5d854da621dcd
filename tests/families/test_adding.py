"""The families and the video-language model in the manual work as it says they do."""

import functools
import re
import runpy
import shlex
import shutil
from dataclasses import replace

import jax
import numpy as np
import pydantic
import pytest
from safetensors.numpy import load_file

import capera_jax
from capera_jax import families, models
from capera_jax.config import reading as config
from capera_jax.config import settings
from capera_jax.inference import model_folder
from capera_jax.models import registry
from tests.support.commands import (
    CLIPS,
    ROOT,
    STORIES,
    flags,
    logged,
    refused,
    render,
    succeed,
    without,
)
from tests.support.opened import opened

MANUAL = (ROOT / "docs/extending.md").read_text("utf-8")
FILES = dict(re.findall(r"(?s)Save \w+ as `([\w/]+\.py)`:\n\n```python\n(.*?)```", MANUAL))


def forget_what_was_found(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, functools.cache(getattr(owner, name).__wrapped__))


@pytest.fixture
def added(tmp_path, monkeypatch):
    """Adds the manual's two families and their groups of fields."""
    groups, known = {}, dict(vars(settings))
    for code, title in re.findall(r"(?s)```python\n(class (\w+)Options\(.*?)```", MANUAL):
        exec(code, known)
        name, options = title.lower(), known[f"{title}Options"]
        groups[name] = options, options()
        (tmp_path / f"{name}.py").write_text(FILES[f"capera_jax/families/{name}.py"])
    extended = pydantic.create_model("Settings", __base__=settings.Settings, **groups)
    for module in (config, model_folder):
        monkeypatch.setattr(module, "Settings", extended)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    forget_what_was_found(monkeypatch, families, "by_group")


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Writes the manual's video-language model, its weights and its config."""
    monkeypatch.chdir(tmp_path)
    for name, code in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path / "capera_jax/models")])
    forget_what_was_found(monkeypatch, registry, "built_in")
    runpy.run_path("make_toy_weights.py")
    return f"--config.cache_dir={tmp_path / 'cache'}"


def test_one_folder_adds_a_video_language_model(toy, tmp_path):
    render(tmp_path / "flight.mp4", "red")
    commands = re.search(r"(?s)python make_toy_weights.py\n(.*?)```", MANUAL)[1].splitlines()
    captioned, asked, _, _, tuned = (succeed(*shlex.split(line)[1:], toy).out for line in commands)
    assert len({captioned, asked, tuned}) == 3
    losses = logged(tmp_path / "runs/toy")
    assert losses[-1] < losses[0] / 2
    shutil.rmtree("toy_weights")
    assert succeed("caption", "flight.mp4", "--model=toy_model", toy).out == tuned
    adapters = load_file("toy_model/adapter_model.safetensors")
    assert "base_model.model.language.layers.0.mlp.up_proj.lora_A.weight" in adapters


def test_mistakes_in_a_new_folder_are_named(toy, tmp_path, monkeypatch):
    command = "caption", render(tmp_path / "a.mp4", "red"), "--model=toy_config.py", toy
    assert "toy takes at most 8 frames" in refused(*command, "--config.data.frames=9")
    assert "encoder.sizes.width=32" in refused(*command, "--config.encoder.sizes.width=8")
    declared = registry.built_in("backbone")["toy"]
    with monkeypatch.context() as patch:
        patch.setattr(type(declared.language_model), "layout", lambda *_: ["Answer:"])
        assert "must hold 4 image tokens for each of 2 frames" in refused(*command)

    def without_constants(*arguments):
        return {"params": declared.import_weights(*arguments)["params"]}

    registry.built_in("backbone")["toy"] = replace(declared, import_weights=without_constants)
    assert "only one of them has constants/mean" in refused(*command)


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
