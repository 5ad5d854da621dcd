"""Runs the code of a released commit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT


def check_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks the commit {commit}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def carry_out(code, actions):
    """Has the release in the folder `code` do the actions of write.py, and returns its stdout."""
    # With -c the current folder comes first on the path, so the release is what gets imported.
    program = [sys.executable, "-c", Path(__file__).with_name("write.py").read_text()]
    script = json.dumps(actions, default=str)
    done = subprocess.run(program, cwd=code, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
