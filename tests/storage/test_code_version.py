"""A cache's entry outlives an edit of the code only if the edit cannot affect it."""

import math
import shutil
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from safetensors.numpy import save_file

import capera_jax
from capera_jax.config.reading import read_settings
from capera_jax.data.family_data import split_layout
from capera_jax.data.preparation import open_experiment
from capera_jax.models import registry
from capera_jax.storage import code_version
from tests.support.commands import CLIPS, flags, succeed, without

SIDE_EFFECT = "\nprint('This may change all that the module does.')\n"
TOY_PACKAGE = {
    "maker.py": '''
from math import floor
from capera_jax import tools
from capera_jax.parts import Part

SCALE, UNUSED = 2, 3

class Maker:
    def result(self, part: Part):
        """Explains."""
        return lambda: self.helper(part.size())  # Why.

    def helper(self, x):
        from capera_jax.tools import late
        return floor(tools.double(late(x)) * SCALE)

    def other(self):
        return tools.unused("other method")
''',
    "tools.py": """
TABLE = {}
TABLE["factor"] = 20
def double(x): return x * TABLE["factor"]
def late(x): return x + 30
def unused(x): return "other function"
""",
    "parts/__init__.py": "from capera_jax.parts.part import Part",
    "parts/part.py": "class Part:\n    def size(self): return 40",
    "parts/weights.py": "NAME = 'found by its folder'",
}


@pytest.fixture(autouse=True)
def edits_come_before_the_start(monkeypatch):
    monkeypatch.setattr(code_version, "_LOADED_AT", math.inf)


@pytest.fixture
def toy_version(tmp_path_factory, monkeypatch):
    """Returns a version in the toy package, after one text in it is replaced by another."""

    def make():
        pass

    make.__module__, make.__qualname__ = "capera_jax.maker", "Maker.result.<locals>.<lambda>"

    def version(old="", new="", root=make):
        package = tmp_path_factory.mktemp("toy") / "capera_jax"
        (package / "parts").mkdir(parents=True)
        assert any(old in text for text in TOY_PACKAGE.values())
        for name, text in TOY_PACKAGE.items():
            (package / name).write_text(text.replace(old, new))
        monkeypatch.setattr(code_version, "PACKAGE", package)
        return code_version.code_version(root)

    return version


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("part.size()", "part.size() + 1"),
        ("* SCALE", "/ SCALE"),
        ("= 2, 3", "= 5, 3"),
        ("x * TABLE", "x / TABLE"),
        ("20", "21"),
        ("30", "31"),
        ("40", "41"),
        ("from math", "from numpy"),
    ],
)
def test_a_version_follows_all_that_the_code_names(toy_version, old, new):
    assert toy_version(old, new) != toy_version()


@pytest.mark.parametrize("old", ["Explains", "Why", "other method", "other function", "its folder"])
def test_comments_docstrings_and_unused_code_change_no_version(toy_version, old):
    assert toy_version(old, "edited") == toy_version()


def test_a_process_whose_code_was_edited_under_it_shares_no_version(toy_version, monkeypatch):
    versions = {toy_version()}
    for start in (1.0, 2.0):
        monkeypatch.setattr(code_version, "_LOADED_AT", start)
        versions.add(toy_version())
    assert len(versions) == 3


def test_a_package_stands_for_all_of_its_folder(toy_version):
    before = toy_version(root="capera_jax.parts")
    assert toy_version("its folder", "edited", "capera_jax.parts") != before
    assert toy_version("30", "31", "capera_jax.parts") == before


def test_an_edit_discards_only_what_it_can_affect(tmp_path, tmp_path_factory, monkeypatch):
    def made_again(*edited):
        copy = tmp_path_factory.mktemp("package") / "capera_jax"
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(capera_jax.__file__).parent, copy, ignore=skipped)
        for name in edited:
            (copy / name).write_text((copy / name).read_text() + SIDE_EFFECT)
        monkeypatch.setattr(code_version, "PACKAGE", copy)
        before = set(tmp_path.glob("cache/*/*"))
        for frozen in (True, False):
            fields = CLIPS | {"encoder.frozen": frozen, "cache_dir": tmp_path / "cache"}
            succeed("prepare", "--config=timesformer", *flags(fields))
        return {path.parent.name for path in set(tmp_path.glob("cache/*/*")) - before}

    assert made_again() >= {"features", "frames", "derived"}
    unrelated = "training/loop.py", "models/maxvit/model.py", "weights/hub.py", "errors.py"
    assert not made_again(*unrelated)
    assert made_again("models/timesformer/weights.py") == {"features"}
    assert made_again("models/backbones.py") == made_again("nn/layers.py") == {"features"}
    assert made_again("media/photos.py") == {"features", "frames"}
    assert made_again("data/index.py") == {"derived"}


def test_an_edit_of_a_registered_importer_gives_new_features(tmp_path, monkeypatch):
    class Scaled(nn.Module):
        image_size: int = 8

        @nn.compact
        def __call__(self, frames):
            return frames.mean(axis=(2, 3)) * self.param("scale", nn.initializers.ones, (3,))

    monkeypatch.setitem(registry._registered, "backbone", {})
    capera_jax.register("backbone", "scaled", Scaled)
    save_file({"scale": np.ones(3, np.float32)}, tmp_path / "weights.safetensors")
    fields = {"encoder.name": "scaled", "encoder.weights": tmp_path / "weights.safetensors"}
    fields |= without(CLIPS, "encoder.") | {"cache_dir": tmp_path / "cache"}

    def features(factor):
        Scaled.import_weights = lambda _, tensors: {"params": {"scale": factor * tensors["scale"]}}
        family, dataset = open_experiment(read_settings("timesformer", fields))
        layout = split_layout(family, dataset, "val")
        return layout.read(layout.items[0])

    np.testing.assert_allclose(features(2), 2 * features(1))
