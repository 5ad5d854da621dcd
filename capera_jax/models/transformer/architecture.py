"""Declares the decoder `transformer`, which may use BERT's tokenizer or GPT-2's weights."""

from capera_jax.models.architecture import Architecture
from capera_jax.models.transformer.model import TransformerDecoder

LICENCES = {r"google-bert/bert-.*": "Apache 2.0", r"openai-community/gpt2.*": "MIT"}
ARCHITECTURE = Architecture(TransformerDecoder, licences=LICENCES, kind="decoder")
