"""Reads what `torch.save` wrote, without PyTorch and without running code from the file."""

import io
import mmap
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from capera_jax.errors import first_few

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# Trainers put the weights under these keys, beside the optimizer's state and their settings.
WEIGHT_KEYS = ("model_state", "state_dict", "model_state_dict", "model")
DTYPES = {
    "DoubleStorage": np.dtype("float64"),
    "FloatStorage": np.dtype("float32"),
    "HalfStorage": np.dtype("float16"),
    "BFloat16Storage": np.dtype(jnp.bfloat16),
    "LongStorage": np.dtype("int64"),
    "IntStorage": np.dtype("int32"),
    "ShortStorage": np.dtype("int16"),
    "CharStorage": np.dtype("int8"),
    "ByteStorage": np.dtype("uint8"),
    "UntypedStorage": np.dtype("uint8"),
    "BoolStorage": np.dtype("bool"),
}


class Storage(NamedTuple):
    """Names a run of numbers in the file, which several tensors may share."""

    key: str
    kind: str
    start: int


class Tensor(NamedTuple):
    """Says where a tensor lies in its storage, counted in elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, content: bytes | memoryview) -> np.ndarray:
        """Returns the tensor as a view of its storage's bytes."""
        dtype = DTYPES[self.storage.kind]
        offset = (self.storage.start + self.offset) * dtype.itemsize
        strides = [stride * dtype.itemsize for stride in self.strides]
        # NumPy refuses a view that reaches outside its buffer, unless the buffer is empty.
        return np.ndarray(self.shape, dtype, content or b"\0", offset, strides)


class Inert:
    """Stands in for any class or function that a pickle names, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None: ...
    def __call__(self, *args: Any) -> None:
        """Drops the arguments of a call that a pickle makes."""

    def __setstate__(self, state: Any) -> None: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def extend(self, items: Any) -> None:
        """Drops the items that a pickle adds to a list."""


class Unpickler(pickle.Unpickler):
    """Builds plain containers and `Tensor` records. It imports nothing that the file names."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # Files from Python 2 need it.
        self.ignored: list[str] = []
        self.kinds: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Returns a harmless stand-in for a class or function that the file names."""
        # A pickle can set attributes on what it is given, so each stand-in is a new object.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *args: Tensor(*args[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda" | "torch.storage", _ if name in DTYPES:
                return name
        self.ignored.append(f"{module}.{name}")
        return type("Inert", (Inert,), {})

    def persistent_load(self, pid: Any) -> Storage:
        """Returns a reference to a storage, whose bytes are read later."""
        _, kind, key, _device, _size, *rest = pid
        self.kinds[key] = kind
        window = rest[0] if rest else None  # Early releases could save part of a storage.
        return Storage(key, kind, window[1] if window else 0)

    def load_weights(self) -> dict[str, Tensor]:
        """Returns the state dict, whether it is the whole pickle or lies under a usual key."""
        saved = self.load()
        if isinstance(saved, dict):
            saved = next((saved[k] for k in WEIGHT_KEYS if isinstance(saved.get(k), dict)), saved)
        if isinstance(saved, dict) and all(isinstance(x, Tensor) for x in saved.values()):
            return {str(name): tensor for name, tensor in saved.items()}
        problem = "it holds something other than named tensors"
        if self.ignored:
            problem += f", and names code, which is never run ({first_few(self.ignored)})"
        raise ValueError(problem)


def read_pytorch(path: Path) -> dict[str, np.ndarray]:
    """Returns the state dict in a zip file, or in the stream format from before PyTorch 1.6."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        return read_zip(file) if is_zip else read_stream(file)


def read_zip(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Returns the state dict in PyTorch's zip format."""
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        order = f"{root}/byteorder"
        if order in archive.namelist() and archive.read(order) != b"little":
            raise ValueError("it was saved on a big-endian machine")
        tensors = Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl"))).load_weights()
        return views(tensors, lambda key: archive.read(f"{root}/data/{key}"))


def read_stream(file: IO[bytes]) -> dict[str, np.ndarray]:
    """Returns the state dict in the older format, which is five pickles and then the storages."""
    if file.peek(1)[:1] != pickle.PROTO or Unpickler(file).load() != LEGACY_MAGIC:  # type: ignore[attr-defined]
        raise ValueError("it is neither safetensors nor a file of torch.save")
    _version, _machine = Unpickler(file).load(), Unpickler(file).load()
    unpickler = Unpickler(file)
    tensors = unpickler.load_weights()
    keys = Unpickler(file).load()
    rest = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
    contents = {}
    for key in keys:
        end = 8 + int.from_bytes(rest[:8], "little") * DTYPES[unpickler.kinds[key]].itemsize
        if end > len(rest):
            raise ValueError("it ends too soon")
        contents[key], rest = rest[8:end], rest[end:]
    return views(tensors, lambda key: bytes(contents[key]))


def views(tensors: dict[str, Tensor], read: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    """Reads only the storages that `tensors` use, so an optimizer's state costs nothing."""
    contents = {key: read(key) for key in {tensor.storage.key for tensor in tensors.values()}}
    return {name: tensor.view(contents[tensor.storage.key]) for name, tensor in tensors.items()}
