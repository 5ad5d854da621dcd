"""Each kind of file that we store is cut short, has a bit flipped, or goes missing."""

import os
import random
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.commands import (
    CLIPS,
    ROOT,
    capera,
    finish,
    flags,
    logged,
    read,
    render,
    start,
    succeed,
)

SEED = os.environ.get("DAMAGE_SEED", "0")
TOY = flags(CLIPS | {"decode.consensus": 3})
TABLE = """from ml_collections import ConfigDict
def get_config():
    return ConfigDict({'base': 'timesformer', 'rows': [{'name': 'one', 'fields': {}}]})"""
RUN = "sweep/one/seed0"


def cut_short(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])


def flip_a_bit(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def remove(path, rng):
    path.unlink()


each_damage = pytest.mark.parametrize("damage", [cut_short, flip_a_bit, remove])


def toy(home):
    return [*TOY, f"--config.cache_dir={home / 'cache'}"]


def sweep(home):
    command = ["sweep", f"--config={home / 'table.py'}", f"--workdir={home / 'sweep'}", *toy(home)]
    return command, lambda out: [line.split("|")[:9] for line in out.splitlines()]  # No times.


def caption(home):
    model = [f"--model={home / 'export'}", f"--config.cache_dir={home / 'cache'}"]
    command = ["caption", *model, home / "clip.mp4", "--format=jsonl"]
    return command, lambda out: out.replace(str(home), "")


def evaluate(home):
    model = [f"--model={home / RUN}", f"--config.cache_dir={home / 'cache'}"]
    command = ["evaluate", *model, f"--output={home / 'scores'}"]
    return command, lambda out: (out, read(home / "scores/predictions/test.json"))


def resume(home):
    command = ["--config=timesformer", *toy(home), f"--workdir={home / RUN}"]
    return [*command, "--config.train.steps=6"], lambda out: (out, logged(home / RUN)[-2:])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A finished sweep of one run, its export and its cache, and what each use of them gives."""
    home, results = tmp_path_factory.mktemp("stored"), {}
    (home / "table.py").write_text(TABLE)
    render(home / "clip.mp4", "red")
    succeed(*sweep(home)[0])
    succeed("export", f"--model={home / RUN}", f"--output={home / 'export'}")
    for use in (sweep, caption, evaluate, resume):
        command, result = use(shutil.copytree(home, tmp_path_factory.mktemp("sound") / "home"))
        results[use] = result(succeed(*command).out)
    return SimpleNamespace(home=home, results=results)


@pytest.fixture
def home(stored, tmp_path):
    return shutil.copytree(stored.home, tmp_path / "home")


def spoil(home, pattern, damage):
    rng = random.Random(f"{SEED} {pattern}")
    paths = sorted(path for path in home.glob(pattern) if path.is_file())
    assert paths
    for path in paths:
        damage(path, rng)
    return paths


def assert_recovers(stored, home, use):
    command, result = use(home)
    done = succeed(*command)
    assert result(done.out) == stored.results[use]
    return done.err


@each_damage
@pytest.mark.parametrize(
    "pattern",
    [
        "features/*/*.shard",
        "datasets/**/*.array_record*",
        "datasets/**/index.json",
        "datasets/**/dataset_info.json",
        "datasets/**/features.json",
        "derived/*.shard",
    ],
)
def test_a_cache_entry_is_made_again_at_once(stored, home, pattern, damage):
    spoil(home / "cache", pattern, damage)
    assert_recovers(stored, home, resume)
    assert "cannot be read" not in assert_recovers(stored, home, evaluate)


@each_damage
@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("metrics.jsonl", resume),
        ("metrics.jsonl", sweep),
        ("scores/*.json", sweep),
        ("finished", sweep),
        ("checkpoints/4/_CHECKPOINT_METADATA", resume),
        ("checkpoints/4/metrics/*", resume),
        ("checkpoints/4/*/_METADATA", resume),
        ("checkpoints/4/*/_sharding", resume),
        ("checkpoints/4/*/array_metadatas/*", resume),
        ("checkpoints/4/*/manifest.ocdbt", resume),
        ("checkpoints/4/**/d/*", resume),
    ],
)
def test_what_a_run_can_do_again_is_done_again(stored, home, pattern, use, damage):
    spoil(home / RUN, pattern, damage)
    assert_recovers(stored, home, use)


@each_damage
def test_a_real_process_shows_no_librarys_traceback_for_a_damaged_checkpoint(home, damage):
    spoil(home / RUN, "checkpoints/4/*/ocdbt.process_0/d/*", damage)
    said = finish(start(*resume(home)[0])).err
    assert "step 4 is damaged" in said and "Traceback" not in said


MODEL_FILES = ["config.json", "vocabulary.json", "training_captions.json", "backbone.safetensors"]


@each_damage
@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        *((f"export/{name}", caption) for name in [*MODEL_FILES, "model.safetensors"]),
        *((f"{RUN}/{name}", use) for name in MODEL_FILES for use in (evaluate, resume)),
    ],
)
def test_what_nothing_can_make_again_is_named_in_one_message(stored, home, pattern, use, damage):
    [path] = spoil(home, pattern, damage)
    command, result = use(home)
    done = capera(*command)
    if done.status == 0:  # The bit was in JSON's layout, or in the checksum's own name.
        assert (path.name, damage, result(done.out)) == (
            "config.json",
            flip_a_bit,
            stored.results[use],
        )
    else:
        assert (done.status, done.out, done.err.count("error: ")) == (2, "", 1)
        assert path.name in done.err


@pytest.mark.parametrize("name", [*MODEL_FILES[1:], "model.safetensors"])
def test_without_checksums_a_model_opens_and_a_cut_off_file_is_still_named(stored, home, name):
    record = home / "export/config.json"
    record.write_text(record.read_text().replace('"checksum"', '"no checksum"'))
    assert_recovers(stored, home, caption)
    spoil(home / "export", name, cut_short)
    done = capera(*caption(home)[0])
    assert done.status == 2 and f"{name} is cut off or damaged" in done.err


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_a_compiled_program_is_made_again(stored, home, damage):
    def run():
        # The cache is set for a whole process. Toy programs compile too fast to be kept.
        program = (
            "import jax; from capera_jax.cli import compilation;"
            f"compilation.keep_for_model({str(home / 'export')!r}, {{'cache_dir': {str(home)!r}}});"
            "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0);"
            "print(jax.jit(lambda x: 2 * x)(21))"
        )
        environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("42\n", "")

    run()
    spoilt = {path: path.read_bytes() for path in spoil(home, "compiled/*-cache", damage)}
    run()
    assert all(path.read_bytes() != content for path, content in spoilt.items())
