"""Declares the backbone `maxvit`."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.maxvit.model import MaxViT
from capera_jax.models.maxvit.weights import import_maxvit

ARCHITECTURE = Architecture(MaxViT, import_maxvit, licences={r"timm/maxvit_.*_tf_.*": "Apache 2.0"})
