"""Runs each piece of work in a process of its own, without a network and against a deadline."""

import contextlib
import itertools
import os
import re
import site
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from benchmarks.offline.bundle import ROOT
from benchmarks.parts import PartFailed

HUB_CACHE, PACKAGES = "hub", "packages"  # These are folders of the workspace.
COMPILED = re.compile(r"Finished XLA compilation of \S+ in ([\d.e-]+) sec")
# JAX_LOG_COMPILES also brings lines of these kinds, which would bury an error.
COMPILER_LOG = re.compile(
    r"(Finished (tracing|jaxpr to MLIR|XLA compilation)|Compiling \S+ with global shapes"
    r"|compilation cache (hit|miss)).*",
    re.IGNORECASE,
)


class OutOfTime(PartFailed):
    pass


@dataclass
class Process:
    popen: subprocess.Popen
    stdout: Path
    stderr: Path
    deadline: float  # By `time.monotonic`.
    began: float

    def polls(self) -> Iterator[None]:
        """Yields often while the process runs, and once after its end. Raises if it fails."""
        while self.popen.poll() is None:
            if time.monotonic() > self.deadline:
                raise OutOfTime(f"It ran out of time. Its last messages were:\n{self.tail()}")
            yield
            time.sleep(0.02)
        yield
        if status := self.popen.returncode:
            raise PartFailed(f"It exited with status {status}:\n{self.tail()}")

    def wait(self) -> str:
        """Returns what the process printed."""
        for _ in self.polls():
            pass
        return self.stdout.read_text(errors="replace")

    def lines(self) -> Iterator[str]:
        """Yields each line that the process prints, as soon as it is whole."""
        seen = 0
        for _ in self.polls():
            *whole, _ = self.stdout.read_text(errors="replace").split("\n")
            yield from whole[seen:]
            seen = len(whole)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def compile_seconds(self) -> float:
        """The time in XLA's compiler, or in reading programs from its cache."""
        return sum(map(float, COMPILED.findall(self.stderr.read_text(errors="replace"))))

    def messages(self) -> list[str]:
        """Returns the lines of stderr, without JAX's notes on what it compiles."""
        lines = self.stderr.read_text(errors="replace").splitlines()
        return [line for line in lines if line.strip() and not COMPILER_LOG.search(line)]

    def tail(self) -> str:
        return "\n".join(f"  {line[:240]}" for line in self.messages()[-8:])


class Workspace:
    """A scratch folder for all that the run writes, with the environment of its processes."""

    def __init__(self, folder: Path, log: TextIO, on_cpu: bool) -> None:
        self.folder, self._log = folder, log
        self._numbers, self._lock = itertools.count(), threading.Lock()
        paths = [str(ROOT), str(folder / PACKAGES), os.environ.get("PYTHONPATH")]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONUSERBASE": site.getuserbase(),  # It would otherwise move with HOME.
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_CACHE": str(folder / HUB_CACHE),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "JAX_LOG_COMPILES": "1",
            # By default, each process would take three quarters of the GPU's memory as it starts.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        # Some images set this, and each process would then compile the bundle's modules anew.
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        if on_cpu:
            self._environment["JAX_PLATFORMS"] = "cpu"

    @contextlib.contextmanager
    def python(self, arguments: list[str], home: str, deadline: float) -> Iterator[Process]:
        """Starts Python, and on leaving kills it with SIGKILL if it still runs.

        Processes with the same `home` share the product's cache of data and compiled programs.
        """
        if time.monotonic() > deadline:
            raise OutOfTime("No time was left for it. Raise --seconds, or pick it with --only.")
        folder, number = self.folder / "homes" / home, next(self._numbers)
        folder.mkdir(parents=True, exist_ok=True)
        stdout, stderr = folder / f"{number}.out", folder / f"{number}.err"
        with stdout.open("w") as out, stderr.open("w") as err:
            popen = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=self._environment | {"HOME": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        process = Process(popen, stdout, stderr, deadline, time.monotonic())
        try:
            yield process
        finally:
            popen.kill()
            popen.wait()
            self._record(arguments, process)

    def _record(self, arguments: list[str], process: Process) -> None:
        compiled = COMPILED.finditer(process.stderr.read_text(errors="replace"))
        lines = [
            f"$ python {' '.join(arguments)}",
            *process.messages(),
            *(found[0] for found in compiled if float(found[1]) >= 1),
            process.stdout.read_text(errors="replace"),
            f"[status {process.popen.returncode}, after {process.seconds:.0f} s]\n",
        ]
        with self._lock:
            print(*lines, sep="\n", file=self._log, flush=True)
