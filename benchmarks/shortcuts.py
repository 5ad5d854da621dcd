"""Scores the default captions of MSR-VTT's test clips against those made with no shortcut.

The exact side computes in float32, and encodes all of its frames even if they look alike. Each clip
is captioned as a whole, and `compare` gives the paired interval.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import capera_jax
from benchmarks.data import DATA
from capera_jax.annotations.readers import read_annotations

CLIPS = 120


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clips", type=int, default=CLIPS, help="The first so many, by name.")
    parser.add_argument("--output", type=Path, help="Keeps the captions in this folder.")


def captions(paths: list[Path], overrides: dict[str, str]) -> dict[str, str]:
    rows = capera_jax.load(overrides=overrides).caption(paths, window=0)
    return {f"test/{path.name}": row.caption for path, row in zip(paths, rows, strict=True)}


def compared(contents: dict[str, dict], folder: Path) -> dict:
    """Writes the files `default`, `exact` and `references`, and returns what `compare` says."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    flags = [f"--predictions={folder}/{name}.json" for name in ("exact", "default")]
    flags += [f"--references={folder}/references.json", "--format=json"]
    command = [sys.executable, "-m", "capera_jax.main", "compare", *flags]
    return json.loads(subprocess.check_output(command))


def run(clips: int = CLIPS, output: Path | None = None) -> dict[str, float]:
    paths = sorted((DATA / "msrvtt/test").iterdir())[:clips]
    default = captions(paths, {})
    with mock.patch("capera_jax.inference.caption_reader.look_alike", return_value=False):
        exact = captions(paths, {"dtype": "float32"})
    videos = read_annotations(DATA / "msrvtt")
    references = {name: videos[name].events[0].captions for name in exact}
    with tempfile.TemporaryDirectory() as scratch:
        contents = {"default": default, "exact": exact, "references": references}
        cider = compared(contents, output or Path(scratch))["cider"]
    low, high = cider["interval"]
    return {
        "exact_cider": cider["a"],
        "default_cider": cider["b"],
        "difference_from": low,
        "difference_to": high,
        "same_captions": sum(default[name] == exact[name] for name in exact) / len(exact),
    }
