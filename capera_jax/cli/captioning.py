"""The `caption` command."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

import capera_jax
from capera_jax.cli import options
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.inference.captions import Caption
from capera_jax.inference.transcripts import FORMATS, SUBTITLES, optional_columns, transcript
from capera_jax.storage import files

ALL_FORMATS = (*FORMATS, "html")
log = logging.getLogger(__name__)


@click.command(epilog='Example: capera caption flight.mp4 --prompt="Is there smoke?"')
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=options.path)
@click.option("--model", help="A workdir, an export, smolvlm or smolvlm_500m.")
@click.option("--prompt", multiple=True, help="What to ask about each event. It may be repeated.")
@click.option("--format", type=click.Choice(ALL_FORMATS), help="By default, --output's suffix.")
@click.option("--output", type=options.path, help="The file to write, in place of stdout.")
@click.option("--overwrite/--nooverwrite", help="Replaces --output if it exists.")
@click.option("--window", type=float, help="The seconds for each caption; 0 is a whole file.")
@click.option("--segments", type=options.path, help="auto, or a JSON file of the events.")
@options.overrides
def caption(
    paths: tuple[str, ...],
    model: str | None,
    prompt: tuple[str, ...],
    format: str | None,
    output: str | None,
    overwrite: bool,
    window: float | None,
    segments: str | None,
    overrides: dict[str, str],
) -> int:
    """Captions videos, photos, folders or feature files.

    Without --model it uses SmolVLM2, which is downloaded the first time.
    """
    from capera_jax.cli import compilation
    from capera_jax.cli.output import Tally, check_target, write
    from capera_jax.config.config_files import DEFAULT_MODEL, is_config
    from capera_jax.config.settings import check_window
    from capera_jax.inference.model_folder import ModelFolder

    target = files.expanded(output) if output else None
    format = format or _format_of(target)
    if target:
        check_target(target, overwrite)
    if window is not None:
        check_window(window)
    if segments and window is not None:
        raise InputError("Give either --segments or --window: segments take the windows' place.")
    model = str(DEFAULT_MODEL) if model is None else model
    # A mistyped name is to be reported before a long download, not after it.
    if is_config(model) and not any(files.expanded(path).exists() for path in paths):
        raise InputError(f"{first_few(paths)}: No such file or directory.")

    if len(prompt) == 1:
        overrides = {**overrides, "vlm.prompt": prompt[0]}
    compilation.keep_for_model(model, overrides)
    captioner = capera_jax.load(model, overrides=overrides)
    found = captioner.find(paths)
    footage = [path for path in found if path not in found.unreadable]
    if format in SUBTITLES and len(footage) > 1:
        raise InputError(f"Subtitles belong to one video, not {len(footage)}. Use --format=jsonl.")
    if target and target.exists():
        inputs = [*found, Path(segments or ""), *ModelFolder(model).model_files]
        is_input = any(target.resolve() == files.local(path).resolve() for path in inputs)
        refuse_if(is_input, f"{target} is one of the files to read. Choose another --output.")

    tally = Tally(len(found))
    several = prompt if len(prompt) > 1 else None
    rows = captioner.stream(
        found, window=window, segments=segments or None, prompt=several, on_error=tally.report
    )
    rows = tally.count(rows)
    columns = optional_columns(footage, _asks(model, overrides, prompt)) if format == "csv" else ()
    texts = _page(rows, model, overrides) if format == "html" else transcript(rows, format, columns)
    write(texts, target, overwrite, tally)
    if not_read := found.not_read(tally.failed):
        log.info("%s", not_read)
    if tally.failed:
        return options.SOME_FAILED if tally.captions else InputError.exit_status
    return 0


def _format_of(target: Path | None) -> str:
    """Returns the format that the output file's suffix names, or else plain text."""
    suffix = target.suffix.lower().lstrip(".") if target else ""
    if suffix not in (*ALL_FORMATS, "", "txt", "log"):
        others = ", ".join(ALL_FORMATS[1:])
        log.warning("%s gets plain text. --format also takes %s.", target, others)
    return suffix if suffix in ALL_FORMATS else "text"


def _asks(model: str, overrides: dict[str, str], prompts: tuple[str, ...]) -> bool:
    """Returns whether the rows may have a `prompt` or a `probability`."""
    from capera_jax.inference.answers.questions import Kind, understand
    from capera_jax.inference.model_folder import model_settings

    prompt = overrides.get("vlm.prompt") or model_settings(model).vlm.prompt
    return len(prompts) > 1 or understand(prompt).kind is not Kind.OPEN


def _page(captions: Iterable[Caption], model: str, overrides: dict[str, str]) -> Iterator[str]:
    from capera_jax.config.reading import with_overrides
    from capera_jax.inference.flight_page import flight_page
    from capera_jax.inference.model_folder import model_settings

    settings = model_settings(model)
    if rows := list(captions):
        yield flight_page(rows, with_overrides(settings, overrides).data.fps)
