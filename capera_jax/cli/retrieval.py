"""The command that measures retrieval on a captioned set: `recall`."""

import json

import click

import capera_jax
from capera_jax.cli import options


@click.command(epilog="Example: capera recall --config=siglip --split=test")
@click.option("--config", help="A Python file or a packaged config, whose data set is used.")
@click.option("--split", default="test", help="train, val or test.")
@click.option(
    "--queries", type=options.path, help="Videos and sentences, in place of the captions."
)
@options.embedder
@options.text_or("json")
@options.overrides
@options.on_many_hosts
def recall(
    config: str | None,
    split: str,
    queries: str | None,
    embedder: str | None,
    format: str,
    overrides: dict[str, str],
) -> None:
    """Measures retrieval, text to video and back, on a data set."""
    from capera_jax.cli import compilation
    from capera_jax.evaluation.retrieval import format_recall

    experiment = capera_jax.get_config(config) if config else {}
    compilation.keep_for_config(experiment, overrides)
    scores = capera_jax.recall(
        experiment, split=split, queries=queries, embedder=embedder, overrides=overrides
    )
    print(json.dumps(scores) if format == "json" else format_recall(scores))
