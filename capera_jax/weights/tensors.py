"""Finds a foreign checkpoint, reads its tensors and accounts for every one."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors

from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.storage.cache import Cache
from capera_jax.storage.documents import read_json
from capera_jax.storage.files import expanded, file_digest, file_stamp
from capera_jax.weights import hub
from capera_jax.weights.pytorch import read_pytorch

RANDOM = "random"  # A config names this in place of a checkpoint, for random weights.


class FileKind(NamedTuple):
    """Describes the file that `locate` should look for."""

    title: str
    names: tuple[str, ...]  # These are in order of preference.
    suffixes: tuple[str, ...]
    with_config: bool = False  # If so, a download also brings the repository's config.json.


INDEX = "model.safetensors.index.json"  # It lists the shards of a large checkpoint.
WEIGHTS = FileKind(
    "weights",
    ("model.safetensors", INDEX, "pytorch_model.bin"),
    (".safetensors", ".bin", ".pt", ".pth", ".pyth", ".pickle", ".pkl", ".ckpt"),
    with_config=True,
)
TOKENIZER = FileKind("tokenizer files", ("tokenizer.json",), (".json",))
CONFIG = FileKind("weights", ("config.json",), (".json", *WEIGHTS.suffixes))


def locate(source: str, kind: FileKind = WEIGHTS) -> Path:
    """Returns the file that `source` names, which is a file, a folder or a Hugging Face hub id."""
    path = expanded(source)
    if source and path.is_dir():
        return _locate_in_folder(path, kind)
    if path.is_file():
        return path
    if path.suffix in kind.suffixes or not hub.is_hub_id(source):
        raise InputError(
            f"The {kind.title} {source!r} do not exist. Give the path of a file or folder, "
            "or a hub id such as owner/name or owner/name@commit. docs/backbones.md says where to "
            "get weights."
        )
    found = _locate_on_hub(source, kind)
    if found.name == INDEX:
        for shard in shards(found):
            _locate_on_hub(hub.at_commit_of(source, found), FileKind(kind.title, (shard.name,), ()))
    return found


def pinned(source: str, kind: FileKind = WEIGHTS) -> str:
    """Returns a hub id as owner/name@commit, with the commit in use, and a path unchanged.

    The files of this kind are downloaded if the local hub cache lacks them.
    """
    return hub.at_commit_of(source, locate(source, kind)) if hub.is_hub_id(source) else source


def repository_of(source: str) -> str:
    """Returns the folder or hub id that holds the other files of these weights."""
    path = expanded(source)
    return str(path.parent) if path.is_file() else source


def read_config(source: str, name: str = "config.json") -> dict[str, Any]:
    """Returns a JSON file that comes with these weights, or nothing if their folder lacks it."""
    folder = expanded(repository_of(source))
    if folder.is_dir() and not (folder / name).exists():
        return {}
    path = locate(repository_of(source), CONFIG._replace(names=(name,)))
    config = read_json(path)
    refuse_if(not isinstance(config, dict), f"{path} is not the config of a model.")
    return config


def shards(path: Path) -> list[Path]:
    """Returns the files that hold a checkpoint's tensors."""
    if not path.name.endswith(".index.json"):
        return [path]
    try:
        names = sorted(set(read_json(path)["weight_map"].values()))
        return [path.with_name(name) for name in names]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a list of the shards that lie beside it.") from error


def checkpoint_digest(source: str, cache: Cache) -> str:
    """Returns a digest of a checkpoint's content, which does not depend on its path.

    Hashing takes seconds, so the cache keeps each file's digest until the file changes.
    """
    paths = [path.resolve() for path in shards(locate(source))]
    return "".join(_content(path, file_stamp(path.stat()), cache) for path in paths)


@functools.cache  # The cache may be read-only.
def _content(path: Path, stamp: str, cache: Cache) -> str:
    return cache.value("weights_digest", functools.partial(file_digest, path), str(path), stamp)


def _locate_in_folder(folder: Path, kind: FileKind) -> Path:
    for name in kind.names:
        if (folder / name).is_file():
            return folder / name
    found = sorted(path.name for path in folder.iterdir() if path.suffix in kind.suffixes)
    if len(found) != 1:
        raise InputError(
            f"The folder {folder} holds no {' or '.join(kind.names)}, and its other files of that "
            f"kind are: {first_few(found) or 'none'}. Give the path of the one file to use."
        )
    return folder / found[0]


def _locate_on_hub(source: str, kind: FileKind) -> Path:
    try:
        return hub.fetch(source, kind.names, kind.with_config)
    except hub.DownloadError as error:
        raise InputError(
            f"Cannot get the {kind.title} {source!r}: there is no such path, and {error}. "
            "Check the name, or download the file yourself and give its path."
        ) from error


@dataclass(frozen=True)
class Unread:
    """Names a tensor in a safetensors file, so that a checkpoint is never whole in memory."""

    path: Path
    name: str
    shape: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with _reading(self.path), safetensors.safe_open(self.path, "numpy") as stored:
            return np.asarray(stored.get_tensor(self.name), dtype)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with _reading(self.path), safetensors.safe_open(self.path, "numpy") as stored:
            tensor = stored.get_slice(self.name)
            return np.concatenate([tensor[row : row + 1] for row in rows.tolist()])


