"""Toy configs, and ways to run the command line on them."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from safetensors.numpy import save_file

from capera_jax.data.datasets import Split
from capera_jax.data.index import Record, tabulate
from capera_jax.main import main
from capera_jax.storage.shards import read_shard

ROOT = Path(__file__).parents[2]
TIMESFORMER = {"image_size": 32, "patch": 16, "width": 16, "layers": 1, "heads": 2, "hidden": 16}
MAXVIT = {"image_size": 16, "width": 16, "stem": 8, "depths": (1, 1), "head_size": 8}
TOY = {
    "data.name": "synthetic",
    "data.examples": 12,
    "encoder.weights": "random",
    "decoder.tokenizer": "words",
    "decoder.width": 16,
    "decoder.heads": 2,
    "train.steps": 4,
    "train.batch_size": 4,
    "train.shapes": 1,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
    "decode.max_length": 10,
}


def sizes(fields):
    return {f"encoder.sizes.{name}": size for name, size in fields.items()}


def flags(fields):
    return [f"--config.{name}={value}" for name, value in fields.items()]


def without(fields, *prefixes):
    """A field that the model would ignore is refused, so a test takes it out of a toy config."""
    return {name: value for name, value in fields.items() if not name.startswith(prefixes)}


def on_data(fields, source, name="folder"):
    """The same toy model on files, in place of the rendered videos."""
    rest = without(fields, "data.examples", "data.scene")
    return rest | {"data.name": name, "data.source": source}


def for_dnc(fields):
    """The same fields for the DNC's recipes, whose decoder is an LSTM."""
    return without(fields, "decoder.heads", "decoder.layers") | MEMORY | {"decoder.embedding": 8}


CLIPS = TOY | sizes(TIMESFORMER) | {"data.frames": 2, "decoder.layers": 1}
MEMORY = {"memory.controller": 8, "memory.slots": 4, "memory.slot_width": 4, "memory.read_heads": 1}
STORIES = for_dnc(CLIPS) | {"data.scene": "stories", "data.fps": 4, "data.stride": 2}
STORIES |= {"encoder.name": "timesformer"}


def split_of(examples, media=None):
    split = Split(tabulate([Record(example) for example in examples]), ROOT, ROOT, "")
    split.media = media
    return split


def capera(*arguments):
    """Runs a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def succeed(*arguments):
    result = capera(*arguments)
    assert result.status == 0, result.err
    return result


def searched_rows(out, *arguments):
    lines = succeed("search", f"--index={out}", "--format=jsonl", *arguments).out.splitlines()
    return [json.loads(line) for line in lines]


def refused(*arguments):
    """The message of a command that the user got wrong."""
    result = capera(*arguments)
    assert (result.status, result.out) == (2, ""), result.err
    return result.err


def start(*arguments, devices=1):
    """Starts a command in a process of its own, on so many simulated devices."""
    return subprocess.Popen(
        [sys.executable, "-m", "capera_jax.main", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def run_on_devices(module, devices):
    """Runs a module of checks in a process of its own, on so many simulated devices."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    subprocess.run([sys.executable, "-m", module], cwd=ROOT, env=environment, check=True)


def start_hosts(*arguments, count=2, devices=2, start=start):
    """Starts one job of several processes, which meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--num_processes={count}"]
    return [start(*arguments, *job, f"--process_id={id}", devices=devices) for id in range(count)]


def wait_for(condition, process, pause=0.05):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(pause)


def finish(process, status=0):
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    return SimpleNamespace(out=out, err=err)


def read(path):
    return json.loads(path.read_text())


def captions_in(path):
    """The captions in a file of predictions, in either of its formats."""
    saved = read(path)
    if isinstance(saved, list):
        return [row["caption"] for row in saved]
    return [row["sentence"] for video in saved["results"].values() for row in video]


@contextlib.contextmanager
def edited_record(model):
    """Gives a model's config.json to change, and stores it as one edited by hand."""
    stored = read(model / "config.json")
    stored.pop("checksum", None)
    yield stored
    (model / "config.json").write_text(json.dumps(stored))


def cached(cache, kind="features"):
    """The name of each entry in a cache's shards, as often as it was made."""
    return [name for path in cache.glob(f"{kind}/*/*.shard") for name in read_shard(path)]


def logged(workdir, key="loss"):
    lines = (workdir / "metrics.jsonl").read_text().splitlines()
    return [row[key] for row in map(json.loads, lines) if key in row]


def parameters(workdir, checkpoint="latest"):
    from capera_jax.inference.opening import open_model

    return jax.device_get(open_model(workdir).restore(checkpoint)[1])


def assert_identical(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def render(path, *colours, seconds=2):
    """A video like the synthetic ones, of one car after another."""
    from capera_jax.data.sources import rendering

    shots = [rendering.Shot(c, "car", "sand", "north", 9, 9, 20, seconds, 0) for c in colours]
    path.write_bytes(rendering.render(shots))
    return path


def write_vit(path):
    """An image ViT of the toy TimeSformer's size, with random values."""
    layers = {f"attention.attention.{name}": (16, 16) for name in ("query", "key", "value")}
    layers |= {f"{name}.dense": (16, 16) for name in ("attention.output", "intermediate", "output")}
    layers |= {"layernorm_before": (16,), "layernorm_after": (16,)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in layers.items()}
    layers |= {"layernorm": (16,), "embeddings.patch_embeddings.projection": (16, 3, 16, 16)}
    shapes = {"embeddings.cls_token": (1, 1, 16), "embeddings.position_embeddings": (1, 5, 16)}
    shapes |= {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": (16,) for name in layers}
    rng = np.random.default_rng(0)
    save_file({f"vit.{k}": rng.standard_normal(s, np.float32) / 4 for k, s in shapes.items()}, path)
    return path
