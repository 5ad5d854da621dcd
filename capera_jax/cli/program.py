"""From a command line to one command, and from errors to an exit status."""

import contextlib
import difflib
import inspect
import io
import logging
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from capera_jax.cli import flags, messages
from capera_jax.cli.commands import COMMANDS, ON_MANY_HOSTS
from capera_jax.errors import CaperaError, InputError, Terminated, translate_errors

HOST_FLAGS = ("coordinator", "num_processes", "process_id")
SPELLINGS = {"paths": "PATH...", "queries": "QUERY...", "overrides": "--config.FIELD"}
log = logging.getLogger(__name__)


def spelled(name: str) -> str:
    return SPELLINGS.get(name, f"--{name}")


def takes(command: Callable[..., Any]) -> dict[str, bool]:
    """A command's parameters are its flags. Each is given with whether it is needed."""
    parameters = inspect.signature(command).parameters
    return {name: p.default is inspect.Parameter.empty for name, p in parameters.items()}


def usage() -> str:
    parts = ["usage: capera [COMMAND] [FLAGS]      (or: python -m capera_jax.main ...)"]
    for name, command in COMMANDS.items():
        shown = [
            spelled(f) if needed else f"[{spelled(f)}]" for f, needed in takes(command).items()
        ]
        description = textwrap.indent(inspect.getdoc(command) or "", " " * 10)
        parts.append(f"{name:<10}{' '.join(shown)}\n{description}")
    defined = flags.define()
    parts.append(
        "\n".join(f"--{name:<15}{' '.join(defined[name].help.split())}" for name in defined)
    )
    parts.append(
        "--config.a.b=VALUE sets any field of the config. The last three flags are for "
        f"{', '.join(ON_MANY_HOSTS)}."
    )
    return "\n\n".join(parts)


def check_flags(name: str, given: Mapping[str, Any]) -> None:
    wanted = takes(COMMANDS[name])
    problems = [f"takes no {spelled(flag)}" for flag in given if flag not in wanted]
    problems += [
        f"needs {spelled(flag)}" for flag in wanted if wanted[flag] and not given.get(flag)
    ]
    if problems:
        raise InputError(f"`{name}` {problems[0]}. `capera --help` has examples.")


def dispatch(arguments: Sequence[str]) -> int:
    words, given = flags.parse(arguments)
    name, *rest = words or ["train"]
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1) or COMMANDS
        raise InputError(f"There is no command {name!r}. Did you mean {' or '.join(close)}?")
    if rest:
        given["queries" if "queries" in takes(COMMANDS[name]) else "paths"] = rest
    address = [given.pop(flag, None) for flag in HOST_FLAGS if name in ON_MANY_HOSTS]
    check_flags(name, given)
    with contextlib.ExitStack() as stack:
        if address:
            from capera_jax.parallel import hosts

            if hosts.join(*address) and not hosts.is_leader():
                logging.getLogger("capera_jax").setLevel(logging.ERROR)
                stack.enter_context(contextlib.redirect_stdout(None))
        return COMMANDS[name](**given) or 0


def main(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    if not arguments:
        print(usage(), file=sys.stderr)
        return InputError.exit_status
    if {"--help", "-h"} & set(arguments) or arguments[0] == "help":
        print(usage())
        return 0
    messages.show_log()
    try:
        with translate_errors():
            status = dispatch(arguments)
            sys.stdout.flush()  # It may be a file on a full disk.
            return status
    except CaperaError as error:
        log.log(logging.INFO if isinstance(error, Terminated) else logging.ERROR, "%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `capera caption ... | head`.
        return 141


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Captions and names are in any script.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    messages.quieten_orbax()
    # As Ctrl-C does, so that no half-written file is left. The training loop saves first.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(Terminated.exit_status))
    try:
        status = main(sys.argv[1:])
    except Exception:
        traceback.print_exc()
        status = 1
    try:
        sys.stdout.flush()
    except OSError:  # The status says so already, and Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if hosts := sys.modules.get("capera_jax.parallel.hosts"):
        hosts.leave(status)
    sys.exit(status)
