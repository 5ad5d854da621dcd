"""Runs the whole product on one GPU with random weights at full size, and prints its speed.

It needs no network, and no data. Each part prints a line of JSON when it ends, and one that fails
stops no other. docs/offline.md explains the figures.
"""

import argparse
import json
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from benchmarks.offline import bundle, goals, scale
from benchmarks.offline.processes import PACKAGES, Workspace
from benchmarks.offline.schedule import PARTS, Schedule
from benchmarks.parts import PartFailed, Report, add_only_flag
from capera_jax.parallel.threads import cores

VERSIONS = {"jax", "flax", "optax", "orbax-checkpoint", "protobuf", "torch", "transformers"}
PROBE = "import jax; device = jax.devices()[0]; print(device.platform, device.device_kind)"


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    add_only_flag(parser, PARTS)
    parser.add_argument("--seconds", type=float, default=570, help="the time budget (%(default)s)")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("runs/offline"),
        help="the folder in which results.txt and log.txt are added to (%(default)s)",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=max(cores() // 2, 1),
        help="how many processes prepare and compile at once (half of the cores)",
    )
    parser.add_argument("--toy", action="store_true", help="rehearse on the CPU, with tiny models")
    options = parser.parse_args(arguments)
    if options.jobs < 1 or not options.seconds > 0:
        parser.error("--jobs and --seconds must be positive.")
    return options


def installed_version(name: str) -> str | None:
    return next((package.version for package in metadata.distributions(name=name)), None)


def describe_machine(workspace: Workspace, toy: bool, deadline: float) -> dict:
    """Another process asks for the device, so that this one holds none of its memory."""
    try:
        with workspace.python(["-c", PROBE], "probe", deadline) as process:
            platform, kind = process.wait().splitlines()[-1].split(" ", 1)
    except PartFailed as failure:
        sys.exit(f"JAX did not start. {failure}")
    if not toy and platform != "gpu":
        sys.exit(f"JAX finds no GPU, only {kind}. To rehearse on the CPU, add --toy.")
    versions = {name: installed_version(name) for name in sorted(VERSIONS)}
    return {"device": kind, "cores": cores(), "toy": toy} | versions


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    deadline = time.monotonic() + options.seconds
    options.output.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="capera_offline_") as scratch,
        (options.output / "results.txt").open("a") as results,
        (options.output / "log.txt").open("a") as log,
    ):

        def show(line: str) -> None:
            for stream in (sys.stdout, results):
                print(line, file=stream, flush=True)

        report, workspace = Report(show), Workspace(Path(scratch), log, on_cpu=options.toy)
        bundle.install(workspace.folder / PACKAGES)
        show(json.dumps(describe_machine(workspace, options.toy, deadline)))
        size = scale.TOY if options.toy else scale.FULL
        schedule = Schedule(workspace, size, report, options.only or PARTS, deadline)
        schedule.run_untimed(options.jobs)
        schedule.run_timed()
        for verdict in goals.verdicts(report.lines):
            show(verdict)
        if options.toy:
            show("This was a rehearsal with toys, so its figures say nothing about the goals.")
    report.exit_if_any_failed()


if __name__ == "__main__":
    main(sys.argv[1:])
