"""The terms of the published weights that we know."""

import re

from capera_jax.weights.hub import split_revision

_KNOWN = {
    r"facebook/timesformer-.*|.*TimeSformer_divST_.*": "CC BY-NC 4.0: no commercial use",
    r"google/(siglip2?|vit)-.*|google-bert/bert-.*|timm/maxvit_.*_tf_.*": "Apache 2.0",
    r"HuggingFaceTB/SmolVLM2-.*": "Apache 2.0",
    r"openai-community/gpt2.*": "MIT",
    r"(.*/)?c3d[^/]*": "Treat as non-commercial: the original code is CC BY-NC 3.0",
}


def licence(source: str) -> str:
    """Returns the licence of the weights with this hub id or published file name."""
    name, _ = split_revision(source)
    known = (terms for pattern, terms in _KNOWN.items() if re.fullmatch(pattern, name))
    return next(known, "Not known to us: check where they came from")
