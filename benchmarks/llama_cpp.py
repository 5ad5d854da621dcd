"""The work of `vlm` on four clips, against llama.cpp with 8-bit weights.

`llama-server` must be on the PATH; conda-forge has it, as `llama.cpp`. It listens on loopback.
"""

import base64
import contextlib
import http.client
import io
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from PIL import Image

from benchmarks import gguf_files
from benchmarks.vlm import first_windows, ours, timed
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.models.smolvlm.prompt import AROUND, IMAGE, WHOLE
from capera_jax.parallel.threads import cores

CLIPS, MARKER = 4, "<frame>"


def ask(port: int, path: str, body: Any = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())


@contextlib.contextmanager
def serving(source: str, kind: gguf.GGMLQuantizationType) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        language = gguf_files.write_language(source, Path(folder, "language.gguf"), kind)
        vision = gguf_files.write_vision(source, Path(folder, "vision.gguf"), kind)
        command = ["llama-server", "--offline", "--host", "127.0.0.1", "--port", port]
        command += ["-m", language, "--mmproj", vision, "-t", cores(), "-np", CLIPS, "-c", 8192]
        environment = os.environ | {"LLAMA_MEDIA_MARKER": MARKER}
        with subprocess.Popen([*map(str, command)], env=environment, stdout=2) as server:
            try:
                while not is_ready(port):
                    assert server.poll() is None, "llama-server has stopped"
                    time.sleep(0.2)
                yield port
            finally:
                server.terminate()


def is_ready(port: int) -> bool:
    try:
        return ask(port, "/health").get("status") == "ok"
    except ConnectionError:
        return False


def as_png(frame: np.ndarray) -> str:
    Image.fromarray(frame).save(file := io.BytesIO(), "png", compress_level=0)
    return base64.b64encode(file.getvalue()).decode()


def describe(port: int, loaded: LoadedModel, clips: np.ndarray) -> list[dict[str, Any]]:
    vocabulary = loaded.vocabulary
    prompt = vocabulary.tokenizer.decode([*vocabulary.prompt, vocabulary.start], False)
    prompt = re.sub(f"{AROUND}{WHOLE}({IMAGE})+{AROUND}", MARKER, prompt)

    def complete(clip: np.ndarray) -> dict[str, Any]:
        shown = {"prompt_string": prompt, "multimodal_data": [*map(as_png, clip)]}
        search = {"temperature": 0, "n_predict": loaded.search.max_length, "stop": ["."]}
        return ask(port, "/completion", {"prompt": shown} | search)

    with ThreadPoolExecutor(CLIPS) as pool:
        return list(pool.map(complete, clips))


def run() -> dict[str, float]:
    loaded = open_model(DEFAULT_MODEL)
    *clips, spare = first_windows(loaded)[: CLIPS + 1]
    us, clips = ours(loaded), np.stack(clips)
    us(clips)
    said, times = us(clips)
    with serving(loaded.settings.encoder.weights, gguf.GGMLQuantizationType.Q8_0) as port:
        describe(port, loaded, spare[None])  # Another clip, since the server keeps prompts.
        replies, seconds = timed(describe, port, loaded, clips)
    texts = [f"{reply['content'].strip()}.".lower() for reply in replies]
    return {
        "seconds": times["seconds"],
        "peer_seconds": seconds,
        "ratio": seconds / times["seconds"],
        "same_text": np.mean(np.char.lower(said) == texts).item(),
        "prompt_tokens": len(loaded.vocabulary.prompt) + 1,
        "peer_prompt_tokens": replies[0]["tokens_evaluated"],
    }
