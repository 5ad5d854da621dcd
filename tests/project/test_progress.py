"""A terminal gets progress bars, and a redirected log gets plain lines."""

import io
import logging
import re
import sys
from types import SimpleNamespace

import pytest

from capera_jax import progress
from capera_jax.progress import ProgressBar
from capera_jax.weights.tensors import locate
from tests.support.commands import CLIPS, finish, flags, on_data, render, start
from tests.weights import fake_hub

SPLIT_OF = {"red": "train", "blue": "train", "yellow": "test"}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def lines(warnings):
    warnings.set_level(logging.INFO, "capera_jax")
    return lambda: [r.getMessage() for r in warnings.records if r.name == progress.__name__]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr("tqdm.std.time", lambda: clock.now)
    return clock


def test_a_log_gets_a_plain_line_every_half_minute(clock, lines, capsys):
    with ProgressBar(desc="training", total=1100, initial=1000) as bar:
        for step in range(70):
            clock.now += 1
            bar.set_postfix(loss=step)
            bar.update()
    assert lines() == [
        "training: 1,029 of 1,100, about 01:13 left, loss=29",
        "training: 1,059 of 1,100, about 00:41 left, loss=59",
    ]
    assert "\r" not in capsys.readouterr().err


def test_lines_go_on_when_fast_work_turns_slow(clock, lines):
    for number in ProgressBar(range(1003), "features"):
        clock.now += 0.001 if number < 1000 else 40
    assert [line.split()[1] for line in lines()] == ["1,001", "1,002", "1,003"]


def test_short_or_hidden_work_leaves_no_line(clock, lines):
    for seconds, hidden in ((1, False), (100, True)):
        for _ in ProgressBar(range(20), "work", disable=hidden):
            clock.now += seconds
    assert not lines()


@pytest.mark.parametrize(
    "stream", [Terminal, type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})]
)
def test_a_terminal_and_a_notebook_get_a_bar_and_no_line(stream, clock, lines, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    for _ in ProgressBar(range(3), "work"):
        clock.now += 100
    assert "\rwork: 100%|" in sys.stderr.getvalue()
    assert not lines()


def test_a_download_is_logged_in_plain_lines(lines, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with fake_hub.serving(monkeypatch, tmp_path) as hub:
        hub.push("a/model", {"model.safetensors": bytes(2_000_000)})
        locate("a/model")
    assert lines()[-1].startswith("Downloading model.safetensors of a/model: 2.00MB of 2.00MB")
    assert not re.search(r"\r|%\|", capsys.readouterr().err)


def test_a_whole_redirected_run_has_no_bar_and_no_warning_of_a_library(tmp_path):
    """It prepares with TFDS, computes features, trains, saves without a score, and captions."""
    fields = CLIPS | {"cache_dir": tmp_path / "cache", "train.steps": 3}
    (folder := tmp_path / "clips").mkdir()
    rows = [f"{render(folder / f'{c}.mp4', c).name},{s},a {c} car" for c, s in SPLIT_OF.items()]
    (folder / "metadata.csv").write_text("\n".join(["file_name,split,caption", *rows]))
    run = start(
        "--config=timesformer", *flags(on_data(fields, folder)), f"--workdir={tmp_path}/run"
    )
    log = finish(run).err
    assert "Preparing 3 videos" in log and "Features of train: 0 cached" in log
    assert not re.search(r"%\||it/s|\x1b|absl|tracked_metric", log)
