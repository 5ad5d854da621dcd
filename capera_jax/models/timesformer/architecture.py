"""Declares the backbone `timesformer`."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.models.timesformer.weights import import_timesformer

LICENCES = {
    r"facebook/timesformer-.*|.*TimeSformer_divST_.*": "CC BY-NC 4.0: no commercial use",
    r"google/vit-.*": "Apache 2.0",
}
ARCHITECTURE = Architecture(TimeSformer, import_timesformer, licences=LICENCES)
