"""`capera config` prints what training would use, and needs neither data nor the hub."""

import ast
import json

import pytest

from capera_jax.config.config_files import CONFIGS
from capera_jax.config.reading import flat_overrides
from tests.support.commands import read, refused, succeed
from tests.support.siglip_files import write_siglip
from tests.weights import fake_hub


def listed(*arguments):
    return json.loads(succeed("config", "--format=json", *arguments).out)


@pytest.mark.parametrize("name", sorted(path.stem for path in CONFIGS.glob("*.py")))
def test_every_recipe_is_printed_without_data_or_a_download(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with fake_hub.serving(monkeypatch, tmp_path) as hub:
        flags = f"--config={name}", "--config.seed=7", "--config.cache_dir=cache"
        text, listing = succeed("config", *flags).out, listed(*flags)
    assert not hub.requests and not list(tmp_path.iterdir())
    assignments = ast.parse(text).body
    printed = {ast.unparse(line.targets[0]): ast.literal_eval(line.value) for line in assignments}
    assert printed == flat_overrides(listing["config"])
    assert (printed["seed"], listing["chosen"]) == (7, ["cache_dir", "seed"])


def test_it_prints_what_a_run_then_stores(toy, workdir):
    stored = read(workdir / "config.json")["config"]
    assert listed(*toy)["config"] == stored
    assert listed(f"--model={workdir}")["config"] == stored
    assert listed(f"--workdir={workdir}")["config"] == stored


def test_it_says_what_the_data_the_weights_and_the_devices_will_settle():
    unsettled = listed("--config=siglip", "--config.data.name=folder")["unsettled"]
    assert unsettled["decoder.max_tokens"].startswith("by the data")
    assert unsettled["encoder.weights"].endswith("if it supplies features")
    assert unsettled["encoder.sizes.*"].startswith("by encoder.weights")
    assert unsettled["dtype"].startswith("by the devices")
    fields = ["decoder.max_tokens=60", "dtype=float32", "train.steps=5", "mesh.data=8"]
    settled = listed("--config=timesformer", *(f"--config.{field}" for field in fields))
    assert settled["unsettled"].keys() == {"decode.max_length", "encoder.sizes.*"}
    assert "train.steps=5" in settled["no_effect"]["train.epochs"]
    assert "train.steps" in listed("--config=timesformer")["unsettled"]


def test_weights_in_a_folder_give_their_sizes(tmp_path):
    listing = listed("--config=siglip", f"--config.encoder.weights={write_siglip(tmp_path)}")
    assert listing["config"]["encoder"]["sizes"]["image_size"] == 16
    assert "encoder.sizes.*" not in listing["unsettled"]


def test_a_stored_model_takes_only_the_overrides_that_it_may(workdir, tmp_path):
    succeed("export", f"--model={workdir}", f"--output={tmp_path}/model")
    for model in (workdir, tmp_path / "model"):
        listing = listed(f"--model={model}", "--config.decode.beam_size=3")
        assert listing["config"]["decode"]["beam_size"] == 3
        assert listing["unsettled"].keys() == {"dtype", "mesh.data"}
        said = refused("config", f"--model={model}", "--config.decoder.width=32")
        assert "part of the trained model" in said


def test_with_a_workdir_it_shows_whether_the_run_would_resume(toy, workdir):
    before = (workdir / "config.json").read_bytes()
    longer = listed(*toy, f"--workdir={workdir}", "--config.train.steps=9")
    assert longer["config"]["train"]["steps"] == 9
    assert "decoder.max_tokens" not in longer["unsettled"]
    assert "seed was 0" in refused("config", *toy, f"--workdir={workdir}", "--config.seed=1")
    assert (workdir / "config.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Give --config, or --model"),
        (["--config=demo", "--model=run"], "not both"),
        (["--model=nowhere"], "is not a workdir"),
        (["--config=table3"], "table of experiments"),
        (["--config=demo", "--config.train.batchsize=2"], "Did you mean train.batch_size?"),
        (["--config=demo", "--config.memory.slots=2"], "would have no effect"),
    ],
)
def test_a_mistake_is_refused_as_training_would_refuse_it(arguments, said):
    assert said in refused("config", *arguments)
