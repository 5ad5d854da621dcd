"""The commands of a catalogue of footage: `index` and `search`."""

import ctypes
import logging
import platform
from pathlib import Path

import click

from capera_jax.cli import options
from capera_jax.errors import InputError, printable, refuse_if

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # These are from glibc's malloc.h.
log = logging.getLogger(__name__)
_embedder = click.option("--embedder", help="The hub id or folder of the catalogue's SigLIP.")


@click.command(epilog="Example: capera index /media/card --output=flights")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=options.path)
@options.required("--output", "The catalogue's folder.", type=options.path)
@click.option("--model", help="A workdir, an export, smolvlm or smolvlm_500m.")
@click.option(
    "--captions/--nocaptions", default=True, help="--nocaptions indexes for search alone."
)
@click.option("--places/--noplaces", default=None, help="--noplaces hides where you flew.")
@_embedder
@click.option("--prune/--noprune", help="Forgets footage that has gone from the given paths.")
@options.overrides
def index(
    paths: tuple[str, ...],
    output: str,
    model: str | None,
    captions: bool,
    places: bool | None,
    embedder: str | None,
    prune: bool,
    overrides: dict[str, str],
) -> int:
    """Adds footage to a catalogue, and writes its page and maps.

    Run it again to go on or to add new files. Without a PATH, it only writes the page, the table
    and the maps again. Nothing is forgotten without --prune.
    """
    from capera_jax.catalogue import indexing
    from capera_jax.catalogue.models import ModelOptions

    refuse_if(
        not captions and (model or set(overrides) - {"cache_dir"}),
        "With --nocaptions no captioner runs, so there is no use for --model or its fields.",
    )
    refuse_if(
        not paths and (model or overrides or embedder),
        "Without a PATH no model runs, so there is no use for --model, --embedder or fields.",
    )
    refuse_if(prune and not paths, "--prune forgets footage under the given paths, so give a PATH.")
    _reuse_large_buffers()
    summary = indexing.index(
        [Path(path).expanduser() for path in paths],
        Path(output).expanduser(),
        ModelOptions(model, overrides, captions, embedder),
        places=places,
        prune=prune,
        before_loading=lambda: _keep_compiled(overrides),
    )
    print(summary)
    if summary.unreadable:
        return options.SOME_FAILED if summary.sound else InputError.exit_status
    return 0


@click.command(epilog='Example: capera search --index=flights "smoke over a forest"')
@click.argument("queries", metavar="QUERY...", nargs=-1, required=True)
@options.required("--index", "The folder that `index` wrote.", type=options.path)
@click.option("--top", type=click.IntRange(1, 10_000), default=10, help="Results for each query.")
@click.option("--camera", help="Only where the view travels this way, such as left or still.")
@click.option("--moving/--nomoving", default=None, help="Only where something, or nothing, moves.")
@click.option("--height", metavar="LOW,HIGH", help="Only these metres above take-off.")
@click.option("--speed", metavar="LOW,HIGH", help="Only these metres a second over the ground.")
@options.text_or("jsonl")
@_embedder
def search(
    queries: tuple[str, ...],
    index: str,
    top: int,
    camera: str | None,
    moving: bool | None,
    height: str | None,
    speed: str | None,
    format: str,
    embedder: str | None,
) -> None:
    """Finds the moments in a catalogue that match each query."""
    from capera_jax.catalogue import search as searching
    from capera_jax.catalogue.filters import Filter
    from capera_jax.parallel.devices import use_cpu_only

    wanted = Filter.parse(camera=camera, moving=moving, height=height, speed=speed)
    use_cpu_only()
    _keep_compiled({})
    formatted = searching.as_jsonl if format == "jsonl" else searching.as_text
    for query, hits in searching.search(Path(index).expanduser(), queries, top, embedder, wanted):
        print(formatted(query, hits), end="")
        if format == "jsonl" and (caveat := searching.caveat(query, hits)):
            log.warning("%s", printable(caveat))


COMMANDS = (index, search)


def _keep_compiled(overrides: dict[str, str]) -> None:
    from capera_jax.cli import compilation  # It imports JAX, which an idle `index` does not need.

    compilation.keep_for_config({}, overrides)


def _reuse_large_buffers() -> None:
    """Makes glibc keep large buffers, whose pages each model call would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_ARENA_MAX, 1)  # A thread's own arena holds no buffer over 64 MB.
