"""Keeps the peer's converted graphs in the cache. Only a conversion needs PyTorch and NNCF."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino as ov

from capera_jax.config.settings import Settings
from capera_jax.storage import files

STATIC_FORMS = ("int8", "partly_int8")  # These have activations with calibrated scales.


def has_vnni() -> bool:
    """Returns whether the processor has instructions for int8. Only Linux tells us."""
    processors = Path("/proc/cpuinfo")
    return processors.exists() and "vnni" in processors.read_text("utf-8")


def _version(module: str) -> str:
    return files.bytes_digest(Path(__file__).with_name(f"{module}.py").read_bytes())


def cache_folder(settings: Settings) -> Path:
    """Returns the folder for this version of OpenVINO and of the conversion."""
    key = files.digest([ov.get_version(), _version("export")])
    return files.location(settings.cache_dir) / "openvino" / key


def _filled_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Returns a folder, which is made whole or not at all if it is absent."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            partial = Path(temporary, "partial")
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder


def random_timesformer(cache: Path, **config: int) -> Path:
    """Returns the folder of a checkpoint that both sides can load."""

    def save(folder: Path) -> None:
        from benchmarks.openvino_peer import export

        export.save_random_timesformer(folder, **config)

    return _filled_once(cache / f"weights-{files.digest(config)}", save)


@dataclasses.dataclass(frozen=True)
class Graph:
    """Stands for one model in each of its forms: "float", "int8_weights" and STATIC_FORMS."""

    name: str  # The function of this name in `export` converts it.
    source: Path
    cache: Path
    calibration: Callable[[], np.ndarray] | None = None

    @property
    def folder(self) -> Path:
        return self.cache / f"{self.name}-{files.digest(str(self.source))}"

    def path(self, form: str) -> Path:
        """Returns the file of a form, which is converted when it is first asked for."""

        def save(folder: Path) -> None:
            ov.save_model(self._converted(form), folder / "graph.xml", compress_to_fp16=False)

        key = files.digest([] if form == "float" else [_version("quantisation"), has_vnni()])
        return _filled_once(self.folder / f"{form}-{key}", save) / "graph.xml"

    def _converted(self, form: str) -> ov.Model:
        from benchmarks.openvino_peer import export, quantisation

        if form == "float":
            return getattr(export, self.name)(self.source)
        exact = ov.Core().read_model(self.path("float"))
        if form == "int8_weights":
            return quantisation.of_weights(exact)
        return quantisation.static(exact, self.calibration(), form == "partly_int8", has_vnni())
