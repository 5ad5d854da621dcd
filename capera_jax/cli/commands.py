"""What each command prints. Its parameters are its flags, and its docstring is its help.

Each imports what it needs, so that `--help` and `score` do not wait for JAX.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import capera_jax
from capera_jax.cli import checks
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.inference.captions import Caption
from capera_jax.inference.transcripts import SUBTITLES, transcript
from capera_jax.parallel.platforms import use_cpu_only
from capera_jax.storage import files
from capera_jax.text.formats import as_csv

Overrides = Mapping[str, str] | None
SOME_FAILED = 3


def train(config: str, workdir: str = "", profile: str = "", overrides: Overrides = None) -> None:
    """The default. Prepares the data, trains or resumes, and scores the best checkpoint.
    > capera --config=demo
    """
    from capera_jax.cli import compilation
    from capera_jax.evaluation.summary import format_samples, summary

    traced = checks.steps(profile) if profile else range(0)
    experiment, folder = capera_jax.get_config(config), _workdir(config, workdir)
    compilation.keep_for_config(experiment, overrides)
    scores = capera_jax.train(experiment, folder, overrides=overrides, profile=traced)
    if splits := list(scores.values()):
        print(format_samples(splits[-1]["samples"]), *map(summary, splits), sep="\n\n")


def prepare(config: str, overrides: Overrides = None) -> None:
    """Builds the data set and the feature cache.
    > capera prepare --config=timesformer --config.data.source=data/capera
    """
    import jax

    from capera_jax.cli import compilation
    from capera_jax.config.reading import read_settings
    from capera_jax.data import preparation

    experiment = capera_jax.get_config(config)
    only_decodes = not read_settings(experiment, overrides).encoder.frozen
    # A job of several hosts has already opened its accelerators.
    if only_decodes and not jax.distributed.is_initialized():
        use_cpu_only()
    compilation.keep_for_config(experiment, overrides)
    dataset = preparation.prepare(experiment, overrides)
    for name, split in dataset.splits.items():
        print(
            f"{name}: {len(split):,} videos, {split.event_counts.sum():,} events, "
            f"{split.caption_counts.sum():,} captions, "
            f"{len(dataset.left_out.get(name, ())):,} videos left out"
        )


def evaluate(
    model: str,
    checkpoint: str = "",
    split: str = "",
    follow: bool = False,
    output: str = "",
    overrides: Overrides = None,
) -> None:
    """Scores a model, or with --follow each new checkpoint of a running job.
    > capera evaluate --model=runs/demo --split=val
    """
    from capera_jax.cli import compilation
    from capera_jax.evaluation.evaluate import evaluate_each_new
    from capera_jax.evaluation.summary import summary

    refuse_if(follow and checkpoint, "Give --follow or --checkpoint: following takes each new one.")
    compilation.keep_for_model(model, overrides)
    if follow:
        for scores in evaluate_each_new(model, split or "val", output, overrides):
            print(summary(scores), end="\n\n", flush=True)
        return
    checkpoint, split = checkpoint or "best", split or "test"
    scores = capera_jax.evaluate(
        model, checkpoint=checkpoint, split=split, output=output, overrides=overrides
    )
    print(summary(scores))


def caption(
    paths: Sequence[str],
    model: str | None = None,
    prompt: str | None = None,
    format: str = "",
    output: str = "",
    overwrite: bool = False,
    window: float | None = None,
    segments: str = "",
    overrides: Overrides = None,
) -> int:
    """Captions videos, photos, folders or feature files. Without --model, SmolVLM2 does it.
    > capera caption flight.mp4 --prompt="Is there smoke?"
    > capera caption --model=runs/timesformer flight.mp4 --output=flight.vtt
    """
    from capera_jax.cli import compilation
    from capera_jax.cli.output import Tally, check_target, write
    from capera_jax.config.config_files import DEFAULT_MODEL, is_config
    from capera_jax.config.settings import check_window
    from capera_jax.inference.workdir import Workdir
    from capera_jax.media.geotags import read_geotags

    checks.refuse_urls("caption", *paths, segments, output)
    target = Path(output).expanduser() if output else None
    format = checks.caption_format(format, target)
    if target:
        check_target(target, overwrite)
    if window is not None:
        check_window(window)
    if segments and window is not None:
        raise InputError("Give either --segments or --window: segments take the windows' place.")
    model = str(DEFAULT_MODEL) if model is None else model
    if is_config(model) and not any(Path(path).expanduser().exists() for path in paths):
        raise InputError(
            f"{first_few(paths)}: No such file or directory."
        )  # Before a long download.

    if prompt is not None:
        overrides = {**(overrides or {}), "vlm.prompt": prompt}
    compilation.keep_for_model(model, overrides)
    captioner = capera_jax.load(model, overrides=overrides)
    found = captioner.find(paths)
    if format in SUBTITLES and len(found) > 1:
        raise InputError(f"Subtitles belong to one video, not {len(found)}. Use --format=jsonl.")
    if target and target.exists():
        read = [*found, Path(segments), *Workdir(model).model_files]
        is_read = any(target.resolve() == files.local(path).resolve() for path in read)
        refuse_if(is_read, f"{target} is one of the files to read. Choose another --output.")

    tally = Tally(len(found))
    said = captioner.stream(found, window=window, segments=segments or None, on_error=tally.report)
    rows = tally.count(said)
    places = format == "csv" and any(read_geotags(path).track for path in found)
    texts = _page(rows, model, overrides) if format == "html" else transcript(rows, format, places)
    write(texts, target, overwrite, tally)
    if tally.failed:
        return SOME_FAILED if tally.captions else InputError.exit_status
    return 0


def index(
    paths: Sequence[str] = (),
    *,
    output: str,
    model: str | None = None,
    captions: bool = True,
    places: bool | None = None,
    embedder: str | None = None,
    prune: bool = False,
    overrides: Overrides = None,
) -> int:
    """Adds footage to a catalogue, and writes its page, table and maps. Only --prune forgets.
    > capera index /media/card --output=flights
    """
    from capera_jax.catalogue import indexing
    from capera_jax.catalogue.models import ModelOptions
    from capera_jax.cli import allocation

    checks.refuse_urls("index", *paths, output)
    refuse_if(
        not captions and (model or set(overrides or ()) - {"cache_dir"}),
        "With --nocaptions no captioner runs, so there is no use for --model or its fields.",
    )
    refuse_if(
        not paths and (model or overrides or embedder),
        "Without a PATH no model runs, so there is no use for --model, --embedder or fields.",
    )
    refuse_if(prune and not paths, "--prune forgets footage under the given paths, so give a PATH.")
    allocation.reuse_large_buffers()
    summary = indexing.index(
        [Path(path).expanduser() for path in paths],
        Path(output).expanduser(),
        ModelOptions(model, dict(overrides or {}), captions, embedder),
        places=places,
        prune=prune,
        before_loading=lambda: _keep_compiled(overrides),
    )
    print(summary)
    if summary.unreadable:
        return SOME_FAILED if summary.sound else InputError.exit_status
    return 0


def search(
    queries: Sequence[str],
    index: str,
    top: int = 10,
    format: str = "text",
    embedder: str | None = None,
) -> None:
    """Finds the moments in a catalogue that best match each query.
    > capera search --index=flights "smoke over a forest"
    """
    from capera_jax.catalogue import search as searching

    checks.refuse_urls("search", index)
    checks.text_or("jsonl", "search", format)
    use_cpu_only()
    _keep_compiled(None)
    for query, hits in searching.search(Path(index).expanduser(), queries, top, embedder):
        print(
            searching.as_jsonl(query, hits) if format == "jsonl" else searching.as_text(query, hits)
        )


def score(
    predictions: Sequence[str],
    references: Sequence[str],
    split: str | None = None,
    protocol: str = "corpus",
    format: str = "text",
    per_clip: str = "",
) -> None:
    """Scores anyone's predictions.
    > capera score --predictions=test.json --references=CapERA_DATASET_test.json
    """
    from capera_jax.evaluation.summary import format_scores
    from capera_jax.metrics import meteor
    from capera_jax.metrics.scoring import PER_CLIP_HEADINGS, Scoring

    refuse_if(
        len(predictions) > 1,
        "--predictions is given more than once, and `score` takes one file. `compare` takes two.",
    )
    checks.text_or("json", "score", format)
    checks.refuse_urls("score", *predictions, *references, per_clip)
    target = checks.own_file("per_clip", per_clip, *PER_CLIP_HEADINGS) if per_clip else None
    scoring = Scoring.of(predictions[0], references, split, protocol)
    with meteor.one_process():
        scores = scoring.scores()
        if target:
            files.write_bytes(target, as_csv(scoring.per_clip()).encode())
    print(json.dumps(scores) if format == "json" else format_scores(scores))


def compare(
    predictions: Sequence[str],
    references: Sequence[str],
    split: str | None = None,
    format: str = "text",
    output: str = "",
) -> None:
    """Tests whether B beats A. --output gets a page of the clips where they differ most.
    > capera compare --predictions=a.json --predictions=b.json --references=clips --split=test
    """
    from capera_jax.evaluation.comparison_page import IN_OUR_PAGES, write_page
    from capera_jax.evaluation.summary import format_comparison
    from capera_jax.metrics import comparison

    refuse_if(len(predictions) != 2, "`compare` needs --predictions twice: first A, then B.")
    checks.text_or("json", "compare", format)
    checks.refuse_urls("compare", *predictions, *references, output)
    target = checks.own_file("output", output, IN_OUR_PAGES) if output else None
    result = comparison.compare(predictions[0], predictions[1], references, split)
    if target:
        write_page(target, result, predictions, references)
    scores = result.scores
    print(json.dumps(scores) if format == "json" else format_comparison(scores, predictions))


def augment(references: Sequence[str], output: str, model: str = "") -> None:
    """Adds up to four rewordings that keep a caption's facts. --model is a Llama-style chat model.
    > capera augment --references=captions.csv --output=clips/metadata.jsonl
    """
    from capera_jax.config.settings import Settings
    from capera_jax.data import augmentation

    checks.refuse_urls("augment", *references, output)
    refuse_if(len(references) > 1, "`augment` takes one --references. Run it for each.")
    target = Path(output).expanduser()
    refuse_if(target.exists(), f"{target} exists. Choose another --output.")
    _keep_compiled(None)
    writer, cache_dir = model or augmentation.WRITER, files.location(Settings().cache_dir)
    print(augmentation.augment(Path(references[0]), target, writer, cache_dir))


def export(
    model: str,
    output: str,
    checkpoint: str = "best",
    dtype: str = "float32",
    overrides: Overrides = None,
) -> None:
    """Writes a model folder that needs nothing else, with its model card.
    > capera export --model=runs/demo --output=demo_model
    """
    if not any(name.startswith("mesh.") for name in overrides or ()):  # A mesh asks for devices.
        use_cpu_only()
    step = capera_jax.export(model, output, checkpoint=checkpoint, dtype=dtype, overrides=overrides)
    print(f"Exported step {step:,} to {output}")


def sweep(
    config: str, workdir: str = "", seeds: Sequence[str] = (), overrides: Overrides = None
) -> None:
    """Runs a table's experiments and prints the table.
    > capera sweep --config=table3 --seeds=0,1,2
    """
    from capera_jax.cli import compilation
    from capera_jax.config.reading import read_table
    from capera_jax.training.sweep import sweep

    table = read_table(config)
    compilation.keep_for_config(table["base"], overrides)
    print(sweep(table, _workdir(config, workdir), overrides or {}, seeds), end="")


def plan(
    config: str,
    device: str = "",
    devices: int = 1,
    format: str = "text",
    overrides: Overrides = None,
) -> None:
    """Computes each device's memory and each step's traffic, without the hardware.
    > capera plan --config=timesformer_pod --device=h100 --devices=64
    """
    import jax

    from capera_jax.training.gpus import find_gpu
    from capera_jax.training.plan import plan

    checks.text_or("json", "plan", format)
    gpu = find_gpu(device) if device else None
    use_cpu_only()
    if gpu is None:
        jax.config.update("jax_num_cpu_devices", devices)
    planned = plan(config, overrides, devices, gpu)
    print(json.dumps(planned.as_dict()) if format == "json" else planned)


COMMANDS: dict[str, Callable[..., int | None]] = {
    command.__name__: command
    for command in (
        *(train, prepare, evaluate, caption, index, search),
        *(score, compare, augment, export, sweep, plan),
    )
}
ON_MANY_HOSTS = ("train", "prepare", "evaluate", "sweep")


def _keep_compiled(overrides: Overrides) -> None:
    """For a command that has no config."""
    from capera_jax.cli import compilation

    compilation.keep_for_config({}, overrides)


def _workdir(config: str, workdir: str) -> Path:
    return files.location(workdir or Path("runs", Path(config).stem))


def _page(captions: Iterable[Caption], model: str, overrides: Overrides) -> Iterator[str]:
    from capera_jax.config.reading import with_overrides
    from capera_jax.inference.flight_page import flight_page
    from capera_jax.inference.opening import model_settings

    settings = model_settings(model)
    if rows := list(captions):
        yield flight_page(rows, with_overrides(settings, overrides).data.fps)
