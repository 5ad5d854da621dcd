"""Declares the backbone `siglip`."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.siglip.model import Siglip
from capera_jax.models.siglip.weights import configured_sizes, import_siglip, is_second_version

ARCHITECTURE = Architecture(
    Siglip,
    import_siglip,
    configured_sizes,
    stated_resample=lambda source: "bilinear" if is_second_version(source) else None,
    licences={r"google/siglip2?-.*": "Apache 2.0"},
)
