"""Measures the time and peak memory of a whole command, in a process of its own."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.timing import peak_memory_gb


def flags(fields: dict[str, Any]) -> list[str]:
    """Returns the flags that set these fields of a config."""
    return [f"--config.{name}={value}" for name, value in fields.items()]


def train(config: str, fields: dict[str, Any], workdir: Path) -> dict[str, float]:
    """Measures `train` with this config and these overrides."""
    return capera("train", f"--config={config}", f"--workdir={workdir}", *flags(fields))


def capera(*arguments: str | Path) -> dict[str, float]:
    """Runs `capera` with these arguments, and returns its time and peak memory."""
    seconds, usage = python("-m", "capera_jax.main", *arguments)
    return {"seconds": seconds, "peak_memory_gb": peak_memory_gb(usage)}


def python(*arguments: str | Path, **options: Any) -> tuple[float, resource.struct_rusage]:
    """Runs Python with these options of `Popen`, and returns its time and what it used."""
    command = [sys.executable, *arguments]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr, **options).pid, 0)
    if status:
        said = " ".join(map(str, arguments[:3]))
        sys.exit(f"`python {said}` failed: {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - start, usage
