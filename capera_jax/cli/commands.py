"""What each command prints. Each imports what it needs, so that none waits for another's."""

import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from capera_jax import files
from capera_jax.errors import InputError, MediaError
from capera_jax.report.transcripts import FORMATS, SUBTITLES, Caption

Overrides = Mapping[str, str] | None
SOME_FAILED = 3
MOST_DEVICES = 2048
log = logging.getLogger(__name__)


def _config(name: str, overrides: Overrides) -> Any:
    from capera_jax.runs.config import assign, check, get_config

    config = get_config(name)
    if "rows" in config:
        raise InputError(
            f"{name} is a table of experiments. Run it with: capera sweep --config={name}"
        )
    check(assign(config, overrides or {}))
    return config


def _workdir(config: str, workdir: str | None) -> Path:
    return files.location(workdir or Path("runs", Path(config).stem))


def _keep_compiled(config: Any) -> None:
    """Turns JAX's persistent compilation cache on, unless the user has seen to it."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError):  # A model can caption where nothing can be written.
        (folder := files.location(config.cache_dir) / "compiled").mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        if files.in_bucket(folder):  # XLA would keep a GPU's tuning there too, and knows no gs://.
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _trained(model: str, checkpoint: str, overrides: Overrides) -> Any:
    from capera_jax.runs.trained import Trained

    trained = Trained(model, checkpoint, overrides)
    _keep_compiled(trained.config)
    return trained


def train(
    config: str, workdir: str | None = None, profile: str | None = None, overrides: Overrides = None
) -> None:
    resolved, traced = _config(config, overrides), range(0)
    if profile is not None:
        window = re.fullmatch(r"(\d+):(\d+)", profile)
        if not (traced := range(int(window[1]), int(window[2]) + 1) if window else traced):
            raise InputError(
                f"--profile names steps as FIRST:LAST, such as 20:25, not {profile!r}."
            )
    from capera_jax.runs import experiment
    from capera_jax.runs import scorer as scores

    _keep_compiled(resolved)
    results = experiment.train(resolved, _workdir(config, workdir), traced)
    for result in list(results.values())[-1:]:
        print(scores.samples(result.predictions, 6), end="\n\n")
    if results:
        print("\n\n".join(scores.summary(result.scores) for result in results.values()))


def prepare(config: str, overrides: Overrides = None) -> None:
    resolved = _config(config, overrides)
    from capera_jax.runs import experiment

    _keep_compiled(resolved)
    dataset = experiment.prepare(resolved)
    for name, split in dataset.splits.items():
        print(
            f"{name}: {len(split):,} videos, {split.event_counts.sum():,} events, "
            f"{split.caption_counts.sum():,} captions, "
            f"{len(dataset.left_out.get(name, ())):,} videos left out"
        )


def evaluate(
    model: str,
    checkpoint: str | None = None,
    split: str | None = None,
    follow: bool = False,
    output: str | None = None,
    overrides: Overrides = None,
) -> None:
    if follow and checkpoint:
        raise InputError("Give either --follow or --checkpoint: following takes each new one.")
    from capera_jax.runs.evaluation import evaluate
    from capera_jax.runs.scorer import summary

    trained = _trained(model, checkpoint or "best", overrides)
    folder, split = (
        files.location(output) if output else None,
        split or ("val" if follow else "test"),
    )
    for scores in evaluate(trained, split, folder, follow):
        print(summary(scores), end="\n\n" if follow else "\n", flush=True)


def export(model: str, output: str, checkpoint: str = "best", overrides: Overrides = None) -> None:
    trained = _trained(model, checkpoint, overrides)
    trained.export(output)
    print(f"Exported step {trained.step:,} to {output}")


def plan(config: str, devices: int, overrides: Overrides = None) -> None:
    resolved = _config(config, overrides)
    if not 0 < devices <= MOST_DEVICES:
        raise InputError(f"--devices must be from 1 to {MOST_DEVICES:,}, not {devices}.")
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    from capera_jax.runs.plan import plan

    print(plan(resolved))


def caption(
    model: str,
    paths: Sequence[str],
    format: str | None = None,
    output: str | None = None,
    overwrite: bool = False,
    window: float | None = None,
    segments: str | None = None,
    overrides: Overrides = None,
) -> int:
    target = Path(output).expanduser() if output else None
    suffix = target.suffix.lower().lstrip(".") if target else ""
    choices = [*FORMATS, "html"]
    format = format or (suffix if suffix in choices else "text")
    if format not in choices:
        raise InputError(f"There is no format {format!r}. Choose from {', '.join(choices)}.")
    if target and target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another --output, or add --overwrite.")
    if segments and window is not None:
        raise InputError("Give either --segments or --window: segments take the windows' place.")

    from capera_jax.annotations.segments import SegmentsFile
    from capera_jax.runs.captioner import Captioner

    listed = SegmentsFile(segments) if segments else None
    captioner = Captioner(_trained(model, "best", overrides))
    found = captioner._find(paths)
    if format in SUBTITLES and len(found) > 1:
        raise InputError(f"Subtitles belong to one video, not {len(found)}. Use --format=jsonl.")
    if target and target.resolve() in [path.resolve() for path in found]:
        raise InputError(f"{target} is one of the files to caption. Choose another --output.")

    failed, written = [], 0

    def rows() -> Iterator[Caption]:
        for path in found:
            try:
                yield from captioner._stream(path, window, listed)
            except MediaError as error:
                log.error("%s", error)
                failed.append(path)

    def texts() -> Iterator[str]:
        if format != "html":
            yield from (FORMATS[format](row, number) for number, row in enumerate(rows(), 1))
        elif captions := list(rows()):
            from capera_jax.report.flight import flight_page

            yield flight_page(captions)

    with contextlib.ExitStack() as stack:
        stream: TextIO = sys.stdout
        for written, text in enumerate(texts(), 1):
            if target and written == 1:  # Only now, so that a failure replaces nothing.
                target.parent.mkdir(parents=True, exist_ok=True)
                file = target.open("w", encoding="utf-8", errors="surrogateescape")
                stream = stack.enter_context(file)
            print(text, end="", file=stream, flush=True)
    if failed:
        return SOME_FAILED if written else InputError.exit_status
    return 0


def score(
    predictions: str,
    references: Sequence[str],
    split: str | None = None,
    protocol: str = "corpus",
    format: str = "text",
) -> None:
    from capera_jax.metrics import scoring

    if format not in ("text", "json"):
        raise InputError(f"`score` has no format {format!r}. Choose text or json.")
    scores = scoring.score(predictions, references, split=split, protocol=protocol)
    print(json.dumps(scores) if format == "json" else scoring.format_scores(scores))


def sweep(
    config: str, workdir: str | None = None, seeds: Sequence[str] = (), overrides: Overrides = None
) -> None:
    from capera_jax.runs.config import get_config, parse
    from capera_jax.runs.sweep import run_sweep

    numbers = [parse("--seeds", seed, 0) for seed in seeds]
    print(
        run_sweep(get_config(config), _workdir(config, workdir), overrides or {}, numbers), end=""
    )
