"""What the offline run does when a part fails or hangs, and the figures that only a GPU gives."""

import io
import os
import subprocess
import sys
import time

import pytest

from benchmarks.offline import __main__ as offline
from benchmarks.offline import goals, runs, scale, schedule
from benchmarks.offline.bundle import ROOT
from benchmarks.offline.processes import Workspace
from benchmarks.parts import Report

# It stands in for `benchmarks.bare`, and runs the parts that it is given in turn.
TROUBLED_PARTS = """
import os, sys, time
from benchmarks.parts import Report

parts = {
    "raises": lambda: 1 / 0,
    "disagrees": lambda: {"value_error": float("nan")},
    "crashes": os.abort,
    "hangs": lambda: time.sleep(600),
    "works": lambda: {"value_error": 0.01},
}
for name in sys.argv[1:]:
    Report().run(name, parts[name])
"""


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, io.StringIO(), on_cpu=True)


def test_a_part_that_fails_crashes_or_hangs_stops_no_other(workspace, capsys, monkeypatch):
    (workspace.folder / "troubled.py").write_text(TROUBLED_PARTS)
    names, report = ["raises", "disagrees", "crashes", "hangs", "works"], Report()
    monkeypatch.setattr(schedule, "PART_SHARE", 0.01)
    deadline = time.monotonic() + 400
    schedule.Schedule(workspace, scale.TOY, report, names, deadline).relay(
        ["troubled"], names, "home", deadline
    )
    assert {name: line["ok"] for name, line in report.lines.items()} == {
        name: name == "works" for name in names
    }
    messages = capsys.readouterr().err
    assert "ZeroDivisionError" in messages and "hangs failed. It ran out of time" in messages
    with pytest.raises(SystemExit, match="Failed: raises, disagrees, crashes, hangs"):
        report.exit_if_any_failed()


def test_nothing_is_started_once_the_budget_is_spent(workspace, capsys):
    report = Report()
    late = schedule.Schedule(workspace, scale.TOY, report, schedule.PARTS, time.monotonic() - 1)
    late.run_untimed(jobs=2)
    late.run_timed()
    assert report.lines.keys() >= set(schedule.PARTS)
    assert capsys.readouterr().err.count("No time was left") == len(report.lines)
    assert not list(workspace.folder.iterdir())


def test_a_machine_without_a_gpu_is_refused_unless_it_rehearses(workspace):
    with pytest.raises(SystemExit, match=r"JAX finds no GPU.*--toy"):
        offline.describe_machine(workspace, toy=False, deadline=time.monotonic() + 600)


def test_the_first_process_opens_no_device():
    """It would take three quarters of the GPU's memory from all the others."""
    command = [sys.executable, "-m", "benchmarks.offline", "--help"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"JAX_PLATFORMS": "absent"}, check=True)


def test_the_speeds_pass_over_a_stall_and_the_minutes_count_it():
    fast = {"flop_utilisation": 0.5, "input_wait": 0.01, "examples_per_second": 1000}
    slow = {"flop_utilisation": 0.1, "input_wait": 0.9, "examples_per_second": 200}
    rows = [
        fast | {"step": 250, "seconds": 30, "val_cider": 1},
        slow | {"step": 260, "seconds": 32},
        fast | {"step": 500, "seconds": 35, "val_cider": 1},
    ]
    speeds = runs.median_speeds(rows)
    assert speeds == {"utilisation": 0.5, "input_wait": 0.01, "examples_per_second": 1000}
    minutes = runs.projected_minutes(rows)  # The paper takes 7,365 steps, here of 20 ms.
    assert minutes == {"minutes_for_50_epochs": pytest.approx(7365 * 0.02 / 60)}

    tuning, frozen, captions = goals.verdicts(
        {"fine_tuning": {"utilisation": 0.39}, "frozen": minutes}
    )
    assert "misses" in tuning and "meets" in frozen and "not measured" in captions
