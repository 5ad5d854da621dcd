"""Computes BLEU and ROUGE-L from 0 to 1, with the conventions of the COCO caption scorer."""

import math
from collections.abc import Iterable, Sequence

from capera_jax.text.cider import ORDERS, Sentence

METRICS = {
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "bleu_3": "BLEU-3",
    "bleu_4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr-D",
}
ROUGE_BETA = 1.2


CaptionPair = tuple[Sentence, Sequence[Sentence]]  # A candidate and its references.


def bleu(samples: Iterable[CaptionPair]) -> list[float]:
    """Returns corpus BLEU-1 to 4 (Papineni et al. 2002), using the closest reference length."""
    return bleu_of([sum(column) for column in zip(*map(bleu_counts, samples), strict=True)])


def bleu_counts(sample: CaptionPair) -> list[int]:
    """Returns the matched and the proposed n-grams of each order, then the reference length."""
    candidate, references = sample
    matched = []
    for order, counts in enumerate(candidate.ngrams):
        clipped: dict[str, int] = {}
        for reference in references:
            found = reference.ngrams[order]
            for gram in counts.keys() & found.keys():
                clipped[gram] = max(clipped.get(gram, 0), min(counts[gram], found[gram]))
        matched.append(sum(clipped.values()))
    proposed = [max(candidate.length - order, 0) for order in range(ORDERS)]
    _, closest = min((abs(r.length - candidate.length), r.length) for r in references)
    return [*matched, *proposed, closest]


def bleu_of(sums: Sequence[float]) -> list[float]:
    """Returns BLEU-1 to 4 from the sums of `bleu_counts`."""
    matched, proposed, reference_length = sums[:ORDERS], sums[ORDERS:-1], sums[-1]

    def ratio(numerator: float, denominator: float) -> float:
        return (numerator + 1e-15) / (denominator + 1e-9)  # This is the official smoothing.

    brevity = math.exp(min(1 - 1 / ratio(proposed[0], reference_length), 0))
    precisions = list(map(ratio, matched, proposed))
    return [brevity * math.prod(precisions[:n]) ** (1 / n) for n in range(1, ORDERS + 1)]


def rouge_l(candidate: Sentence, references: Sequence[Sentence]) -> float:
    """Returns the F-score of the best precision and best recall over the references (Lin 2004)."""
    positions: dict[str, int] = {}  # Each token has a bit set for each of its positions.
    for position, token in enumerate(candidate.tokens):
        positions[token] = positions.get(token, 0) | 1 << position
    all_bits = (1 << len(candidate.tokens)) - 1
    precision = recall = 0.0
    for reference in references:
        # A row of the longest-common-subsequence table is one integer (Hyyrö 2004).
        row = all_bits
        for token in reference.tokens:
            if hits := row & positions.get(token, 0):
                row = (row + hits) | (row - hits)
        if common := (~row & all_bits).bit_count():
            precision = max(precision, common / len(candidate.tokens))
            recall = max(recall, common / len(reference.tokens))
    if not precision:
        return 0.0
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)
