"""The order of the parts, and the share of the time that each may take.

Compiling takes far longer than running, and uses few cores. So all that is not timed comes first,
side by side. The timed parts then follow one at a time, the most wanted first.
"""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from benchmarks.offline.processes import OutOfTime, Process, Workspace
from benchmarks.offline.runs import all_runs
from benchmarks.offline.scale import Scale
from benchmarks.parts import PartFailed, Report, Result

# The parts of a tuple share a process, which saves their imports.
CHECKS = (
    ("check_attention", "check_masked_attention", "check_captioner", "check_siglip"),
    ("check_smolvlm", "check_dnc"),
)
TIMED = (
    "fine_tuning",
    "frozen",
    ("frames_to_text", "fine_tuning_peer", "frozen_peer"),
    "dnc",
    "lora",
    "caption",
    "index",
    ("lora_peer", "dnc_peer", "index_peer"),
)
PARTS = [
    name for group in (*CHECKS, *TIMED) for name in ([group] if isinstance(group, str) else group)
]
UNTIMED_SHARE = 0.5  # Of the budget, for all the untimed work together.
PART_SHARE = 0.25  # For one check or timed part, so that one which hangs leaves time for the rest.


class Schedule:
    def __init__(
        self,
        workspace: Workspace,
        scale: Scale,
        report: Report,
        wanted: Collection[str],
        deadline: float,
    ) -> None:
        self._workspace, self._report, self._wanted = workspace, report, wanted
        self._deadline, self._budget = deadline, deadline - time.monotonic()
        self._runs = {name: x for name, x in all_runs(workspace, scale).items() if name in wanted}
        self._broken: set[str] = set()

    def run_untimed(self, jobs: int) -> None:
        deadline = time.monotonic() + UNTIMED_SHARE * self._budget
        needs_inputs = not all(name.startswith("check_") for name in self._wanted)
        pool = ThreadPoolExecutor(jobs)
        try:
            inputs = [
                pool.submit(self._report.run, name, partial(self._generate, name, deadline))
                for name in (("checkpoints", "datasets") if needs_inputs else ())
            ]
            checks = [
                pool.submit(self.relay, ["benchmarks.bare", "--only"], names, "checks", deadline)
                for names in CHECKS
            ]
            starts = [
                pool.submit(
                    self._report.run, f"{name}_start", partial(self._start, name, inputs, deadline)
                )
                for name in self._runs
            ]
            for future in (*inputs, *checks, *starts):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def run_timed(self) -> None:
        for part in TIMED:
            if isinstance(part, tuple):
                self.relay(["benchmarks.offline.races"], part, "caption", self._deadline)
            elif part in self._runs:
                self._report.run(part, partial(self._measure, part))

    def _for_one_part(self, deadline: float) -> float:
        return min(deadline, time.monotonic() + PART_SHARE * self._budget)

    def _generate(self, name: str, deadline: float) -> Result:
        with self._workspace.python(
            ["-m", f"benchmarks.offline.{name}"], name, deadline
        ) as process:
            process.wait()
        return {"seconds": process.seconds}

    def _start(self, name: str, inputs: Sequence[Future], deadline: float) -> Result:
        """It is tried even if an input has failed, since it may not need that one."""
        for future in inputs:
            future.result()
        try:
            return self._runs[name].start(deadline)
        except PartFailed as failure:
            if not isinstance(failure, OutOfTime):  # A slow start still leaves its work cached.
                self._broken.add(name)
            raise

    def _measure(self, name: str) -> Result:
        if name in self._broken:
            raise PartFailed(f"It was not run, since {name}_start failed.")
        return self._runs[name].measure(self._for_one_part(self._deadline))

    def relay(self, command: list[str], names: Sequence[str], home: str, deadline: float) -> None:
        """Reports the lines of a module that runs these parts in turn.

        After a failure the remaining parts get a new process, since a GPU's error may be lasting.
        """
        waiting = [name for name in names if name in self._wanted]
        while waiting:
            arguments = ["-m", *command, *waiting]
            try:
                with self._workspace.python(
                    arguments, home, self._for_one_part(deadline)
                ) as process:
                    for figures in _part_lines(process):
                        self._report.add(waiting.pop(0), True, figures)
                        if not waiting:
                            return
                        process.deadline = self._for_one_part(deadline)
            except PartFailed as failure:
                self._report.fail(waiting.pop(0), failure)


def _part_lines(process: Process) -> Iterator[Result]:
    """Yields the figures of each part that succeeds, and raises at the first that does not."""
    for line in process.lines():
        if line.startswith('{"part"'):  # A library may print too.
            fields = json.loads(line)
            figures = {key: x for key, x in fields.items() if key not in ("part", "ok", "elapsed")}
            if not fields["ok"]:
                raise PartFailed(f"Its last messages were:\n{process.tail()}", figures)
            yield figures
    raise PartFailed("Its process ended without a result.")
