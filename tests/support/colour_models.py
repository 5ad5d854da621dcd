"""`index` with stand-ins for its models, which name and embed a shot's colour without JAX.

`python -m tests.support.colour_models STEP ARGUMENTS...` runs a command, and kills it at that
step: an SQL statement that is no query, or the moving or removal of a file.
At its end it prints their number.
"""

import contextlib
import io
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from capera_jax.catalogue.models import Models
from capera_jax.catalogue.picture_reader import PictureReader
from capera_jax.catalogue.vectors import unit
from capera_jax.inference import events
from capera_jax.inference.pipeline import Job
from capera_jax.main import main
from capera_jax.media.stream import FrameStream, requests
from capera_jax.media.video import Video
from tests.support.cards import RGB


class _ColourCaptioner:
    batch_sizes = (1, 1)

    def __init__(self, question):
        self.question = question

    def frames(self, video, span):
        return requests([sum(span) / 2], 4, "bilinear")

    def sample(self, video, span):
        [frame] = video.frames([sum(span) / 2], 4, "bilinear")
        return frame[0, 0].astype(np.float32)

    def analyse(self, pixels):
        for pixel in pixels:
            colour = min(RGB, key=lambda name: abs(pixel - RGB[name]).sum())
            answer = "Yes." if colour in self.question else "No."
            yield [(answer if self.question else f"A {colour} field.", -1.0)]


def colour_models(before_each=lambda: None):
    """`before_each` is called whenever a moment is about to be embedded."""

    def embed(frames):
        before_each()
        return unit(np.array([frame[0, 0] for frame in frames], np.float32))

    def caption_job(models, path, spans):
        finder = events.listed(spans) if spans else models.shots
        reader = _ColourCaptioner(models.method.question)
        return Job(path, lambda: FrameStream(lambda: Video(path)), finder, [reader])

    embedder = SimpleNamespace(size=4, resample="bilinear", batch_sizes=(1, 1), frames=embed)
    return mock.patch.multiple(Models, caption_job=caption_job, pictures=PictureReader(embedder))


def killed_at(step, *arguments):
    """Returns None if the command was killed, or else how many steps it took."""
    command = [sys.executable, "-m", "tests.support.colour_models", *map(str, (step, *arguments))]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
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
