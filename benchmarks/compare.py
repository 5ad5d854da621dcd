"""Times the whole `compare` command, with its page, on 3,000 MSR-VTT clips of 20 references."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.data import DATA
from capera_jax.annotations.readers import read_annotations

CLIPS = 3000


def write_captions(folder: Path) -> None:
    """Writes the files `references`, `a` and `b`. Each side borrows other clips' captions."""
    videos = list(read_annotations(DATA / "msrvtt").items())[: CLIPS + 2]
    captions = [video.events[0].captions for _, video in videos]
    names = [name for name, _ in videos[:CLIPS]]
    contents = {
        "references": dict(zip(names, captions, strict=False)),
        "a": {name: captions[number + 1][0] for number, name in enumerate(names)},
        "b": {name: captions[number + 2][1] for number, name in enumerate(names)},
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))


def run() -> dict[str, float]:
    """Times it with and without METEOR."""
    with tempfile.TemporaryDirectory() as folder:
        write_captions(Path(folder))
        with_meteor, scores = _timed(folder, os.environ["PATH"])
        if not scores["meteor"]:
            sys.exit("METEOR did not run. Put Java on the PATH.")
        return {"seconds": with_meteor, "seconds_without_meteor": _timed(folder, path="")[0]}


def _timed(folder: str, path: str) -> tuple[float, dict]:
    """Returns the command's time and its result. It looks for Java on `path`."""
    flags = [f"--predictions={folder}/a", f"--predictions={folder}/b", "--format=json"]
    flags += [f"--references={folder}/references", f"--output={folder}/page.html"]
    command = [sys.executable, "-m", "capera_jax.main", "compare", *flags]
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=os.environ | {"PATH": path})
    return time.perf_counter() - start, json.loads(printed)
