"""Declares the backbone `c3d`."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.c3d.model import C3D
from capera_jax.models.c3d.weights import import_c3d

LICENCES = {r"(.*/)?c3d[^/]*": "Treat as non-commercial: the original code is CC BY-NC 3.0"}
ARCHITECTURE = Architecture(C3D, import_c3d, licences=LICENCES)
