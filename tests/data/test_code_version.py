"""Cached frames and features outlive an edit of the code only if it cannot affect them."""

import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from safetensors.numpy import save_file

import capera_jax
from capera_jax.config.reading import read_settings
from capera_jax.data import code_version
from capera_jax.data.code_version import backbone_version, decoding_version
from capera_jax.data.family_data import split_layout
from capera_jax.data.preparation import open_experiment
from capera_jax.models import registry
from tests.support.commands import CLIPS, flags, succeed, without

NEW_CODE = "\nEDITED = 1\n"


@pytest.fixture
def edit(tmp_path_factory, monkeypatch):
    """Makes the keys come from a copy of the package, with text added to some of its files."""

    def edited(additions):
        copy = tmp_path_factory.mktemp("package") / "capera_jax"
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(capera_jax.__file__).parent, copy, ignore=skipped)
        for name, text in additions.items():
            with (copy / name).open("a") as file:
                file.write(text)
        monkeypatch.setattr(code_version, "PACKAGE", copy)
        return copy

    return edited


@pytest.mark.parametrize("frozen", [True, False], ids=["features", "frames"])
def test_an_edit_of_the_decoding_makes_the_cache_again(frozen, edit, tmp_path):
    def computes():
        fields = CLIPS | {"encoder.frozen": frozen, "cache_dir": tmp_path}
        return "12 to compute" in succeed("prepare", "--config=timesformer", *flags(fields)).err

    assert computes()
    edit({"training/loop.py": NEW_CODE})
    assert not computes()
    edit({"models/timesformer.py": NEW_CODE})
    assert computes() == frozen
    edit({"media/photos.py": NEW_CODE})
    assert computes()


@pytest.mark.parametrize(
    "name", ["playback", "containers", "tiff", "tone_mapping", "picture_sequences", "sampling"]
)
def test_the_version_follows_the_imports_of_the_decoding(name, edit):
    before = decoding_version()
    edit({f"media/{name}.py": NEW_CODE})
    assert decoding_version() != before


def test_a_new_module_counts_without_being_listed(edit):
    imports = {"media/tones.py": "\ndef later():\n    from capera_jax.media import gamma\n"}
    edit(imports | {"media/gamma.py": "GAMMA = 2.2"})
    before = decoding_version()
    edit(imports | {"media/gamma.py": "GAMMA = 2.4"})
    assert decoding_version() != before


@pytest.mark.parametrize("name", ["weights/siglip.py", "weights/trees.py", "models/layers.py"])
def test_a_backbones_version_follows_its_layers_and_its_importer(name, edit):
    before = backbone_version("smolvlm")
    edit({name: NEW_CODE})
    assert backbone_version("smolvlm") != before


def test_comments_docstrings_and_unrelated_code_change_no_version(edit):
    before = decoding_version(), backbone_version("siglip")
    unrelated = ["errors", "events/shots", "media/finding", "media/flight_logs", "media/key_frames"]
    unrelated += ["models/dnc", "models/lstm", "models/maxvit", "weights/hub", "runs/config"]
    copy = edit({f"{name}.py": NEW_CODE for name in unrelated} | {"media/tiff.py": "\n# Why.\n"})
    video = copy / "media/video.py"
    video.write_text(video.read_text().replace('    """An open', '    """This is an open'))
    assert "This is an open" in video.read_text()
    assert (decoding_version(), backbone_version("siglip")) == before


def test_an_edit_of_a_registered_importer_gives_new_features(tmp_path, monkeypatch):
    class Scaled(nn.Module):
        image_size: int = 8

        @nn.compact
        def __call__(self, frames):
            return frames.mean(axis=(2, 3)) * self.param("scale", nn.initializers.ones, (3,))

    find = registry.find
    monkeypatch.setattr(
        registry, "find", lambda kind, name: Scaled if kind == "backbone" else find(kind, name)
    )
    save_file({"scale": np.ones(3, np.float32)}, tmp_path / "weights.safetensors")
    fields = {"encoder.name": "scaled", "encoder.weights": tmp_path / "weights.safetensors"}
    fields |= without(CLIPS, "encoder.") | {"cache_dir": tmp_path / "cache"}

    def features(factor):
        Scaled.import_weights = lambda _, tensors: {"params": {"scale": factor * tensors["scale"]}}
        family, dataset = open_experiment(read_settings("timesformer", fields))
        layout = split_layout(family, dataset, "val")
        return layout.read(layout.items[0])

    np.testing.assert_allclose(features(2), 2 * features(1))
