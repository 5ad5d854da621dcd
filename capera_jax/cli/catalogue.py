"""The commands of a catalogue of footage: `index`, `search` and `serve`."""

import contextlib
import logging
import os
import sys
from functools import partial
from typing import Any

import click

import capera_jax
from capera_jax.cli import options
from capera_jax.errors import InputError, printable, refuse_if
from capera_jax.storage.files import expanded

log = logging.getLogger(__name__)
_index = options.required("--index", "The folder that `index` wrote.", type=options.path)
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
@click.option("--ray", metavar="ADDRESS", help="Runs on a Ray cluster: local, auto or HOST:PORT.")
@click.option("--ray_resources", metavar="GPU=1,CPU=8", help="What each of Ray's workers takes.")
@options.overrides
def index(
    paths: tuple[str, ...],
    output: str,
    model: str | None,
    captions: bool,
    places: bool | None,
    embedder: str | None,
    prune: bool,
    ray: str | None,
    ray_resources: str | None,
    overrides: dict[str, str],
) -> int:
    """Adds footage to a catalogue, and writes its page and maps.

    Run it again to go on or to add new files. Without a PATH, it only writes the page, the table
    and the maps again. Nothing is forgotten without --prune.
    """
    refuse_if(
        embedder and not paths, "Without a PATH no model runs, so there is no use for --embedder."
    )
    catalogue = capera_jax.Catalogue(
        output, embedder=embedder, on_load=partial(_keep_compiled, overrides)
    )
    with contextlib.redirect_stdout(sys.stderr):  # Ray prints there when it loses a worker.
        summary = catalogue.index(
            paths,
            model=model,
            overrides=overrides,
            captions=captions,
            places=places,
            prune=prune,
            ray=ray,
            ray_resources=ray_resources,
        )
    print(summary)
    if summary.unreadable:
        return options.SOME_FAILED if summary.sound else InputError.exit_status
    return 0


@click.command(epilog='Example: capera search --index=flights "smoke over a forest"')
@click.argument("queries", metavar="[QUERY]...", nargs=-1)
@_index
@click.option("--image", type=options.path, help="Searches by this picture, in place of words.")
@click.option("--like", type=int, metavar="ID", help="Searches for more like this hit.")
@click.option("--top", type=click.IntRange(1, 10_000), default=10, help="Results for each query.")
@click.option("--after", metavar="DATE", help="Only what was filmed on this ISO date or later.")
@click.option("--before", metavar="DATE", help="Only what was filmed on this ISO date or earlier.")
@click.option("--near", metavar="LAT,LON,METRES", help="Only within this distance of a place.")
@click.option("--flight", metavar="FILE", help="Only in this file, or in this folder.")
@click.option("--mark", help="Only the moments that are confirmed, rejected or unmarked.")
@click.option("--camera", help="Only where the view travels this way, such as left or still.")
@click.option("--moving/--nomoving", default=None, help="Only where something, or nothing, moves.")
@click.option("--height", metavar="LOW,HIGH", help="Only these metres above take-off.")
@click.option("--speed", metavar="LOW,HIGH", help="Only these metres a second over the ground.")
@click.option(
    "--export", metavar="FOLDER", type=options.path, help="Writes clips and stills to send."
)
@click.option("--places/--noplaces", help="--places puts coordinates in the export.")
@options.text_or("jsonl")
@_embedder
def search(
    queries: tuple[str, ...],
    index: str,
    image: str | None,
    like: int | None,
    top: int,
    export: str | None,
    places: bool,
    format: str,
    embedder: str | None,
    **conditions: Any,
) -> int:
    """Finds the moments in a catalogue that match each query.

    With filters and no query, it lists the moments that pass them, the newest flight first.
    """
    from capera_jax.catalogue.hits import as_jsonl

    if not queries and all(flag is None for flag in (image, like, *conditions.values())):
        raise click.UsageError("Say what to look for: a QUERY, --image, --like or a filter.")
    refuse_if(places and export is None, "--places is for --export, so give that a folder.")
    refuse_if(export == "", "--export needs the name of a folder.")
    if export:
        from capera_jax.catalogue.export import check_free

        check_free(expanded(export))
    catalogue = capera_jax.Catalogue(index, embedder=embedder, on_load=_search_on_cpu)
    asked: list[str | None] = [*queries] or [None]
    results = [catalogue.search(one, top, image=image, like=like, **conditions) for one in asked]
    for hits in results:
        print(as_jsonl(hits) if format == "jsonl" else hits, end="")
        if format == "jsonl" and hits.caveat:
            log.warning("%s", printable(hits.caveat))
    if not export:
        return 0
    exported = catalogue.export([hit for hits in results for hit in hits], export, places=places)
    log.info("%s", exported)
    return options.SOME_FAILED if exported.missing else 0


@click.command(epilog="Example: capera serve --index=flights")
@_index
@click.option(
    "--port", type=click.IntRange(0, 65535), help="The default is 8347, or else any free port."
)
@_embedder
def serve(index: str, port: int | None, embedder: str | None) -> None:
    """Serves a catalogue as an app for your browser.

    It prints the address, which only this computer can reach, and runs until you press Ctrl-C.
    """
    from capera_jax.catalogue.app.server import Server

    server = Server(capera_jax.Catalogue(index, embedder=embedder, on_load=_search_on_cpu), port)
    with contextlib.suppress(KeyboardInterrupt, SystemExit):  # These are its normal end.
        log.info("Open this address in your browser, and press Ctrl-C here to stop:")
        print(server.address, flush=True)
        server.run()
    os._exit(0)  # Python would wait for a model that is still loading, or crash in its thread.


COMMANDS = (index, search, serve)


def _search_on_cpu() -> None:
    """Leaves any accelerator to `index`, which may be running."""
    from capera_jax.parallel.devices import use_cpu_only

    use_cpu_only()
    _keep_compiled({})


def _keep_compiled(overrides: dict[str, str]) -> None:
    from capera_jax.cli import compilation  # It imports JAX, which an idle `index` does not need.

    compilation.keep_for_config({}, overrides)
