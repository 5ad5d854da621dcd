"""Each field is changed in turn. It must be refused, or change what the program does."""

import json
import runpy
import shutil

import h5py
import numpy as np
import pytest
from flax import traverse_util
from PIL import Image

import capera_jax
from capera_jax.config import reading as config_module
from capera_jax.config.reading import flat_fields, read_settings
from capera_jax.config.settings import Settings, TrainSettings
from capera_jax.data.preparation import open_experiment
from capera_jax.data.tokens import vocabulary_for
from capera_jax.evaluation.scorer import Scorer
from capera_jax.inference.captioner import Captioner
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.inference.opening import open_model
from capera_jax.models import registry
from capera_jax.training import experiment
from capera_jax.training.run_folder import RunFolder
from tests.support import observing
from tests.support.commands import MAXVIT, MEMORY, ROOT, TIMESFORMER, render, sizes, without
from tests.support.siglip_files import COLOURS, write_siglip
from tests.support.smolvlm_files import write_smolvlm

NO_EFFECT = "would have no effect"
SHARED = {"data.frames": 2, "data.skip_bad": True, "decoder.max_tokens": 5, "decode.max_length": 2}
SHARED |= {"train.batch_size": 2, "train.shapes": 1, "train.epochs": 4}
SHARED |= {"decode.window": 1.0, "decode.longest_event": 1.0}
WORDS = {"decoder.tokenizer": "words", "decoder.width": 16}
TRANSFORMER = WORDS | {"decoder.heads": 2, "decoder.layers": 1}
LSTM = WORDS | {"decoder.name": "lstm", "decoder.embedding": 8}
RANDOM = {"encoder.weights": "random"}
TEMPORAL = {"temporal.heads": 2, "temporal.hidden": 8}
DNC = MEMORY | {"memory.enabled": True, "memory.videos_per_lane": 1}
LOCALISER = {"localiser.enabled": True, "localiser.cells": 4, "localiser.layers": 1}
C3D = {"image_size": 16, "width": 8, "channels": (2, 2, 2, 2, 2)}
# The defaults, where the shared value would itself be ignored.
DEFAULT_EVENTS = {"decode.window": 5.0, "decode.longest_event": 30.0}
OTHER_VALUES = {
    "dtype": "bfloat16",
    "data.scene": "stories",
    "train.schedule": "cosine",
    "train.min_epoch_steps": 50,
    "train.shapes": 16,
    "decode.consensus": 4,
}
# These leave a run and its captions as they are. The tests of the cache and of answers read them.
NOT_OBSERVED = ("cache_dir", "vlm.siglip")


