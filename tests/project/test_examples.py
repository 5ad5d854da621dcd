"""The examples as they are run, and their modules as an installed package's."""

import runpy
import tomllib

import flax.linen as nn
import numpy as np
import pytest
from safetensors.numpy import save_file

import capera_jax
from capera_jax import families
from capera_jax.config.reading import read_settings
from capera_jax.models import registry
from tests.support.commands import (
    ROOT,
    TOY,
    edited_record,
    flags,
    parameters,
    refused,
    render,
    succeed,
    without,
)

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """In an empty folder, with a cache of its own and nothing registered."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(registry, "_registered", {"backbone": {}, "decoder": {}})


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_the_experiment_learns_its_colours():
    found = run("experiment")
    assert found["scores"]["test"]["bleu_4"] == pytest.approx(100)
    assert found["with_beams"]["settings"]["beam_size"] == 3
    assert found["candidates"][0].caption == "a blue square on black"
    assert found["features"].shape == (80, 2, 64)


@pytest.mark.parametrize("name", ["conv_backbone", "gru_decoder"])
def test_a_module_of_ones_own_learns_exports_and_captions(name):
    found = run(name)
    assert found["scores"]["test"]["bleu_1"] > 60
    assert found["caption"].caption.startswith("a ")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What pip would leave of the examples' package."""
    groups = tomllib.loads((EXAMPLES / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "site/examples-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: examples\nVersion: 1\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *map("=".join, points.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.syspath_prepend(info.parent)


def test_an_installed_package_serves_the_commands_and_a_folder_imports_nothing(installed, tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"conv0.weight": (4, 3, 3, 3), "conv1.weight": (4, 4, 3, 3)}
    shapes |= {"conv0.bias": (4,), "conv1.bias": (4,)}
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, "conv.safetensors")
    fields = without(TOY, "decoder.heads") | {"encoder.name": "conv", "decoder.name": "gru"}
    fields |= {"encoder.sizes.width": 4}
    fields |= {"encoder.weights": "conv.safetensors", "encoder.frozen": False, "data.frames": 2}
    fields |= {"train.backbone_learning_rate": 0, "decode.beam_size": 2}
    succeed("--config=base", "--workdir=run", *flags(fields))
    kernel = parameters("run")["params"]["encoder"]["backbone"]["conv1"]["kernel"]
    np.testing.assert_array_equal(kernel[2, 1], tensors["conv1.weight"][..., 2, 1].T)
    succeed("export", "--model=run", "--output=model")
    assert "a.mp4 [" in succeed("caption", "--model=model", render(tmp_path / "a.mp4", "red")).out

    with edited_record(tmp_path / "model") as stored:
        stored["config"]["decoder"]["name"] = "gru_decoder:GruDecoder"
    assert "Choose from gru, lstm, transformer;" in refused("caption", "--model=model", "a.mp4")


def patches(scale):
    class Patches(nn.Module):
        image_size: int = 8

        @nn.compact
        def __call__(self, frames):
            return nn.Dense(16)(frames.reshape(len(frames), -1, 8 * 3) * scale)

    return Patches


def test_an_edited_backbone_gets_new_features_and_all_its_tokens_get_positions():
    def computes(module):
        capera_jax.register("backbone", "patches", module)
        return "12 to compute" in succeed("prepare", "--config=base", *flags(fields)).err

    fields = TOY | {"encoder.name": "patches", "data.frames": 2, "decoder.max_tokens": 10}
    assert [computes(patches(scale)) for scale in (0.01, 0.01, 0.02)] == [True, False, True]
    family = families.choose(read_settings("base", fields))
    assert family.model(range(9)).decoder.positions == 2 * 8 + 10


def test_a_backbone_with_the_wrong_axes_is_named_before_any_work(tmp_path):
    class Unpooled(nn.Module):
        image_size: int = 8

        def __call__(self, frames):
            return frames / 255

    capera_jax.register("backbone", "unpooled", Unpooled)
    with pytest.raises(capera_jax.InputError, match=r"unpooled must give \[clips, tokens, width]"):
        capera_jax.train("base", "run", overrides={"encoder.name": "unpooled", "encoder.frozen": 0})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "name", "module", "said"),
    [
        ("encoder", "mine", patches(1), "a backbone or a decoder"),
        ("backbone", "siglip", patches(1), "built in"),
        ("backbone", "mine", patches(1)(), "subclass of flax.linen.Module"),
        ("backbone", "mine", nn.Dense, "has no image_size"),
        ("decoder", "mine", patches(1), "has no start"),
    ],
)
def test_a_module_that_cannot_serve_is_refused_at_once(kind, name, module, said):
    with pytest.raises(capera_jax.InputError, match=said):
        capera_jax.register(kind, name, module)
