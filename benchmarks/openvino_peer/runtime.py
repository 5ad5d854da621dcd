"""Runs OpenVINO's graphs on the CPU: an encoder of frames, and a greedy search with a KV cache."""

import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openvino as ov


class Setting(NamedTuple):
    """Says which form of a graph OpenVINO runs, and how. The defaults give exact float32."""

    form: str = "float"
    precision: str = "f32"  # This is the type of all that is not quantised.
    group: int = 0  # So many activations share a dynamic int8 scale. With 0 they stay floats.
    mode: str = "THROUGHPUT"  # Each stream has its own input. With "LATENCY", all cores share one.


class Prompt(NamedTuple):
    """Holds a prompt's tokens, and the rules for those of its reply."""

    tokens: list[int]
    image: int
    stops: list[int]
    suppressed: list[int]
    max_length: int


def compiled(graph: Path, setting: Setting) -> ov.CompiledModel:
    properties = {
        "PERFORMANCE_HINT": setting.mode,
        "INFERENCE_PRECISION_HINT": setting.precision,
        "KV_CACHE_PRECISION": setting.precision,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(setting.group),
    }
    return ov.Core().compile_model(graph, "CPU", properties)


class Encoder:
    """Runs a graph of one input on each of many, with as many in flight as it has streams."""

    def __init__(self, graph: Path, setting: Setting) -> None:
        self.queue = ov.AsyncInferQueue(compiled(graph, setting))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        outputs = {}

        def keep(request: ov.InferRequest, number: int) -> None:
            outputs[number] = request.get_output_tensor().data[0].copy()

        self.queue.set_callback(keep)
        for number, one in enumerate(inputs):
            self.queue.start_async(one[None], number)
        self.queue.wait_all()
        return np.stack([outputs[number] for number in range(len(inputs))])


@dataclasses.dataclass
class Batch:
    """Holds the KV cache of some clips, and the number of tokens that each has in it."""

    request: ov.InferRequest
    length: int = 0

    def extend(self, embedded: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Continues these rows of the cache, and returns the logits of their next tokens."""
        count, added, _ = embedded.shape
        positions = np.arange(self.length, self.length + added)
        self.length += added
        is_later = np.arange(self.length) > positions[:, None]
        mask = np.where(is_later, np.finfo(np.float16).min, np.float32(0))
        inputs = [
            embedded,
            np.tile(positions, (count, 1)),
            np.tile(mask, (count, 1, 1, 1)),
            rows.astype(np.int32),
        ]
        return self.request.infer(inputs)[0][:, -1]


class Generator:
    """Turns visual tokens into replies, with the clips shared out in one batch for each stream."""

    def __init__(self, graph: Path, setting: Setting, words: np.ndarray, prompt: Prompt) -> None:
        """`words` holds the embedding of each token."""
        model, self.words, self.prompt = compiled(graph, setting), words, prompt
        streams = model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self.requests = [model.create_infer_request() for _ in range(streams)]
        self.threads = ThreadPoolExecutor(streams)

    def __call__(self, features: np.ndarray) -> tuple[list[list[int]], dict[str, float]]:
        """Returns each clip's reply, and the seconds of the prefill and of the decoding."""
        shares = np.array_split(features, min(len(self.requests), len(features)))
        start = time.perf_counter()
        batches, logits = zip(*self.threads.map(self.prefill, self.requests, shares), strict=True)
        middle = time.perf_counter()
        replies = [x for share in self.threads.map(self.decode, batches, logits) for x in share]
        return replies, {"prefill": middle - start, "decoding": time.perf_counter() - middle}

    def prefill(self, request: ov.InferRequest, features: np.ndarray) -> tuple[Batch, np.ndarray]:
        """Reads the prompts. The tokens before the first frame are computed once for them all."""
        tokens = np.array(self.prompt.tokens)
        is_image = tokens == self.prompt.image
        shared, embedded = is_image.argmax(), np.tile(self.words[tokens], (len(features), 1, 1))
        embedded[:, is_image] = features
        request.reset_state()
        batch = Batch(request)
        batch.extend(embedded[:1, :shared], np.zeros(1))
        return batch, batch.extend(embedded[:, shared:].copy(), np.zeros(len(features)))

    def decode(self, batch: Batch, logits: np.ndarray) -> list[list[int]]:
        """Takes the likeliest token at each step. A finished reply leaves the batch."""
        replies: list[list[int]] = [[] for _ in logits]
        unfinished = replies
        while True:
            logits[:, self.prompt.suppressed] = -np.inf
            tokens = logits.argmax(-1)
            for reply, token in zip(unfinished, tokens.tolist(), strict=True):
                reply.append(token)
            rows = np.flatnonzero(~np.isin(tokens, self.prompt.stops))
            if not len(rows) or len(unfinished[0]) == self.prompt.max_length:
                return replies
            unfinished = [unfinished[row] for row in rows]
            logits = batch.extend(self.words[tokens[rows], None], rows)
