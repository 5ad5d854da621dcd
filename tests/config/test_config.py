import math
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from ml_collections import ConfigDict

import capera_jax
from capera_jax import families
from capera_jax.config.config_files import CONFIGS
from capera_jax.config.migration import migrate
from capera_jax.config.policy import Policy
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import flat_fields, flat_overrides, policy_of, read_settings
from tests.support.commands import ROOT, read, refused

DEFAULTS = flat_fields(read_settings("base"))


def test_overrides_take_the_type_of_their_field():
    fields = {"train.learning_rate": "1", "encoder.frozen": "false", "data.source": "2024"}
    fields |= {"train.steps": "1e3", "encoder.sizes.depths": "(1, 2)", "cache_dir": Path("a")}
    got = flat_fields(read_settings("maxvit", fields))
    assert [got[name] for name in fields] == [1, False, "2024", 1000, [1, 2], "a"]
    assert [type(got[name]) for name in fields] == [float, bool, str, int, list, str]


@pytest.mark.parametrize("value", [math.nan, math.inf, "nan"])
def test_no_number_may_be_nan_or_infinite(value):
    for name in (name for name in DEFAULTS if type(DEFAULTS[name]) in (int, float)):
        config = capera_jax.get_config("base")
        group, _, leaf = name.rpartition(".")
        with config.ignore_type():
            (config[group] if group else config)[leaf] = value
        with pytest.raises(capera_jax.InputError, match=f"{name} is '?{value}"):
            read_settings(config)


def test_a_config_from_before_a_field_existed_gets_its_default():
    assert flat_fields(read_settings(ConfigDict({"seed": 3}))) == DEFAULTS | {"seed": 3}


def test_plain_dicts_serve_as_a_config_and_as_overrides():
    settings = read_settings({"train": {"steps": 3}}, {"encoder.sizes": {"layers": 2}})
    assert (settings.train.steps, settings.encoder.sizes) == (3, {"layers": 2})


def test_a_users_config_builds_on_a_packaged_one_and_its_slips_are_named(tmp_path):
    path = tmp_path / "mine.py"
    text = (
        "import capera_jax\ndef get_config():\n c = capera_jax.get_config('demo')\n {}\n return c"
    )
    path.write_text(text.format("c.seed = 7"))
    assert capera_jax.get_config(path).seed == 7
    path.write_text(text.format("c.train.epoch = 7"))
    assert "Did you mean train.epochs?" in refused(f"--config={path}")
    path.write_text(text.format("c.train.steps = None"))
    assert "train.steps is None, and should be a valid integer" in refused(f"--config={path}")
    path.write_text(text.format("c.seed = seven"))
    assert "mine.py, line 4: NameError" in refused(f"--config={path}")


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.py")), ids=lambda path: path.stem)
def test_every_packaged_config_is_valid(path):
    config = capera_jax.get_config(path.stem)
    rows = [read_settings(config.base, row["fields"]) for row in config.get("rows", [])]
    for settings in rows or [read_settings(config)]:
        assert families.choose(settings).encoder()


def test_the_manual_lists_every_config_field():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [name for name in DEFAULTS if f"`{name}`" not in page] == []


def test_a_field_has_its_own_policy_and_that_of_its_group():
    assert policy_of("decode.window") == Policy.ADJUSTABLE | Policy.CAPTION_ONLY
    assert policy_of("train.epochs") == Policy.RESUMABLE | Policy.TRAINING_ONLY
    for name in ("decoder.width", "encoder.sizes.layers", "no.such.field"):
        assert not policy_of(name)


def test_a_stored_model_takes_no_value_from_todays_defaults():
    """A new field fails this test until `migrate` gives it a value for earlier models."""
    stored = migrate(read(Path(__file__).with_name("first_release_config.json")))
    assert flat_overrides(stored["config"]).keys() == DEFAULTS.keys()
    assert stored["provenance"].keys() == asdict(Provenance()).keys()
    assert migrate(stored) == stored


def test_reading_a_config_imports_neither_jax_nor_flax():
    program = (
        "import sys\n"
        "from capera_jax.config import migration, privacy, provenance, reading\n"
        "privacy.without_private_paths(reading.read_settings('smolvlm_500m'))\n"
        "assert not {'jax', 'flax'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