def write_videos(folder):
    """Videos, a clip that is a folder of frames, a broken file, and captions of many lengths."""
    (folder / "frames").mkdir(parents=True)
    for number, colour in enumerate(COLOURS):
        Image.new("RGB", (16, 16), colour).save(folder / f"frames/{number}.png")
    (folder / "broken.mp4").write_text("not a video")
    splits = {"frames": "test", "broken.mp4": "val"}
    for number, split in enumerate(["train"] * 4 + ["test", "val"] + ["train"] * 2):
        colours = [("red", "blue", "white", "yellow")[number % 4]] * (1 + number // 4)
        render(folder / f"{number}.mp4", *colours, seconds=1)
        splits[f"{number}.mp4"] = split
    rows = [
        {"file_name": name, "split": split, "captions": captions(number)}
        for number, (name, split) in enumerate(splits.items())
    ]
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def captions(number):
    """Some events have one caption, and others more than a step takes."""
    count = [1, 1, 7, 1, 2, 1][number % 6]
    return [f"{COLOURS[n % 4]} {'field ' * 2 * n}word{number}{n}" for n in range(count)]


def write_features(folder):
    """ActivityNet's layout, with one video's features broken."""
    folder.mkdir()
    rng = np.random.default_rng(0)

    def video(number):
        sentences = captions(number)[:3]
        spans = [[10 * n, 10 * n + 10] for n in range(len(sentences))]
        return {"duration": 30, "timestamps": spans, "sentences": sentences}

    for name, numbers in (("train", range(30)), ("val_1", range(30, 33))):
        (folder / f"{name}.json").write_text(json.dumps({f"v_{n}": video(n) for n in numbers}))
    with h5py.File(folder / "features.hdf5", "w") as file:
        for number in range(33):
            rows = rng.standard_normal((9 + number, 3), np.float32)
            file[f"v_{number}/c3d_features"] = rows[:0] if number == 1 else rows
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    videos = write_videos(folder / "videos")
    write_features(folder / "features")
    write_siglip(folder / "siglip")
    write_smolvlm(folder / "smolvlm")
    shutil.copytree(videos / "frames", folder / "footage/frames")
    shutil.copy(videos / "4.mp4", folder / "footage")
    (folder / "rows").mkdir()
    np.save(folder / "rows/a.npy", np.random.default_rng(0).standard_normal((12, 3)))
    return folder


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    observing.leave_out_the_arithmetic(monkeypatch)
    monkeypatch.setattr(experiment, "run_experiment", lambda family, dataset, *_: (family, dataset))
    monkeypatch.setattr(registry, "_registered", {"backbone": {}, "decoder": {}})
    examples = ROOT / "examples"
    conv = runpy.run_path(str(examples / "conv_backbone.py"))["ConvBackbone"]
    capera_jax.register("backbone", "conv", conv)
    gru = runpy.run_path(str(examples / "gru_decoder.py"))["GruDecoder"]
    capera_jax.register("decoder", "gru", gru)


def models(home):
    """Between them they have every family, backbone, decoder, search and kind of input."""
    videos = {"data.name": "folder", "data.source": str(home / "videos")}
    features = {"data.name": "activitynet", "data.source": str(home / "features")}
    vlm = {"vlm.enabled": True, "encoder.name": "smolvlm", "encoder.weights": str(home / "smolvlm")}
    siglip = {"encoder.name": "siglip", "encoder.weights": str(home / "siglip")}
    parts = {
        "clips": [videos, RANDOM, sizes(TIMESFORMER), TRANSFORMER],
        "fine-tuned": [
            *(videos, RANDOM, sizes(MAXVIT | {"depths": (1,)}), TEMPORAL, LSTM),
            {"encoder.name": "maxvit", "encoder.frozen": False, "decode.beam_size": 2},
            {"self_critical.steps": 1, "train.steps": 4, "train.epochs": 50},
        ],
        "clips of features": [features, TRANSFORMER, TEMPORAL, LOCALISER, DEFAULT_EVENTS],
        "dnc": [
            *(videos, RANDOM, sizes(C3D), DNC, LSTM),
            {"encoder.name": "c3d", "data.fps": 4.0, "data.stride": 2, "decode.consensus": 2},
            {"memory.context": False},
        ],
        "dnc of features": [
            *(features, DNC, LSTM),
            {"memory.event_steps": 2, "data.frames": 8, "data.validation": False},
        ],
        "text-only": [videos, siglip, TRANSFORMER, {"text_only.enabled": True}],
        "vlm": [videos, vlm],
        "registered": [
            *(videos, RANDOM, sizes({"image_size": 8, "width": 4})),
            {"encoder.name": "conv", "encoder.frozen": False, "temporal.enabled": False},
            {"decoder.name": "gru", "decoder.width": 16},
            {"decoder.tokenizer": str(home / "smolvlm/tokenizer.json")},
        ],
    }
    shared = SHARED | {"cache_dir": str(home / "cache")}
    return {
        name: shared | {field: x for part in own for field, x in part.items()}
        for name, own in parts.items()
    }


def another_value(name, value, home):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if isinstance(value, bool):
        return not value
    if isinstance(value, list):
        return tuple(2 * size for size in value)
    if isinstance(value, str):
        return "Why?" if name == "vlm.prompt" else str(home / "absent")
    if isinstance(value, float):
        return value / 2 if 0 < value < 1 else 2 * value or 0.5
    return 2 * abs(value) or 3


def misjudged(home, settings, observe, observe_unchecked=None, only=""):
    """Returns the fields that are accepted in vain, and those that are refused in vain.

    Both functions take overrides and yield observations. Only the first refuses ignored fields.
    """
    before, accepted, refused = list(observe({})), set(), set()

    def differs(observations):
        return any(old != new for old, new in zip(before, observations, strict=True))

    assert not differs(observe({}))
    for name, value in flat_fields(settings).items():
        if name in NOT_OBSERVED or not name.startswith(only):
            continue
        change = {name: another_value(name, value, home)}
        try:
            if not differs(observe(change)):
                accepted.add(name)
        except capera_jax.InputError as error:  # Any other error shows that something read it.
            if f"{name} {NO_EFFECT}" in str(error) and observe_unchecked:
                try:
                    if differs(observe_unchecked(change)):
                        refused.add(name)
                except capera_jax.InputError:
                    refused.add(name)
    return accepted, refused


def footage_for(family, home):
    return home / ("rows" if family.components.provenance.feature_width else "footage")


def observe_run(family, dataset, home):
    """Yields what training would do, and then what `caption` would do with the trained model."""
    workdir = home / "run"
    yield from observing.training(family, dataset, workdir)
    loaded = LoadedModel(
        family, vocabulary_for(family.vocabulary_spec(), dataset), ModelFolder(workdir)
    )
    captioner = Captioner(loaded, "best", auto=bool(loaded.finder))
    yield from observing.captioning(captioner, footage_for(family, home))


def misjudged_in_training(fields, home, only=""):
    config = traverse_util.unflatten_dict(fields, sep=".")

    def observe(overrides):
        return observe_run(*capera_jax.train(config, home / "run", overrides=overrides), home)

    def observe_unchecked(overrides):
        return observe_run(*open_experiment(read_settings(config, overrides)), home)

    family, _ = open_experiment(read_settings(config))
    return misjudged(home, family.settings, observe, observe_unchecked, only)


@pytest.mark.parametrize("name", models(ROOT))
def test_training_refuses_exactly_the_fields_that_change_nothing(name, home):
    accepted, refused = misjudged_in_training(models(home)[name], home)
    assert accepted == set()
    # With one beam the penalty stands in the traced search, which has nothing to compare by it.
    assert refused <= {"decode.length_penalty"}


def test_rendered_data_refuses_the_fields_that_are_for_files(home):
    fields = without(models(home)["clips"], "data.") | {"data.name": "synthetic"}
    fields |= {"data.examples": 4, "data.frames": 2}
    # Rendered videos go through the same readers as others, but none of them is ever bad.
    assert misjudged_in_training(fields, home, only="data.") == ({"data.skip_bad"}, set())


def test_a_new_field_that_nobody_reads_is_found(home, monkeypatch):
    class WithNewField(TrainSettings):
        unread: int = 1

    class Extended(Settings):
        train: WithNewField = WithNewField()

    monkeypatch.setattr(config_module, "Settings", Extended)
    found = misjudged_in_training(models(home)["clips"], home, only=("train.un", "train.batch"))
    assert found == ({"train.unread"}, set())


def stored_model(fields, home, folder):
    """A workdir without checkpoints, which the observers do not read."""
    family, dataset = open_experiment(read_settings({}, fields))
    workdir = RunFolder(folder)
    vocabulary_for(family.vocabulary_spec(), dataset).save(workdir.vocabulary)
    workdir.write(family.settings, family.components.provenance)
    return folder


@pytest.mark.parametrize("command", ["caption", "evaluate"])
@pytest.mark.parametrize("name", ["clips", "clips of features", "dnc", "vlm"])
def test_a_model_in_use_refuses_the_overrides_that_change_nothing(
    name, command, home, tmp_path, monkeypatch
):
    """The VLM is used as it comes, and the others as if they had been trained."""
    fields = models(home)[name]
    if name == "vlm":
        model = tmp_path / "untrained.py"
        model.write_text(
            "from ml_collections import ConfigDict\n"
            f"get_config = lambda: ConfigDict({traverse_util.unflatten_dict(fields, sep='.')})"
        )
    else:
        model = stored_model(fields, home, tmp_path / "run")
    monkeypatch.setattr(Scorer, "evaluate", lambda scorer, *_, **__: scorer)
    family = open_model(model).family

    def observe(overrides):
        if command == "evaluate":
            scorer = capera_jax.evaluate(model, output=tmp_path / "scores", overrides=overrides)
            return observing.scoring(scorer)
        captioner = capera_jax.load(model, overrides=overrides)
        return observing.captioning(captioner, footage_for(family, home))

    accepted, _ = misjudged(home, family.settings, observe)
    if command == "caption":  # It is changed to False, which asks for nothing and is let through.
        accepted.discard("data.skip_bad")
    # Without training, decoder.max_tokens is still the limit of decode.max_length.
    assert accepted == ({"decoder.max_tokens"} if name == "vlm" else set())
