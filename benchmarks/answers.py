"""Fits and measures the answers to yes-or-no questions: `python -m benchmarks.answers [PART...]`.

`fit` prints the coefficients for inference/answers/evidence.py, from the choosing sets.
The other parts measure the answers as the source gives them, on the reporting sets. A figure
whose name ends in "alone" is for the language model without SigLIP, as in an export.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from benchmarks import answer_sets
from benchmarks.answer_sets import LabelledSet
from benchmarks.data import DATA
from capera_jax.inference import events, pipeline
from capera_jax.inference.answers.questions import understand
from capera_jax.inference.answers.reader import AnswerReader, AnswerSample, reader_for
from capera_jax.inference.answers.verdicts import NO, YES, Answers, SeenEvent, verdict
from capera_jax.inference.caption_reader import CaptionReader
from capera_jax.inference.opening import open_model

MOST_OF_A_CLASS = 16  # The fit takes at most so many events with each thing, and so many without.
BINS = (0.1, 0.35, 0.65, 0.9)


class EventKeeper(AnswerReader):
    """Keeps each event as the towers have encoded it, so that any question can be put later."""

    def analyse(self, samples: Sequence[AnswerSample]) -> list:
        contexts = self.askers[0].contexts([sample.clip for sample in samples])
        return list(map(self.see, samples, contexts))

    def read(self, path: Path, finder: pipeline.EventFinder) -> list[SeenEvent]:
        *found, end = pipeline.analyse([self.job(path, finder)])
        assert not end.error, end.error
        return [event.results[self] for event in found]

    def read_all(self, listed: Sequence[tuple]) -> list[SeenEvent]:
        whole = events.in_windows(0)
        return [self.read(p, events.listed([span]) if span else whole)[0] for p, span in listed]

    def ask(self, seen: Sequence[SeenEvent], thing: str, alone: bool = False) -> np.ndarray:
        if alone:
            seen = [one._replace(encoded=one.encoded._replace(regions=None)) for one in seen]
        return Answers(self.model, seen).probabilities(understand(f"Is there {thing}?"))


def logistic_fit(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[float]:
    """Returns the coefficients, with the offset last."""
    signed = np.c_[features, np.ones(len(features))] * (2 * labels - 1)[:, None]
    best = minimize(lambda x: weights @ np.logaddexp(0, -signed @ x), np.zeros(signed.shape[1]))
    return best.x.round(2).tolist()


def fit(keeper: EventKeeper) -> dict:
    """Each set weighs the same, as do both classes in it.

    Half of that weight goes to the things alike, unless they have under five cases. The other half
    goes by their cases, so that common things, which seldom are a picture's subject, count too.
    """
    rows = []
    for labelled in answer_sets.choosing_sets().values():
        seen = keeper.read_all(labelled.events)
        for label in (0, 1):
            cases = {t: np.flatnonzero(labels == label) for t, labels in labelled.labels.items()}
            counts = np.array([len(places) for places in cases.values()])
            shares = counts.clip(max=5) / counts.clip(max=5).sum() + counts / counts.sum()
            for (thing, places), share in zip(cases.items(), shares, strict=True):
                taken = [seen[place].encoded for place in places[:MOST_OF_A_CLASS]]
                evidence = keeper.model.evidence(taken, thing)
                rows += [(*one, label, share / len(taken)) for one in evidence]
    margins, scores, labels, weights = np.array(rows).T
    fitted = {"BOTH": np.c_[margins, scores], "LANGUAGE_ALONE": margins, "SIGLIP_ALONE": scores}
    return {name: logistic_fit(x, labels, weights) for name, x in fitted.items()} | {"n": len(rows)}


def rates(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns the balanced accuracy, with `Unsure.` as half right, and how the answers fall."""
    texts = np.array([verdict(one).text for one in probabilities])
    yes, no, there = texts == YES, texts == NO, labels == 1
    credit = np.where(yes | no, yes == there, 0.5)
    return {
        "balanced_accuracy": (credit[there].mean() + credit[~there].mean()) / 2,
        "yes_if_there": yes[there].mean(),
        "no_if_there": no[there].mean(),
        "yes_if_absent": yes[~there].mean(),
        "unsure": 1 - (yes | no).mean(),
    }


