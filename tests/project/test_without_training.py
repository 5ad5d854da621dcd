"""Captioning, the catalogue and scoring work without the libraries that only training needs."""

import json
import subprocess
import sys

import pytest

from tests.support.cards import toy_flags, write_card
from tests.support.commands import CLIPS, ROOT, flags, succeed

BLOCKED = "tensorflow_datasets grain array_record orbax clu tensorboardX h5py pyarrow"
# It runs several commands in one process, and prints the status and the output of each.
# Windows' default encoding is not UTF-8, so our code may open no text file without naming one.
PROGRAM = f"""
import contextlib, io, json, sys, warnings
sys.modules.update(dict.fromkeys({BLOCKED.split()}))
warnings.filterwarnings("error", category=EncodingWarning, module="capera_jax")
from capera_jax.main import main
results = {{}}
for name, arguments in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        results[name] = main(arguments), out.getvalue()
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    home = tmp_path_factory.mktemp("without_training")
    siglip, smolvlm = toy_flags(home)
    card, cache = write_card(home / "card"), siglip[1]
    fields = CLIPS | {"decode.consensus": 2, "train.steps": 1, "train.score_test": False}
    succeed("--config=timesformer", *flags(fields), cache, f"--workdir={home}/run")
    succeed("export", f"--model={home}/run", f"--output={home}/trained")
    (truth := home / "truth.json").write_text('{"1": "a boat", "2": "a red car"}')
    commands = {
        "caption": ["caption", card, cache, *smolvlm, "--format=csv"],
        "consensus": ["caption", card, f"--model={home}/trained", f"--config.cache_dir={home}/new"],
        "index": ["index", card, f"--output={home}/out", *siglip, *smolvlm],
        "search": ["search", f"--index={home}/out", "red"],
        "score": ["score", f"--predictions={truth}", f"--references={truth}"],
        "export": ["export", "--model=smolvlm", f"--output={home}/untrained", *smolvlm],
        "config": ["config", f"--model={home}/trained"],
        "recall": ["recall", "--config=demo", cache],
        "train": ["train", "--config=demo", cache, f"--workdir={home}/other"],
        "prepare": ["prepare", "--config=demo", cache],
        "evaluate": ["evaluate", f"--model={home}/trained"],
        "sweep": ["sweep", "--config=table3", cache, f"--workdir={home}/other"],
        "plan": ["plan", "--config=demo"],
    }
    command = [sys.executable, "-X", "warn_default_encoding", "-c", PROGRAM]
    given = json.dumps(commands, default=str)
    done = subprocess.run(command, cwd=ROOT, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("caption", "DJI_0002.JPG"),
        ("consensus", "DJI_0001.MP4"),
        ("index", "3 "),
        ("search", "DJI_0001.MP4"),
        ("score", "CIDEr"),
        ("export", "Exported"),
        ("config", "decode.consensus = 2"),
    ],
)
def test_inference_needs_no_training_library(results, name, printed):
    status, output = results[name]
    assert status == 0, output
    assert printed in output


@pytest.mark.parametrize("name", ["train", "prepare", "evaluate", "sweep", "plan", "recall"])
def test_the_other_commands_say_what_is_missing(results, name):
    status, output = results[name]
    assert status == 2
    assert "needs the training libraries" in output
