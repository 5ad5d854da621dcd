"""Declares the decoder `lstm`."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.lstm.model import LstmDecoder

ARCHITECTURE = Architecture(LstmDecoder, kind="decoder")
