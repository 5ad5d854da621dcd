import os
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

import capera_jax
from capera_jax.cli import program
from capera_jax.config.config_files import CONFIGS
from tests.support.commands import ROOT, refused, succeed


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["trian", "--config=demo"], "Did you mean 'train'?"),
        (["--confg=demo"], "Did you mean one of: '--config'"),
        (["train"], "Missing option '--config'"),
        (["index", "--output="], "Missing option '--output'"),
        (["caption", "a.mp4", "--model"], "no value follows"),
        (["index", "--output=a", "--places=perhaps"], "not a valid boolean"),
        (["score", "--config.seed=1"], "See `capera score --help`"),
        (["caption", "--model=x"], "Missing argument 'PATH...'"),
        (["prepare", "--config=demo", "--split=val"], "No such option '--split'"),
        (["--config=nothing"], "timesformer"),
        (["--config=table3"], "capera sweep"),
        (["sweep", "--config=demo"], "Use `train`"),
        (["--config=demo", "--config.train.batchsize=2"], "Did you mean train.batch_size?"),
        (["--config=demo", "--config.epochs=2"], "Did you mean train.epochs?"),
        (
            ["--config=demo", "--config.train.steps=1.5"],
            "train.steps is 1.5, and should be a valid integer",
        ),
        (["--config=demo", "--config.train.learning_rate=fast"], "should be a valid number"),
        (["--config=demo", "--config.encoder.frozen=2"], "should be a valid boolean"),
        (["--config=demo", "--config.train.batch_size=0"], "should be greater than 0"),
        (["--config=demo", "--config.decoder.dropout=1"], "should be less than 1"),
        (["--config=demo", "--config.decoder.heads=5"], "multiple of decoder.heads"),
        (["--config=demo", "--config.data.name=era"], "capera, activitynet, folder"),
        (["--config=demo", "--config.encoder.sizes.depth=2"], "has no size depth"),
        (["--config=demo", "--config.mesh.fsdp=3"], "does not fit the 1 device"),
        (["--config=dnc", "--config.encoder.frozen=False"], "needs encoder.frozen=True"),
        (["--config=dnc", "--config.text_only.enabled"], "choose different models"),
        (["--config=demo", "--config.decoder.name=gru"], "Choose from lstm, transformer"),
        (["evaluate", "--model=nowhere"], "is not a workdir"),
        (["caption", "--model=x", "a.mp4", "--format=doc"], "'text', 'jsonl', 'srt', 'vtt'"),
        (["caption", "--model=x", "a.mp4", "--output=gs://b/a.vtt"], "files on this machine"),
        (["score", "--predictions=a", "--predictions=b", "--references=c"], "takes one file"),
        (["caption", "--model=x", "a.mp4", "--window=0.001"], "at least 0.01 seconds"),
        (["--config=demo", "--config.data.frames=10000"], "10,000, and the limit is 2,048"),
        (["--config=demo", "--config.train.batch_size=100000"], "the limit is 65,536"),
        (["--config=dnc", "--config.memory.slots=100000"], "the limit is 8,192"),
        (["--config=demo", "--config.encoder.sizes.image_size=32000"], "the limit is 4,096"),
        (["sweep", "--config=table3", "--config.decoder.layers=999"], "the limit is 256"),
        (["--config=demo", "--profile=5"], "FIRST:LAST"),
        (["--config=demo", "--num_processes=2"], "need all of --coordinator"),
        (
            ["plan", "--config=demo", "--devices=-1"],
            "-1 is not in the range 1<=x<=2048",
        ),
    ],
)
def test_a_mistake_gets_one_message_with_the_fix(arguments, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert said in refused(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "file"), [("timesformer", "ERA_Dataset.zip"), ("dnc", "train.json")]
)
def test_without_data_the_message_says_what_to_fetch(config, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = refused(f"--config={CONFIGS / config}.py")
    assert file in message
    assert "data.source" in message
    assert not list(tmp_path.iterdir())


def parsed(line):
    """Returns the command that a line names, and the arguments that it would be called with."""
    name, *rest = program.standard_form(shlex.split(line))
    group = click.Context(program.capera, **program.capera.context_settings)
    return name, program.capera.commands[name].make_context(name, rest, group).params


SPELLINGS = {
    "plain": "caption --model=m a b --overwrite --config.x.y=-1 --config.z=true",
    "spaces": "caption --model m a b --config.x.y -1 --config.z true --overwrite",
    "any order": "--model m --config.z --overwrite caption a --config.x.y=-1 b",
    "values of switches": "caption --model=m a b --overwrite=T --config.x.y=-1 --config.z",
    "the last wins": "caption --model=n --model=m --nooverwrite --overwrite=1 --config.x.y=0 "
    "--config.x.y=-1 --config.z -- a b",
    "mixed repeats": "caption --model=m a b --config.x.y 3 --config.x.y=-1 --config.z "
    "--config.z true --overwrite",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_command_line_means_the_same(spelling):
    name, given = parsed(SPELLINGS[spelling])
    assert name == "caption"
    assert {flag: value for flag, value in given.items() if value not in (None, ())} == {
        "paths": ("a", "b"),
        "model": "m",
        "overwrite": True,
        "overrides": {"x.y": "-1", "z": "true"},
    }


@pytest.mark.parametrize(
    ("line", "command", "expected"),
    [
        ("--config demo --workdir caption", "train", {"workdir": "caption"}),
        ("--config=a --num_processes 2 --process_id=0", "train", {"num_processes": 2}),
        ("--config=a '--config.vlm.prompt=a = b'", "train", {"overrides": {"vlm.prompt": "a = b"}}),
        ("--config=a --config.data.source=", "train", {"overrides": {"data.source": ""}}),
        ("index --output=o", "index", {"captions": True, "places": None, "prune": False}),
        ("index --output=o --nocaptions --noplaces", "index", {"captions": False, "places": False}),
        (
            "index --output=o --places --captions=false",
            "index",
            {"captions": False, "places": True},
        ),
        ("search --index=i -- --help --config.a", "search", {"queries": ("--help", "--config.a")}),
        ("caption a --prompt --help", "caption", {"prompt": ("--help",)}),
        (
            "score --predictions=p --references=a --references b --per_clip=c",
            "score",
            {"references": ("a", "b"), "per_clip": "c"},
        ),
    ],
)
def test_flags_reach_their_command(line, command, expected):
    name, given = parsed(line)
    assert (name, {flag: given[flag] for flag in expected}) == (command, expected)


def test_naming_a_file_twice_gets_a_warning():
    assert "only --model=b counts" in refused("caption", "--model=a", "--model", "b")


@pytest.mark.parametrize("name", program.capera.commands)
def test_each_command_has_its_own_help_with_an_example_that_parses(name):
    command = program.capera.commands[name]
    summary = command.help.splitlines()[0]
    assert summary in succeed("--help").out
    own = succeed(name, "--help").out
    assert own == succeed("help", name).out == succeed("-h", name).out
    others = [other for other in program.COMMANDS if other is not command]
    assert summary in own
    assert not any(other.help.splitlines()[0] in own for other in others)
    assert all(flag.help for flag in command.params if isinstance(flag, click.Option))
    assert parsed(command.epilog.removeprefix("Example: capera"))[0] == name


def test_no_arguments_get_the_help_as_an_error():
    assert refused() == succeed("--help").out


def test_the_version_is_the_packages():
    assert succeed("--version").out == f"capera_jax {capera_jax.__version__}\n"


def test_neither_help_nor_score_nor_a_config_imports_jax(tmp_path):
    (tmp_path / "a.json").write_text('{"1": "a boat", "2": "a car"}')
    script = f"""
import sys, capera_jax.main
capera_jax.get_config("demo_dnc")
assert capera_jax.main.main(["caption", "--help"]) == 0
assert capera_jax.main.main(["score", "--predictions={tmp_path}/a.json",
                             "--references={tmp_path}/a.json"]) == 0
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_importing_starts_no_backend_so_grain_workers_take_no_gpu_memory():
    script = (
        "import importlib, pkgutil, capera_jax\n"
        "for module in pkgutil.walk_packages(capera_jax.__path__, 'capera_jax.'):\n"
        "    importlib.import_module(module.name)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "none"}  # Making any array would fail.
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True)


def test_make_caption_trains_only_if_given_captions_and_passes_any_name_on(tmp_path):
    fake, video = tmp_path / "capera", tmp_path / "it's a flight.mp4"
    fake.write_text(
        f'#!/bin/sh\nprintf "%s|" "$@" >>{tmp_path}/calls; echo >>{tmp_path}/calls\n'
        f'[ "$1" != export ] || {{ mkdir {tmp_path}/model; touch {tmp_path}/model/config.json; }}'
    )
    fake.chmod(0o755)
    make = ["make", "-C", ROOT, "caption", f"VIDEO={video}", f"CAPTIONS={tmp_path}"]
    make += [f"CAPERA={fake}", f"DRONE={tmp_path}/model", "ENVIRONMENT="]
    assert "No such file" in subprocess.run(make, capture_output=True, text=True).stderr
    video.touch()
    for _ in range(2):
        subprocess.run(make, check=True)
    train, export, *captions = (tmp_path / "calls").read_text().splitlines()
    assert train.endswith(f"--config.data.source={tmp_path}|")
    assert export.startswith("export|")
    assert captions == [f"caption|--model={tmp_path}/model|--|{video}|"] * 2
    subprocess.run([word for word in make if "CAPTIONS" not in str(word)], check=True)
    assert (tmp_path / "calls").read_text().splitlines()[4:] == [f"caption|--|{video}|"]


def test_every_command_line_in_the_docs_parses():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "\n".join(page.read_text().replace("\\\n", " ") for page in pages)
    lines = re.findall(
        r"^(?:\$ )?(?:capera|python -m capera_jax.main) (.*?)(?: +[#|>] .*)?$", text, re.M
    )
    assert len(lines) > 30
    for line in lines:
        if not program.GLOBAL_FLAGS.intersection(line.split()):
            parsed(line)


def test_make_takes_the_newest_python_that_works(tmp_path):
    for version, status in {"3.11": 0, "3.13": 0, "3.14": 1, "3.15": 0}.items():
        (python := tmp_path / f"python{version}").write_text(f"#!/bin/sh\nexit {status}")
        python.chmod(0o755)
    make = [shutil.which("make"), "--dry-run", "--always-make", "setup"]
    printed = subprocess.check_output(make, cwd=ROOT, env={"PATH": tmp_path}, text=True)
    assert "python3.13 -m venv" in printed


def test_a_flight_log_in_utf_16_is_not_replaced(tmp_path):
    cue = "1\n00:00:00,000 --> 00:00:00,033\n[iso: 100] [latitude: 1.5] [longitude: 2.5]\n"
    (log := tmp_path / "alone.srt").write_text(cue, "utf-16")
    assert "flight log" in refused("caption", "a.mp4", f"--output={log}", "--overwrite")


@pytest.mark.parametrize(("plugin", "expected"), [("jax_cuda13_plugin", ""), ("other", "set\n")])
def test_the_allocator_is_left_alone_where_cuda_is_installed(plugin, expected):
    script = (
        "from capera_jax.cli import program\n"
        f"program.find_spec = lambda name: name == {plugin!r}\n"
        "program.reuse_large_buffers = lambda: print('set')\n"
        "program.main = lambda _: 0\n"
        "program.run()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == expected


def test_loading_a_compiled_program_prints_no_warning(tmp_path):
    script = (
        "from capera_jax.cli import program\n"
        "def main(_):\n"
        "    import jax\n"
        "    print(jax.jit(lambda x: 2 * x)(21))\n"
        "program.main = main\n"
        "program.run()"
    )
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)  # The command must set it itself.
    for _ in range(2):
        command = [sys.executable, "-c", script]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("42\n", "")
    assert list(tmp_path.glob("*-cache"))
