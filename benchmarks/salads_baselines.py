"""Scores two linear baselines for the DNC on the true segments of 50 Salads.

The first is logistic regression on an event's mean features and its log duration. The second adds
a causal hidden Markov model over the steps, which passes over the background between them.
"""

from pathlib import Path

import h5py
import numpy as np
from scipy import optimize, special

from benchmarks.data import DATA
from capera_jax.annotations.readers import read_annotations
from capera_jax.media.sampling import event_rows
from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.pairing import Prediction

# These were chosen on `salads_dev`.
PENALTIES = {
    "logistic": 400.0,
    "hmm": 40.0,
}  # They weigh half the squared weights against the loss.
DURATION_SCALE = 8.0  # It spares the one column of durations most of the penalty.
SMOOTHING = 0.1  # It is added to the count of each transition.


def read_split(folder: Path, name: str) -> list[tuple[np.ndarray, list[Prediction]]]:
    """Returns each video's events, as their inputs and as predictions of the true sentence."""
    videos = []
    with h5py.File(folder / "features.hdf5") as file:
        for id, video in read_annotations(folder / name).items():
            rows = np.asarray(file[id]["features"], np.float64)
            spans = [event_rows(e.start, e.end, video.duration, len(rows)) for e in video.events]
            means, lengths = [rows[span].mean(axis=0) for span in spans], [*map(len, spans)]
            inputs = np.column_stack([means, DURATION_SCALE * np.log(lengths)])
            videos.append((inputs, [Prediction(id, e, e.captions[0]) for e in video.events]))
    return videos


def fit_logistic(inputs: np.ndarray, labels: np.ndarray, penalty: float) -> np.ndarray:
    """Returns the weights of a multinomial logistic regression."""
    targets = np.eye(labels.max() + 1)[labels]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(inputs.shape[1], -1)
        logprobs = special.log_softmax(inputs @ weights, axis=1)
        gradient = inputs.T @ (np.exp(logprobs) - targets) + penalty * weights
        return penalty * flat @ flat / 2 - (targets * logprobs).sum(), gradient.ravel()

    first = np.zeros(inputs.shape[1] * targets.shape[1])
    return optimize.minimize(loss, first, jac=True, method="L-BFGS-B").x.reshape(-1, len(targets.T))


def fit_transitions(videos: list[np.ndarray], classes: int, background: int) -> np.ndarray:
    """Returns the probability of each label after each step. The background's row is the start."""
    counts = np.full((classes, classes), SMOOTHING)
    for labels in videos:
        last_step = background
        for label in labels:
            counts[last_step, label] += 1
            last_step = last_step if label == background else label
    return counts / counts.sum(axis=1, keepdims=True)


def filtered(likelihoods: np.ndarray, transitions: np.ndarray, background: int) -> list[int]:
    """Returns each event's most probable label, given it and the events before it."""
    last_step, labels = np.eye(len(transitions))[background], []
    for likelihood in likelihoods:
        joint = last_step[:, None] * transitions * likelihood
        joint /= joint.sum()
        labels.append(int(joint.sum(axis=0).argmax()))
        unchanged = joint[:, background].copy()
        joint[:, background] = 0
        last_step = joint.sum(axis=0) + unchanged
    return labels


def baselines(folder: Path) -> dict[str, float]:
    """Returns the corpus CIDEr-D of both baselines on a fold's test videos."""
    train, test = read_split(folder, "train.json"), read_split(folder, "val_1.json")
    sentences = sorted({event.caption for _, events in train for event in events})
    labels = [np.array([sentences.index(e.caption) for e in events]) for _, events in train]
    inputs, counts = np.concatenate([x for x, _ in train]), np.bincount(np.concatenate(labels))

    def centred(x: np.ndarray) -> np.ndarray:
        return np.column_stack([x - inputs.mean(axis=0), np.ones(len(x))])

    def posteriors(baseline: str) -> list[np.ndarray]:
        weights = fit_logistic(centred(inputs), np.concatenate(labels), PENALTIES[baseline])
        return [special.softmax(centred(x) @ weights, axis=1) for x, _ in test]

    background = int(counts.argmax())
    transitions = fit_transitions(labels, len(sentences), background)
    chosen = {
        "logistic": [p.argmax(axis=1) for p in posteriors("logistic")],
        "hmm": [filtered(p, transitions, background) for p in posteriors("hmm")],
    }
    events = [event for _, own in test for event in own]
    runs = [
        [Prediction(e.id, e.event, sentences[n]) for e, n in zip(events, numbers, strict=True)]
        for numbers in map(np.concatenate, chosen.values())
    ]
    return dict(zip(chosen, cider_per_caption(runs).mean(axis=1).tolist(), strict=True))


def run() -> dict[str, float]:
    scores = {fold: baselines(DATA / fold) for fold in ("salads_dev", "salads")}
    return {f"{fold}_{name}": x for fold, own in scores.items() for name, x in own.items()}
