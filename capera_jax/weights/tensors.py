"""Finds a foreign checkpoint, reads its tensors and accounts for every one."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
import numpy as np
import safetensors
from huggingface_hub import errors as hub_errors

from capera_jax.annotations.documents import read_json
from capera_jax.errors import InputError, some
from capera_jax.weights.pytorch import read_pytorch


class Kind(NamedTuple):
    """What is being looked for."""

    title: str
    names: tuple[str, ...]  # In order of preference.
    suffixes: tuple[str, ...]
    with_config: bool = False  # Whether a download also brings the repository's config.json.


WEIGHTS = Kind(
    "weights",
    ("model.safetensors", "pytorch_model.bin"),
    (".safetensors", ".bin", ".pt", ".pth", ".pyth", ".pickle", ".pkl", ".ckpt"),
    with_config=True,
)
TOKENIZER = Kind("tokenizer files", ("tokenizer.json",), (".json",))
CONFIG = Kind("weights", ("config.json",), (".json", *WEIGHTS.suffixes))


def locate(source: str, kind: Kind = WEIGHTS) -> Path:
    """The file that `source` names: a file, a folder or a Hugging Face hub id."""
    path = Path(source).expanduser()
    if source and path.is_dir():
        return locate_in_folder(path, kind)
    if path.is_file():
        return path
    if path.suffix in kind.suffixes or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source):
        raise InputError(
            f"The {kind.title} {source!r} do not exist. Give the path of a file or folder, "
            "or a hub id such as owner/name. docs/backbones.md says where to get weights."
        )
    return locate_on_hub(source, kind)


def locate_in_folder(folder: Path, kind: Kind) -> Path:
    for name in kind.names:
        if (folder / name).is_file():
            return folder / name
    found = sorted(path.name for path in folder.iterdir() if path.suffix in kind.suffixes)
    if len(found) != 1:
        raise InputError(
            f"The folder {folder} holds no {' or '.join(kind.names)}, and its other files of that "
            f"kind are: {some(found) or 'none'}. Give the path of the one file to use."
        )
    return folder / found[0]


def locate_on_hub(repository: str, kind: Kind) -> Path:
    try:
        for name in kind.names:
            if isinstance(cached := hub.try_to_load_from_cache(repository, name), str):
                return Path(cached)
        if kind.with_config:  # Now or never: weights in the cache are used without the network.
            with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
                hub.hf_hub_download(repository, "config.json")
        for name in kind.names:
            with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
                return Path(hub.hf_hub_download(repository, name))
        problem = f"that hub repository holds no {' or '.join(kind.names)}"
    except hub_errors.GatedRepoError:
        problem = "that hub repository is gated (accept its terms, then run `hf auth login`)"
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
        problem = "the hub knows no such id (for a private one, run `hf auth login`)"
    except (OSError, hub_errors.HTTPError) as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        problem = f"the hub cannot be reached or refused the download ({reason})"
    raise InputError(
        f"Cannot get the {kind.title} {repository!r}: there is no such path, and {problem}. "
        "Check the name, or download the file yourself and give its path."
    )


def read_tensors(path: Path, unused: str = "") -> dict[str, np.ndarray]:
    """The tensors of a safetensors or PyTorch file, but for those whose name matches `unused`."""
    try:
        with path.open("rb") as file:
            start = file.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, which `git lfs pull` replaces")
        is_safetensors = start[8:9] == b"{"  # The header's length, then the header as JSON.
        if not is_safetensors:
            tensors = read_pytorch(path)
            return {name: tensors[name] for name in tensors if not re.fullmatch(unused, name)}
        with safetensors.safe_open(path, "numpy") as stored:
            names = stored.keys()
            return {
                name: stored.get_tensor(name) for name in names if not re.fullmatch(unused, name)
            }
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"Cannot read the weights {path}: {str(error) or type(error).__name__}. "
            "Download the file again, or save the model's state_dict() alone."
        ) from error


class Tensors:
    """Hands out each tensor of a checkpoint once, so that none is missed or left over."""

    def __init__(self, tensors: Mapping[str, np.ndarray], path: Path) -> None:
        self.left = dict(tensors)
        self.path = path

    def __contains__(self, name: str) -> bool:
        return name in self.left

    def unwrap(self, prefix: str) -> None:
        """Removes a wrapper's prefix, such as "model.", from the names that have it."""
        stripped = {name.removeprefix(prefix): tensor for name, tensor in self.left.items()}
        if len(stripped) < len(self.left):
            raise self.error(f"some tensors come both with and without {prefix!r}")
        self.left = stripped

    def take(self, name: str, shape: Sequence[int | None]) -> np.ndarray:
        """The tensor as float32. None in `shape` stands for any length."""
        if name not in self.left:
            raise self.error(f"the tensor {name} is missing")
        tensor = self.left.pop(name)
        lengths = zip(shape, tensor.shape, strict=False)
        if tensor.ndim != len(shape) or any(want not in (None, found) for want, found in lengths):
            raise self.error(f"{name} has the shape {tensor.shape}, not {tuple(shape)}")
        tensor = tensor.astype(np.float32, copy=False)
        if not np.isfinite(tensor).all():
            raise self.error(f"{name} holds values that are not finite")
        return tensor

    def linear(self, name: str, inputs: int, outputs: int) -> dict[str, np.ndarray]:
        """A PyTorch linear layer, as Flax holds it."""
        kernel = self.take(f"{name}.weight", (outputs, inputs)).T
        return {"kernel": kernel, "bias": self.take(f"{name}.bias", (outputs,))}

    def convolution(self, name: str, *shape: int, bias: bool = True) -> dict[str, np.ndarray]:
        """A PyTorch convolution, as Flax holds it: `shape` is the window, inputs, outputs."""
        *window, inputs, outputs = shape
        kernel = self.take(f"{name}.weight", (outputs, inputs, *window))
        layer = {"kernel": np.moveaxis(kernel, (0, 1), (-1, -2))}
        return layer | ({"bias": self.take(f"{name}.bias", (outputs,))} if bias else {})

    def norm(self, name: str, width: int) -> dict[str, np.ndarray]:
        """The scale and bias of a PyTorch normalisation layer."""
        scale = self.take(f"{name}.weight", (width,))
        return {"scale": scale, "bias": self.take(f"{name}.bias", (width,))}

    def discard(self, pattern: str) -> None:
        """Drops the tensors, knowingly unused, whose whole name matches a regular expression."""
        self.left = {name: x for name, x in self.left.items() if not re.fullmatch(pattern, name)}

    def config(self) -> dict[str, Any]:
        """Hugging Face's config.json beside the weights. It is empty if they come alone."""
        path = self.path.with_name("config.json")
        config = read_json(path) if path.is_file() else None
        return config if isinstance(config, dict) else {}

    def check_heads(self, stated: int | None, ours: int, field: str) -> None:
        """The number of attention heads shows in no tensor's shape, so any would seem to fit."""
        if stated not in (None, ours):
            raise self.error(f"their config.json gives {stated} heads, and {field} is {ours}")

    def finish(self) -> None:
        """Refuses a checkpoint that holds more than was taken or discarded."""
        if self.left:
            raise self.error(f"the model has no place for {some(sorted(self.left))}")

    def error(self, problem: str) -> InputError:
        return InputError(
            f"The weights in {self.path} do not fit the model: {problem}. "
            "Give weights of this architecture, or set the model's sizes to match them."
        )
