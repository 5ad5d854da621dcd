"""The commands that make a model: `train`, `prepare`, `sweep`, `plan`, `augment` and `export`."""

import json
import re
from pathlib import Path

import click

import capera_jax
from capera_jax.cli import options
from capera_jax.errors import InputError, refuse_if
from capera_jax.storage import files

_config = options.required("--config", "A Python file, or the name of a packaged config.")
_workdir = click.option("--workdir", help="The run's folder. The default is runs/<config name>.")


@click.command(epilog="Example: capera --config=demo")
@_config
@_workdir
@click.option("--profile", metavar="FIRST:LAST", help="The steps for the profiler to trace.")
@options.overrides
@options.on_many_hosts
def train(config: str, workdir: str | None, profile: str | None, overrides: dict[str, str]) -> None:
    """Trains or resumes a run, and scores its best checkpoint."""
    from capera_jax.cli import compilation
    from capera_jax.evaluation.summary import format_samples, summary

    traced = _steps(profile) if profile else range(0)
    experiment, folder = capera_jax.get_config(config), _run_folder(config, workdir)
    compilation.keep_for_config(experiment, overrides)
    scores = capera_jax.train(experiment, folder, overrides=overrides, profile=traced)
    if splits := list(scores.values()):
        print(format_samples(splits[-1]["samples"]), *map(summary, splits), sep="\n\n")


@click.command(epilog="Example: capera prepare --config=timesformer")
@_config
@options.overrides
@options.on_many_hosts
def prepare(config: str, overrides: dict[str, str]) -> None:
    """Builds the data set and the feature cache."""
    import jax

    from capera_jax.cli import compilation
    from capera_jax.config.reading import read_settings
    from capera_jax.data import preparation
    from capera_jax.parallel.devices import use_cpu_only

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


@click.command(epilog="Example: capera sweep --config=table3 --seeds=0,1,2")
@_config
@_workdir
@click.option("--seeds", default="", help="The seeds to run each row with, such as 0,1,2.")
@options.overrides
@options.on_many_hosts
def sweep(config: str, workdir: str | None, seeds: str, overrides: dict[str, str]) -> None:
    """Runs a table's experiments and prints the table."""
    from capera_jax.cli import compilation
    from capera_jax.config.reading import read_table
    from capera_jax.training.sweep import sweep

    table = read_table(config)
    compilation.keep_for_config(table["base"], overrides)
    each_seed = [seed.strip() for seed in seeds.split(",")] if seeds else []
    print(sweep(table, _run_folder(config, workdir), overrides, each_seed), end="")


@click.command(epilog="Example: capera plan --config=timesformer_pod --devices=64")
@_config
@click.option("--device", help="The GPU to plan for: h100, a100 or l4.")
@click.option("--devices", type=click.IntRange(1, 2048), default=1, help="How many to plan for.")
@options.text_or("json")
@options.overrides
def plan(
    config: str, device: str | None, devices: int, format: str, overrides: dict[str, str]
) -> None:
    """Predicts a run's memory and traffic without the hardware."""
    import jax

    from capera_jax.parallel.devices import use_cpu_only
    from capera_jax.training.gpus import find_gpu
    from capera_jax.training.plan import plan

    gpu = find_gpu(device) if device else None
    use_cpu_only()
    if gpu is None:
        jax.config.update("jax_num_cpu_devices", devices)
    planned = plan(config, overrides, devices, gpu)
    print(json.dumps(planned.as_dict()) if format == "json" else planned)


@click.command(epilog="Example: capera augment --references=one.csv --output=metadata.jsonl")
@options.required("--references", "The file of captions.", type=options.path, multiple=True)
@options.required("--output", "The new file to write.", type=options.path)
@click.option("--model", help="The hub id or folder of a Llama-style chat model.")
def augment(references: tuple[str, ...], output: str, model: str | None) -> None:
    """Adds up to four rewordings that keep a caption's facts."""
    from capera_jax.cli import compilation
    from capera_jax.config.settings import Settings
    from capera_jax.data import augmentation

    refuse_if(len(references) > 1, "`augment` takes one --references. Run it once for each file.")
    target = files.expanded(output)
    refuse_if(target.exists(), f"{target} exists. Choose another --output.")
    compilation.keep_for_config({}, None)
    writer, cache_dir = model or augmentation.WRITER, files.location(Settings().cache_dir)
    print(augmentation.augment(Path(references[0]), target, writer, cache_dir))


@click.command(epilog="Example: capera export --model=runs/demo --output=demo_model")
@options.required("--model", "A workdir, an export, smolvlm or smolvlm_500m.")
@options.required("--output", "The folder to write.")
@click.option("--checkpoint", default="best", help="best, latest or a step number.")
@click.option("--dtype", default="float32", help="The weights' type: float32 or bfloat16.")
@options.overrides
def export(model: str, output: str, checkpoint: str, dtype: str, overrides: dict[str, str]) -> None:
    """Writes a self-contained model folder with its model card."""
    from capera_jax.parallel.devices import use_cpu_only

    if not any(name.startswith("mesh.") for name in overrides):  # A mesh asks for devices.
        use_cpu_only()
    step = capera_jax.export(model, output, checkpoint=checkpoint, dtype=dtype, overrides=overrides)
    print(f"Exported step {step:,} to {output}")


COMMANDS = (train, prepare, sweep, plan, augment, export)


def _run_folder(config: str, workdir: str | None) -> Path:
    return files.location(workdir or Path("runs", Path(config).stem))


def _steps(text: str) -> range:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not match or int(match[1]) > int(match[2]):
        raise InputError(f"--profile names steps as FIRST:LAST, such as 20:25, not {text!r}.")
    return range(int(match[1]), int(match[2]) + 1)
