"""Times tokenization, BLEU, ROUGE-L and CIDEr-D on CapERA's test split against pycocoevalcap."""

import contextlib
import io
from collections.abc import Mapping, Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from benchmarks.data import DATA
from benchmarks.timing import race
from capera_jax.annotations.readers import read_annotations
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.storage.documents import read_json

Captions = Mapping[str, Sequence[str]]


def peer_tokens(*sets: Captions) -> list[dict[str, list[str]]]:
    """Tokenizes each set of captions. One call serves all, so that Java starts only once."""
    rows = {
        (index, name): [{"caption": text} for text in texts]
        for index, captions in enumerate(sets)
        for name, texts in captions.items()
    }
    tokens = PTBTokenizer().tokenize(rows)
    return [{name: tokens[index, name] for name in each} for index, each in enumerate(sets)]


def peer_scores(predictions: Mapping[str, str], references: Captions) -> dict[str, float]:
    """Returns pycocoevalcap's scores, under our keys and on our scale."""
    sides = peer_tokens(references, {name: [predictions[name]] for name in references})
    with contextlib.redirect_stdout(io.StringIO()):  # Its BLEU prints.
        scores = {f"bleu_{n}": value for n, value in enumerate(Bleu().compute_score(*sides)[0], 1)}
    scores["rouge_l"] = Rouge().compute_score(*sides)[0]
    scores["cider"] = Cider().compute_score(*sides)[0]
    return {key: 100 * float(value) for key, value in scores.items()}


def run() -> dict[str, float]:
    """Both sides start from raw text in every round; ours also draws its bootstrap interval."""
    videos = read_annotations(DATA / "capera" / "CapERA_DATASET_test.json")
    references = {name: video.events[0].captions for name, video in videos.items()}
    rows = read_json(DATA / "reference_scores" / "capera_predictions.json")
    predictions = {row["image_id"]: row["caption"] for row in rows}
    return race(
        lambda: lambda: corpus_scores(predictions, references, meteor=False),
        lambda: lambda: peer_scores(predictions, references),
    )
