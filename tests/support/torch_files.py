"""Writes float32 tensors in `torch.save`'s two containers, without PyTorch.

The parity tests read files that PyTorch itself wrote.
"""

import io
import pickle
import sys
import types
import zipfile
from unittest import mock

import numpy as np


class FloatStorage:
    __module__ = "torch"


def _rebuild_tensor_v2():
    """Only its name goes into the file."""


_rebuild_tensor_v2.__module__ = "torch._utils"


class View:
    """A tensor that reads `storage` at any offset and strides."""

    def __init__(self, storage, offset, shape, strides):
        self.arguments = (memoryview(storage), offset, shape, strides, False, {})

    def __reduce__(self):
        return _rebuild_tensor_v2, self.arguments


class Pickler(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=2)
        self.storages = {}

    def reducer_override(self, value):
        if not isinstance(value, np.ndarray):
            return NotImplemented
        strides = tuple(stride // 4 for stride in value.copy().strides)
        return View(value.flatten(), 0, value.shape, strides).__reduce__()

    def persistent_id(self, value):
        if not isinstance(value, memoryview):
            return None
        key = str(len(self.storages))
        self.storages[key] = value.tobytes()
        return "storage", FloatStorage, key, "cuda:0", len(value), None


def save(value, path, zipped=True):
    pickler = Pickler(body := io.BytesIO())
    torch = types.SimpleNamespace(FloatStorage=FloatStorage, _rebuild_tensor_v2=_rebuild_tensor_v2)
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": torch}):
        pickler.dump(value)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", body.getvalue())
            for key, content in pickler.storages.items():
                archive.writestr(f"archive/data/{key}", content)
    else:
        header = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {})]
        keys = pickle.dumps(list(pickler.storages), 2)
        contents = [(len(x) // 4).to_bytes(8, "little") + x for x in pickler.storages.values()]
        path.write_bytes(b"".join([*header, body.getvalue(), keys, *contents]))
    return path
