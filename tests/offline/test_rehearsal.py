"""The offline run at toy size. `make rehearse` gives it the image's packages and the bundle."""

import importlib.util
import json
import os
import subprocess
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from benchmarks.offline import bundle
from benchmarks.offline.schedule import PARTS

CHEAP = "--xla_cpu_parallel_codegen_split_count=1"  # Toys compile with less work in one piece.
# Every Python process of the run imports this. It refuses any use of the network, and notes it.
NO_NETWORK = """
import gc, socket, sys

gc.set_threshold(100_000)  # As in conftest.py.

def refuse(event, arguments):
    connects = event == "socket.connect" and arguments[0].family != socket.AF_UNIX
    if connects or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        with open({attempts!r}, "a") as attempts:
            print(sys.argv, event, arguments, file=attempts)
        raise OSError("There is no network.")

sys.addaudithook(refuse)
"""


def test_the_bundle_is_small_and_with_the_image_holds_all_that_we_need():
    wheels = list(bundle.FOLDER.glob("*.whl"))
    assert 0 < sum(wheel.stat().st_size for wheel in wheels) <= 55e6
    image = {canonicalize_name(x.name): x.version for x in metadata.distributions()}
    brought = dict(parse_wheel_filename(wheel.name)[:2] for wheel in wheels)
    assert not image.keys() & brought.keys(), "Run this in the image's environment: make rehearse"
    project = tomllib.loads((bundle.ROOT / "pyproject.toml").read_text())["project"]
    left_out = {"imagecodecs", "rawpy"}
    left_out |= {"basemap-data", "flask", "waitress", "xstatic-leaflet"}  # Only `serve` needs them.
    for wanted in map(Requirement, project["dependencies"]):
        if wanted.name not in left_out and (not wanted.marker or wanted.marker.evaluate()):
            assert (image | brought)[canonicalize_name(wanted.name)] in wanted.specifier, wanted
    assert not left_out & brought.keys() and not any(map(importlib.util.find_spec, left_out))


def test_every_part_passes_without_a_network(tmp_path):
    attempts, home = tmp_path / "attempts.txt", tmp_path / "home"
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK.format(attempts=str(attempts)))
    home.mkdir()
    command = [sys.executable, "-m", "benchmarks.offline", "--toy", "--seconds=7200"]
    ended = subprocess.run(
        [*command, f"--output={tmp_path}"],
        cwd=bundle.ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(home), "XLA_FLAGS": CHEAP},
        capture_output=True,
        text=True,
    )
    print(ended.stdout)
    assert ended.returncode == 0, ended.stderr
    assert not attempts.exists(), attempts.read_text()
    assert not (home / ".cache").exists(), "Random weights must never reach the user's caches."
    assert (tmp_path / "results.txt").read_text() == ended.stdout

    lines = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith('{"part"')]
    parts = {line["part"]: line for line in lines}
    assert parts.keys() >= set(PARTS)
    for name in ("check_captioner", "check_dnc", "check_smolvlm", "check_siglip"):
        assert 0 < parts[name]["gradient_error"] < 0.1
    for name in ("fine_tuning", "frozen", "dnc", "lora"):
        assert parts[name]["resumed_from_step"] == parts[f"{name}_start"]["killed_after_step"] > 0
        assert 0 <= parts[name]["input_wait"] < 1
        assert parts[f"{name}_start"]["compile_seconds"] > 0
        assert parts[f"{name}_peer"]["ratio"] > 0
    assert parts["frozen"]["minutes_for_50_epochs"] > 0
    assert parts["caption"]["events"] == parts["index"]["events"] == 3  # One flight has two shots.
    assert parts["frames_to_text"]["ratio"] > 0 and parts["index_peer"]["ratio"] > 0
