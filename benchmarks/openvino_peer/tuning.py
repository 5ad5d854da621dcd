"""Finds the peer's fastest settings that keep close to its own float32, by trying them."""

import json
import operator
import os
import sys
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import openvino as ov

from benchmarks.openvino_peer.graphs import STATIC_FORMS, Graph, has_vnni
from benchmarks.openvino_peer.runtime import Encoder, Generator, Prompt, Setting
from benchmarks.vlm import timed
from capera_jax.storage import files

LEAST_COSINE = 0.995
LEAST_AGREEMENT = 0.9
Replies = list[list[int]]


class Trial(NamedTuple):
    seconds: float
    closeness: float  # This is a cosine for an encoder, and an agreement for a language model.


def cosine(tokens: np.ndarray, exact: np.ndarray) -> float:
    """Returns the mean of each token's cosine with its exact value."""
    lengths = np.linalg.norm(tokens, axis=-1) * np.linalg.norm(exact, axis=-1)
    return np.mean((tokens * exact).sum(-1) / lengths).item()


def agreement(replies: Replies, exact: Replies) -> float:
    """Returns the share of tokens that are the exact ones, up to each reply's first difference."""
    pairs = list(zip(replies, exact, strict=True))
    same = sum(sum(takewhile(bool, map(operator.eq, a, b))) for a, b in pairs)
    return same / (same + sum(a != b for a, b in pairs))


def candidates(static_forms: Iterable[str] = ()) -> list[Setting]:
    """Returns the precisions for which this processor has instructions."""
    has_bfloat16 = "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    groups = (0, 32, 128) if has_vnni() else (0,)  # Dynamic quantisation needs VNNI.
    forms = [(form, 0) for form in ("float", *static_forms)]
    forms += [("int8_weights", group) for group in groups]
    precisions = ("f32", "bf16") if has_bfloat16 else ("f32",)
    return [Setting(form, precision, group) for form, group in forms for precision in precisions]


def choose(measure: Callable[[Setting], Trial], settings: list[Setting], least: float) -> Setting:
    """Returns the fastest setting that is close enough, in the faster of OpenVINO's two modes."""
    trials = {setting: measure(setting) for setting in settings}
    admitted = {setting: trial for setting, trial in trials.items() if trial.closeness >= least}
    best = min(admitted, key=admitted.__getitem__)
    other = best._replace(mode="LATENCY")
    trial = measure(other)
    return other if trial.closeness >= least and trial < admitted[best] else best


class Records:
    """Keeps what one graph gave for one input on this processor, so that a rerun tries nothing."""

    def __init__(self, graph: Graph, inputs: np.ndarray, prompt: Prompt | None = None) -> None:
        processor = ov.Core().get_property("CPU", "FULL_DEVICE_NAME"), os.cpu_count(), candidates()
        key = files.digest([processor, files.bytes_digest(inputs.tobytes()), prompt])
        self.graph, self.folder = graph, graph.folder / "trials" / key

    def value(self, name: str, make: Callable[[], list]) -> list:
        path = self.folder / f"{name}.json"
        if not path.exists():
            files.write_bytes(path, json.dumps(make()).encode())
        return json.loads(path.read_bytes())

    def trial(self, measure: Callable[[Setting], Trial], setting: Setting) -> Trial:
        name = f"{self.graph.path(setting.form).parent.name}-{files.digest(setting)}"
        trial = Trial(*self.value(name, lambda: list(measure(setting))))
        figures = f"{trial.seconds:.2f} s, {trial.closeness:.4f} of float32"
        print(f"Tried {self.graph.name} with {setting}: {figures}", file=sys.stderr)
        return trial


def tune_encoder(graph: Graph, inputs: np.ndarray) -> tuple[np.ndarray, Encoder, Encoder]:
    """Returns float32's tokens, the fastest encoder within the bound, and the one all in int8."""
    records = Records(graph, inputs)

    def encoder(setting: Setting) -> Encoder:
        encode = Encoder(graph.path(setting.form), setting)
        encode(inputs[: len(encode.queue)])
        return encode

    def measure(setting: Setting) -> Trial:
        tokens, seconds = timed(encoder(setting), inputs)
        return Trial(seconds, cosine(tokens, exact))

    def fastest(settings: list[Setting], least: float) -> Encoder:
        setting = choose(lambda x: records.trial(measure, x), settings, least)
        print(f"Chose {setting}", file=sys.stderr)
        return encoder(setting)

    exact = np.float32(records.value("exact", lambda: encoder(Setting())(inputs).tolist()))
    settings = candidates(STATIC_FORMS)
    lossy = [setting for setting in settings if setting.form == "int8"]
    return exact, fastest(settings, LEAST_COSINE), fastest(lossy, -1)


def tune_generator(
    graph: Graph, words: np.ndarray, prompt: Prompt, features: np.ndarray
) -> tuple[Replies, Generator]:
    """Returns float32's replies, and the fastest generator whose replies agree with them."""
    records = Records(graph, features, prompt)

    def generator(setting: Setting) -> Generator:
        generate = Generator(graph.path(setting.form), setting, words, prompt)
        generate(features[: len(generate.requests)])
        return generate

    def measure(setting: Setting) -> Trial:
        replies, seconds = generator(setting)(features)
        return Trial(sum(seconds.values()), agreement(replies, exact))

    exact = records.value("exact", lambda: generator(Setting())(features)[0])
    setting = choose(lambda x: records.trial(measure, x), candidates(), LEAST_AGREEMENT)
    print(f"Chose {setting}", file=sys.stderr)
    return exact, generator(setting)
