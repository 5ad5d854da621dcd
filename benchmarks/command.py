"""Measures the time and peak memory of a whole command, in a process of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.timing import peak_memory_gb


def train(config: str, fields: dict[str, Any], workdir: Path) -> dict[str, float]:
    """Measures `train` with this config and these overrides."""
    flags = (f"--config.{name}={value}" for name, value in fields.items())
    return capera("train", f"--config={config}", f"--workdir={workdir}", *flags)


def capera(*arguments: str | Path) -> dict[str, float]:
    """Runs `capera` with these arguments, and returns its time and peak memory."""
    command = [sys.executable, "-m", "capera_jax.main", *arguments]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"`{arguments[0]}` failed: {os.waitstatus_to_exitcode(status)}")
    return {"seconds": time.perf_counter() - start, "peak_memory_gb": peak_memory_gb(usage)}