def read_tensors(path: Path) -> Mapping[str, np.ndarray | Unread]:
    """Returns the tensors of a safetensors or PyTorch file."""
    with _reading(path):
        with path.open("rb") as file:
            start = file.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, which `git lfs pull` replaces")
        is_safetensors = start[8:9] == b"{"  # A JSON header follows 8 bytes of length.
        if not is_safetensors:
            return read_pytorch(path)
        with safetensors.safe_open(path, "numpy") as stored:
            names = stored.keys()
            shapes = {name: tuple(stored.get_slice(name).get_shape()) for name in names}
        return {name: Unread(path, name, shape) for name, shape in shapes.items()}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"Cannot read the weights {path}: {str(error) or type(error).__name__}. "
            "Download the file again, or save the model's state_dict() alone."
        ) from error


class Tensors:
    """Hands out each tensor of a checkpoint once, so that none is missed or left over."""

    def __init__(self, tensors: Mapping[str, np.ndarray | Unread], path: Path) -> None:
        self.left = dict(tensors)
        self.path = path

    @classmethod
    def open(cls, source: str) -> Self:
        """Opens the checkpoint at a path or a hub id, with all of its shards."""
        path = locate(source)
        return cls(
            {name: x for file in shards(path) for name, x in read_tensors(file).items()}, path
        )

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def unwrap(self, prefix: str) -> None:
        """Removes a wrapper's prefix, such as "model.", from the names that have it."""
        stripped = {name.removeprefix(prefix): tensor for name, tensor in self.left.items()}
        if len(stripped) < len(self.left):
            raise self.error(f"some tensors come both with and without {prefix!r}")
        self.left = stripped

    def take(self, name: str, shape: Sequence[int | None]) -> np.ndarray:
        """Removes a tensor and returns it as float32. None in `shape` stands for any length."""
        tensor = self._found(name, shape)
        del self.left[name]
        return self._as_float32(name, tensor)

    def rows(self, name: str, shape: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Returns some rows of a tensor as float32. A safetensors file is spared the others."""
        return self._as_float32(name, self._found(name, shape)[rows])

    def _found(self, name: str, shape: Sequence[int | None]) -> np.ndarray | Unread:
        if name not in self.left:
            raise self.error(f"the tensor {name} is missing")
        found = self.left[name].shape
        lengths = zip(shape, found, strict=False)
        if len(found) != len(shape) or any(want not in (None, has) for want, has in lengths):
            raise self.error(f"{name} has the shape {found}, not {tuple(shape)}")
        return self.left[name]

    def _as_float32(self, name: str, tensor: np.ndarray | Unread) -> np.ndarray:
        values = np.asarray(tensor).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise self.error(f"{name} holds values that are not finite")
        return values

    def linear(self, name: str, inputs: int, outputs: int) -> dict[str, np.ndarray]:
        """Takes a PyTorch linear layer, and returns its parameters as Flax holds them."""
        kernel = self.take(f"{name}.weight", (outputs, inputs)).T
        return {"kernel": kernel, "bias": self.take(f"{name}.bias", (outputs,))}

    def convolution(self, name: str, *shape: int, bias: bool = True) -> dict[str, np.ndarray]:
        """Takes a PyTorch convolution. `shape` is the window, then the inputs and outputs."""
        *window, inputs, outputs = shape
        kernel = self.take(f"{name}.weight", (outputs, inputs, *window))
        layer = {"kernel": np.moveaxis(kernel, (0, 1), (-1, -2))}
        return layer | ({"bias": self.take(f"{name}.bias", (outputs,))} if bias else {})

    def norm(self, name: str, width: int) -> dict[str, np.ndarray]:
        """Takes the scale and the bias of a PyTorch normalisation layer."""
        scale = self.take(f"{name}.weight", (width,))
        return {"scale": scale, "bias": self.take(f"{name}.bias", (width,))}

    def discard(self, pattern: str) -> None:
        """Drops the unneeded tensors whose whole name matches a regular expression."""
        self.left = {name: x for name, x in self.left.items() if not re.fullmatch(pattern, name)}

    def config(self) -> dict[str, Any]:
        """Returns the config.json beside the weights, or nothing if they come alone."""
        path = self.path.with_name("config.json")
        config = read_json(path) if path.is_file() else None
        return config if isinstance(config, dict) else {}

    def check_heads(self, stated: int | None, ours: int, field: str) -> None:
        """Refuses another number of attention heads, which no tensor's shape would reveal."""
        if stated not in (None, ours):
            raise self.error(f"their config.json gives {stated} heads, and {field} is {ours}")

    def finish(self) -> None:
        """Refuses a checkpoint that holds more than was taken or discarded."""
        if self.left:
            raise self.error(f"the model has no place for {first_few(sorted(self.left))}")

    def error(self, problem: str) -> InputError:
        """Returns the error that says why these weights do not fit the model."""
        return InputError(
            f"The weights in {self.path} do not fit the model: {problem}. "
            "Give weights of this architecture, or set the model's sizes to match them."
        )
