"""The command line: flags to one command, and errors to an exit status."""

import contextlib
import difflib
import io
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from absl import flags
from tqdm import tqdm

from capera_jax.cli import commands
from capera_jax.errors import CaperaError, InputError, own_errors

USAGE = """\
usage: capera [COMMAND] [FLAGS]      (or: python -m capera_jax.main ...)

train     --config=C [--workdir=W] [--profile=FIRST:LAST]            (the default command)
          Prepares the data, trains or resumes, and scores the best checkpoint.
            capera --config=demo
prepare   --config=C
          Builds the data set and the feature cache.
            capera prepare --config=timesformer --config.data.source=data/capera
evaluate  --model=M [--checkpoint=best|latest|STEP] [--split=S] [--follow] [--output=DIR]
          Scores a model, or with --follow each new checkpoint of a running job.
            capera evaluate --model=runs/demo --config.decode.beam_size=4
caption   --model=M PATH... [--format=text|jsonl|srt|vtt|html] [--output=F] [--overwrite]
          [--window=SECONDS] [--segments=F]
          Captions videos, photos, folders or .npy features.
            capera caption --model=runs/timesformer flight.mp4 --output=flight.vtt
score     --predictions=P --references=R [--references=R2] [--split=S]
          [--protocol=corpus|activitynet] [--format=json]
          Scores anyone's predictions.
            capera score --predictions=test.json --references=CapERA_DATASET_test.json
export    --model=W --output=DIR [--checkpoint=best|latest|STEP]
          Writes a model folder that needs nothing else.
            capera export --model=runs/demo --output=demo_model
sweep     --config=C [--workdir=W] [--seeds=0,1,2]
          Runs a table's experiments and prints the table.
            capera sweep --config=table3
plan      --config=C --devices=N
          Computes each device's memory and each step's traffic, without the hardware.
            capera plan --config=timesformer_pod --devices=64

C is a Python file or the name of a packaged config. Set any field as --config.a.b=VALUE.
M is a workdir or an export. Outside TPU pods and Slurm, join several hosts with
--coordinator=HOST:PORT --num_processes=N --process_id=I.
"""

# Each command, the flags that it needs, and those that it may take.
COMMANDS: dict[str, tuple[Callable[..., int | None], list[str], list[str]]] = {
    "train": (commands.train, ["config"], ["workdir", "profile", "overrides"]),
    "prepare": (commands.prepare, ["config"], ["overrides"]),
    "evaluate": (
        commands.evaluate,
        ["model"],
        ["checkpoint", "split", "follow", "output", "overrides"],
    ),
    "caption": (
        commands.caption,
        ["model", "paths"],
        ["format", "output", "overwrite", "window", "segments", "overrides"],
    ),
    "score": (commands.score, ["predictions", "references"], ["split", "protocol", "format"]),
    "sweep": (commands.sweep, ["config"], ["workdir", "seeds", "overrides"]),
    "export": (commands.export, ["model", "output"], ["checkpoint", "overrides"]),
    "plan": (commands.plan, ["config", "devices"], ["overrides"]),
}
ON_MANY_HOSTS = ("train", "prepare", "evaluate", "sweep")
HOST_FLAGS = ("coordinator", "num_processes", "process_id")
SPELLINGS = {"paths": "PATH", "overrides": "--config.FIELD"}


def define_flags() -> flags.FlagValues:
    """Our flags, apart from the many that libraries add to absl's global ones."""
    values = flags.FlagValues()
    for name in ("config", "workdir", "model", "checkpoint", "split", "output", "format"):
        flags.DEFINE_string(name, None, name, values)
    for name in ("segments", "predictions", "protocol", "profile", "coordinator"):
        flags.DEFINE_string(name, None, name, values)
    for name in ("devices", "num_processes", "process_id"):
        flags.DEFINE_integer(name, None, name, flag_values=values)
    flags.DEFINE_multi_string("references", None, "references", values)
    flags.DEFINE_list("seeds", None, "seeds", values)
    flags.DEFINE_float("window", None, "window", flag_values=values)
    for name in ("overwrite", "follow"):
        flags.DEFINE_boolean(name, None, name, values)
    return values


def split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Takes out each --config.a.b=VALUE, which may also be written with a space."""
    overrides, others, rest = {}, [], list(arguments)
    while rest:
        argument = rest.pop(0)
        if not argument.startswith("--config."):
            others.append(argument)
            continue
        name, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "True"
        overrides[name] = value
    return overrides, others


def dispatch(arguments: Sequence[str]) -> int:
    overrides, others = split_overrides(arguments)
    values = define_flags()
    try:
        words = values(["capera", *others])[1:]
    except flags.Error as error:
        raise InputError(f"{error}\n`capera --help` lists the flags.") from error
    name, *paths = words or ["train"]
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1) or COMMANDS
        raise InputError(f"There is no command {name!r}. Did you mean {' or '.join(close)}?")
    command, needed, optional = COMMANDS[name]
    given = {flag: values[flag].value for flag in values if values[flag].present}
    given |= {key: value for key, value in (("paths", paths), ("overrides", overrides)) if value}
    address = [given.pop(flag, None) for flag in HOST_FLAGS] if name in ON_MANY_HOSTS else None
    problems = [("takes no", key) for key in given if key not in needed + optional]
    for problem, key in problems + [("needs", key) for key in needed if not given.get(key)]:
        spelling = SPELLINGS.get(key, f"--{key}")
        raise InputError(f"`{name}` {problem} {spelling}. `capera --help` has examples.")
    if name in ("caption", "score"):
        named = [*paths, *(values["references"].value or ())]
        named += [given.get(flag, "") for flag in ("predictions", "segments", "output")]
        for url in filter(lambda word: "://" in word, named):
            raise InputError(f"`{name}` takes files on this machine, not {url}. Copy it yourself.")
    if address is None:
        return command(**given) or 0
    from capera_jax import hosts

    hosts.join(*address)
    if hosts.leads():
        return command(**given) or 0
    logging.getLogger("capera_jax").setLevel(logging.ERROR)
    with contextlib.redirect_stdout(None):
        return command(**given) or 0


class AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    if not arguments or {"--help", "-h"} & set(arguments) or arguments[0] == "help":
        print(USAGE, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else InputError.exit_status
    log = logging.getLogger("capera_jax")
    log.handlers, log.propagate = [AboveProgressBars()], False
    log.setLevel(logging.INFO)
    flags.FLAGS.mark_as_parsed()  # Grain and Orbax read absl's global flags.
    try:
        with own_errors():
            return dispatch(arguments)
    except CaperaError as error:
        log.log(logging.INFO if error.exit_status == 143 else logging.ERROR, "%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `capera caption ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Captions and names are in any script.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    if hosts := sys.modules.get("capera_jax.hosts"):
        hosts.leave(status)
    sys.exit(status)


if __name__ == "__main__":
    run()
