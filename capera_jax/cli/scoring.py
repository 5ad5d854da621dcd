"""The commands that measure captions: `evaluate`, `score` and `compare`."""

import json

import click

import capera_jax
from capera_jax.cli import options
from capera_jax.errors import refuse_if
from capera_jax.storage import files
from capera_jax.text.formats import as_csv

_references = options.required(
    "--references", "A file of true captions. Repeat it for more.", type=options.path, multiple=True
)
_split = click.option("--split", help="Uses only the references of train, val or test.")


@click.command(epilog="Example: capera evaluate --model=runs/demo --split=val")
@options.required("--model", "A workdir, an export, smolvlm or smolvlm_500m.")
@click.option("--checkpoint", help="best, latest or a step number. The default is best.")
@click.option("--split", help="train, val or test. The default is test, or val with --follow.")
@click.option("--follow/--nofollow", help="Scores each new checkpoint of a running job.")
@click.option("--output", default="", help="The folder for the results.")
@click.option(
    "--ablate",
    multiple=True,
    metavar="NAMES",
    help="Any of frozen,shuffled,memory, or all. Also scores the model with its frames frozen or "
    "shuffled, or with its memory wiped between events.",
)
@click.option("--siglip/--nosiglip", help="Adds the SigLIP score, which needs no references.")
@options.embedder
@options.overrides
@options.on_many_hosts
def evaluate(
    model: str,
    checkpoint: str | None,
    split: str | None,
    follow: bool,
    output: str,
    ablate: tuple[str, ...],
    siglip: bool,
    embedder: str | None,
    overrides: dict[str, str],
) -> None:
    """Captions a split with a model, and scores the captions."""
    from capera_jax.cli import compilation
    from capera_jax.evaluation.evaluate import evaluate_each_new
    from capera_jax.evaluation.summary import summary

    refuse_if(follow and checkpoint, "Give --follow or --checkpoint: following takes each new one.")
    compilation.keep_for_model(model, overrides)
    if follow:
        extras = ablate, siglip, embedder
        for scores in evaluate_each_new(model, split or "val", output, overrides, *extras):
            print(summary(scores), end="\n\n", flush=True)
        return
    checkpoint, split = checkpoint or "best", split or "test"
    scores = capera_jax.evaluate(
        model,
        checkpoint=checkpoint,
        split=split,
        output=output,
        overrides=overrides,
        ablate=ablate,
        siglip=siglip,
        embedder=embedder,
    )
    print(summary(scores))


@click.command(epilog="Example: capera score --predictions=test.json --references=true.json")
@options.required("--predictions", "The captions to score.", type=options.path, multiple=True)
@_references
@_split
@click.option("--protocol", default="corpus", help="corpus, activitynet or paragraph.")
@options.text_or("json")
@click.option("--per_clip", type=options.path, help="A CSV file to write each clip's scores to.")
def score(
    predictions: tuple[str, ...],
    references: tuple[str, ...],
    split: str | None,
    protocol: str,
    format: str,
    per_clip: str | None,
) -> None:
    """Scores a file of predictions from any captioner."""
    from capera_jax.evaluation.summary import format_scores
    from capera_jax.metrics import meteor
    from capera_jax.metrics.scoring import PER_CLIP_HEADINGS, Scoring

    refuse_if(
        len(predictions) > 1,
        "--predictions is given more than once, and `score` takes one file. `compare` takes two.",
    )
    target = per_clip and options.replaceable_file("--per_clip", per_clip, *PER_CLIP_HEADINGS)
    scoring = Scoring.of(predictions[0], references, split, protocol)
    with meteor.one_process():
        scores = scoring.scores()
        if target:
            files.write_bytes(target, as_csv(scoring.per_clip()).encode())
    print(json.dumps(scores) if format == "json" else format_scores(scores))


@click.command(
    epilog="Example: capera compare --predictions=a.json --predictions=b.json --references=clips"
)
@options.required("--predictions", "Give it twice: A, then B.", type=options.path, multiple=True)
@_references
@_split
@options.text_or("json")
@click.option("--output", type=options.path, help="A page of the clips where they differ most.")
def compare(
    predictions: tuple[str, ...],
    references: tuple[str, ...],
    split: str | None,
    format: str,
    output: str | None,
) -> None:
    """Tests whether predictions B beat predictions A."""
    from capera_jax.evaluation.comparison_page import IN_OUR_PAGES, write_page
    from capera_jax.evaluation.summary import format_comparison
    from capera_jax.metrics import comparison

    refuse_if(len(predictions) != 2, "`compare` needs --predictions twice: first A, then B.")
    target = output and options.replaceable_file("--output", output, IN_OUR_PAGES)
    result = comparison.compare(predictions[0], predictions[1], references, split)
    if target:
        write_page(target, result, predictions, references)
    scores = result.scores
    print(json.dumps(scores) if format == "json" else format_comparison(scores, predictions))


COMMANDS = (evaluate, score, compare)
