"""`index` with stand-ins for its models, which name and embed a shot's colour without JAX.

`python -m tests.colour_models STEP ARGUMENTS...` runs a command, and kills it at that step: an SQL
statement that is no query, or the moving or removal of a file. At its end it prints their number.
"""

import contextlib
import io
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from capera_jax.catalogue.models import Models
from capera_jax.catalogue.records import Event, Pictures
from capera_jax.catalogue.vectors import unit
from capera_jax.main import main
from capera_jax.media.video import Video
from capera_jax.report.page import encoded
from tests.cards import RGB


def _pixel(video, span):
    [frame] = video.frames([sum(span) / 2], 4, "bilinear")
    return frame[0, 0].astype(np.float32)


def _describe(models, path, spans=()):
    with Video(path) as video:
        for span in spans or [event.span for event in models.find_events(path)]:
            colour = min(RGB, key=lambda name: abs(_pixel(video, span) - RGB[name]).sum())
            question = models.method.question
            answer = "Yes." if colour in question else "No."
            yield Event(*span, answer if question else f"A {colour} field.", -1.0)


def _pictures(models, video, span):
    pixel = _pixel(video, span)
    thumbnail = encoded(Image.new("RGB", (16, 9), tuple(map(int, pixel))), "webp")
    return Pictures(np.array([sum(span) / 2]), unit(pixel[None]), thumbnail)


def colour_models(before_each=lambda: None):
    """`before_each` is called whenever a moment is about to be embedded."""

    def pictures(*arguments):
        before_each()
        return _pictures(*arguments)

    return mock.patch.multiple(Models, describe=_describe, pictures=pictures)


def killed_at(step, *arguments):
    """Returns None if the command was killed, or else how many steps it took."""
    command = [sys.executable, "-m", "tests.colour_models", *map(str, (step, *arguments))]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return None if done.returncode else int(done.stdout)


def _run_until(last, arguments):
    steps = 0

    def step(*_):
        nonlocal steps
        if (steps := steps + 1) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(*arguments, original=sqlite3.connect, **options):
        database = original(*arguments, **options)
        database.execute("PRAGMA cache_size = 1")  # So that a transaction reaches the file early.
        database.set_trace_callback(lambda sql: "SELECT" in sql[:10] or step())
        return database

    sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and step())
    with colour_models(), mock.patch("sqlite3.connect", connect):
        with contextlib.redirect_stdout(io.StringIO()):
            status = main(arguments)
        print(steps)
    return status


if __name__ == "__main__":
    sys.exit(_run_until(int(sys.argv[1]), sys.argv[2:]))
