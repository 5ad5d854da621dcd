"""Runs the command that a command line names, and turns its errors into an exit status."""

import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Sequence
from importlib.util import find_spec

import click

from capera_jax import __version__
from capera_jax.cli import (
    captioning,
    catalogue,
    configuration,
    messages,
    retrieval,
    scoring,
    training,
)
from capera_jax.cli.options import FIELD_FLAG
from capera_jax.errors import CaperaError, InputError, Terminated, translate_errors
from capera_jax.parallel.allocator import reuse_large_buffers

COMMANDS = [
    captioning.caption,
    *catalogue.COMMANDS,
    *training.COMMANDS,
    configuration.show_config,
    *scoring.COMMANDS,
    retrieval.recall,
]
GLOBAL_FLAGS = {"--help", "-h", "--version"}
SWITCHES = {
    name
    for command in COMMANDS
    for flag in command.params
    if isinstance(flag, click.Option) and flag.is_flag
    for name in (*flag.opts, *flag.secondary_opts)
}
# Giving one of these twice looks as if it added a second file, so it gets a warning.
NAME_ONE_FILE = (
    "--config",
    "--flight",
    "--image",
    "--index",
    "--model",
    "--output",
    "--per_clip",
    "--queries",
    "--segments",
    "--split",
)
log = logging.getLogger(__name__)


@click.group(
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, message="capera_jax %(version)s")
def capera() -> None:
    """Captions and searches drone footage, and trains and scores video captioners.

    Without a command, `train` runs. `capera COMMAND --help` lists a command's flags.
    `python -m capera_jax.main` is the same as `capera`.
    """


def standard_form(arguments: Sequence[str]) -> list[str]:
    """Rewrites a command line for click, which wants the command first and knows no fields."""
    flags: list[str] = []
    words: list[str] = []
    pending = deque(arguments)
    while pending and (word := pending.popleft()) != "--":
        if word.startswith("-") and word != "-":
            flags.append(_with_value(word, pending))
        else:
            words.append(word)
    words += pending
    if words[:1] == ["help"]:
        return [*words[1:2], "--help"]
    if not words and GLOBAL_FLAGS.issuperset(flags):
        return flags
    for name in NAME_ONE_FILE:
        if len(given := [flag for flag in flags if flag.startswith(f"{name}=")]) > 1:
            log.warning("%s is given more than once; only %s counts.", name, given[-1])
    command, *operands = words or ["train"]
    return [command, *flags, *(["--", *operands] if operands else [])]


def _with_value(flag: str, following: deque[str]) -> str:
    """Returns a flag as one word, and takes its value from the following words if it is there."""
    name, has_value, value = flag.partition("=")
    if name in SWITCHES and has_value:  # As in --places=false.
        return name if click.BOOL(value) else f"--no{name[2:]}"
    if name.startswith("--config."):
        if not has_value:  # A field that no value follows is true.
            is_bare = not following or following[0].startswith("--")
            value = "true" if is_bare else following.popleft()
        return f"{FIELD_FLAG}={name.removeprefix('--config.')}={value}"
    if has_value or name in SWITCHES | GLOBAL_FLAGS:
        return flag
    if not following:
        raise click.UsageError(f"{flag} is not a switch, and no value follows it.")
    return f"{flag}={following.popleft()}"


def main(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    messages.show_log()
    try:
        with translate_errors(), capera.make_context("capera", standard_form(arguments)) as context:
            status = capera.invoke(context) or 0
            sys.stdout.flush()  # It may be a file on a full disk.
            return status
    except click.exceptions.Exit as done:  # The help or the version has been printed.
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as usage:
        usage.show()
        return InputError.exit_status
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "capera"
        log.error("%s\nSee `%s --help`.", error.format_message(), command)
        return InputError.exit_status
    except CaperaError as error:
        log.log(logging.INFO if isinstance(error, Terminated) else logging.ERROR, "%s", error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `capera caption ... | head`.
        return 141


def run() -> None:
    """Runs this process's command line, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Captions and names may be in any script.
        # Windows would otherwise add a second carriage return to each line of a CSV.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    # A GPU's buffers are not glibc's, and its compiler's threads would have to share one arena.
    if not any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        reuse_large_buffers()
    messages.quieten_xla()
    messages.quieten_orbax()
    # SIGTERM unwinds the stack as Ctrl-C does, so that no half-written file is left.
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
    gc.freeze()  # As it exits, Python would search all that JAX has loaded for garbage, many times.
    sys.exit(status)