def calibration(probabilities: np.ndarray, labels: np.ndarray) -> dict:
    """Compares each bin's mean probability with its share of yes. Both classes weigh the same."""
    weights = np.where(labels == 1, 0.5 / labels.sum(), 0.5 / (1 - labels).sum())
    bins, table, error = np.digitize(probabilities, BINS), [], 0.0
    for inside in (bins == number for number in np.unique(bins)):
        said, true = (
            np.average(x[inside], weights=weights[inside]) for x in (probabilities, labels)
        )
        table.append((said, true, int(inside.sum())))
        error += weights[inside].sum() * abs(said - true)
    return {"expected_calibration_error": error, "said_true_count": table}


def measure(keeper: EventKeeper, labelled: LabelledSet) -> dict:
    """Scores all pairs of a photo and a thing together, and then each thing by itself."""
    seen, things = keeper.read_all(labelled.events), labelled.labels
    labels, result = np.concatenate(list(things.values())), {"photos": len(seen)}
    for suffix in ("", "_alone"):
        said = {thing: keeper.ask(seen, thing, alone=bool(suffix)) for thing in things}
        pooled = np.concatenate(list(said.values()))
        each = {t: rates(said[t], things[t])["balanced_accuracy"] for t in things}
        figures = rates(pooled, labels) | calibration(pooled, labels) | {"things": each}
        result |= {f"{name}{suffix}": value for name, value in figures.items()}
    return result


def clips(keeper: EventKeeper) -> dict:
    """Asks each drone clip for smoke. A clip takes the answer of its most probable event."""
    paths = sorted((DATA / "drone").glob("*.mp4"))
    seen = {path.stem: keeper.read(path, keeper.found_events) for path in paths}
    return {
        f"smoke{suffix}": {n: keeper.ask(e, "smoke", bool(suffix)).max() for n, e in seen.items()}
        for suffix in ("", "_alone")
    }


def people(keeper: EventKeeper) -> dict:
    """Asks for people in drone photos that have some, and in synthetic thermal pictures of them."""
    photos, result = answer_sets.people(20), {}
    with tempfile.TemporaryDirectory() as folder:
        kinds = {"photos": photos} | {
            name: [answer_sets.thermal_stand_in(one, name, Path(folder)) for one in photos[:8]]
            for name in answer_sets.PALETTES
        }
        for kind, paths in kinds.items():
            seen = keeper.read_all([(path, None) for path in paths])
            evidence = keeper.model.evidence([one.encoded for one in seen], "people")
            ways = {
                kind: keeper.ask(seen, "people"),
                f"{kind}_alone": keeper.ask(seen, "people", alone=True),
                f"{kind}_unguarded": [one.probability for one in evidence],
            }
            result |= {name: Counter(verdict(p).text for p in ps) for name, ps in ways.items()}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fit", "ucm", "smoke", "clips", "people"])
    parser.add_argument("--model", default="smolvlm_500m")
    parser.add_argument("--photos", type=int, default=120, help="How many `ucm` and `smoke` take.")
    given = parser.parse_args()
    loaded = open_model(given.model)
    reader = reader_for(CaptionReader(loaded, loaded.restore()[1]), ["Is there smoke?"])
    keeper = EventKeeper(reader.askers, reader.questions, reader.model)
    parts = {"fit": fit, "clips": clips, "people": people}
    parts["ucm"] = lambda keeper: measure(keeper, answer_sets.ucm(1, given.photos))
    parts["smoke"] = lambda keeper: measure(keeper, answer_sets.smoke(given.photos // 2))
    for name in given.parts:
        text = json.dumps({"part": name} | parts[name](keeper))
        print(json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 3))), flush=True)


if __name__ == "__main__":
    main()
