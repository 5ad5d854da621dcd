"""The flags that several commands share, and the checks of their values."""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from capera_jax.errors import InputError, refuse_if
from capera_jax.storage import files

FIELD_FLAG = "--config.FIELD"  # `program` rewrites --config.a.b=1 as --config.FIELD=a.b=1.
SOME_FAILED = 3  # The exit status when some inputs could not be read and the rest were done.

overrides = click.option(
    FIELD_FLAG,
    "overrides",
    multiple=True,
    metavar="VALUE",
    callback=lambda _context, _flag, pairs: dict(pair.split("=", 1) for pair in pairs),
    help="Sets any field of the config, as in --config.decode.beam_size=4.",
)
embedder = click.option("--embedder", help="A SigLIP's hub id or folder. The default is SigLIP 2.")


def required(name: str, help: str, **settings: Any) -> Callable[[Any], Any]:
    """Declares a flag that must have a value. An unset shell variable would give an empty one."""

    def refuse_empty(context: click.Context, flag: click.Parameter, value: Any) -> Any:
        if not value:
            raise click.MissingParameter(ctx=context, param=flag)
        return value

    return click.option(name, required=True, callback=refuse_empty, help=help, **settings)


def text_or(other: str) -> Callable[[Any], Any]:
    """Declares a --format flag that chooses between plain text and one other format."""
    choices = click.Choice(["text", other])
    return click.option("--format", type=choices, default="text", help="How to print the result.")


def path(name: str) -> str:
    """Returns the name of a file or folder on this machine, and refuses a URL."""
    command = click.get_current_context().info_name
    refuse_if("://" in name, f"`{command}` takes files on this machine, not {name}. Copy it here.")
    return name


def replaceable_file(flag: str, name: str, *markers: str) -> Path:
    """Returns the path to write, unless a file that has none of our markers is in the way."""
    target = files.expanded(name)
    if files.is_foreign(target, *markers):
        raise InputError(
            f"{name} exists, and this command did not write it. Choose another {flag}."
        )
    return target.resolve()


def on_many_hosts(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command run as one job of several processes, of which only the leader prints."""

    @click.option("--coordinator", metavar="HOST:PORT", help="Where a job's processes meet.")
    @click.option("--num_processes", type=int, help="How many processes the job has.")
    @click.option("--process_id", type=int, help="The number of this process, from 0.")
    @functools.wraps(command)
    def joined(
        coordinator: str | None, num_processes: int | None, process_id: int | None, **flags: Any
    ) -> None:
        from capera_jax.parallel import hosts

        with contextlib.ExitStack() as stack:
            if hosts.join(coordinator, num_processes, process_id) and not hosts.is_leader():
                logging.getLogger("capera_jax").setLevel(logging.ERROR)
                stack.enter_context(contextlib.redirect_stdout(None))
            command(**flags)

    return joined
