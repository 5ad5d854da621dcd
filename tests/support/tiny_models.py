"""Tiny decoders with random weights, and the plain way to run one caption through them."""

import functools

import flax.linen as nn
import jax
import numpy as np

from capera_jax.data.packing import pack_captions
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.lstm.model import LstmDecoder
from capera_jax.models.transformer.model import TransformerDecoder

START, END, PIECES = 0, 1, 6
DECODERS = {
    "transformer": TransformerDecoder(PIECES, 16, width=16, layers=2, heads=2, dropout=0.2),
    "lstm": LstmDecoder(PIECES, width=16, embedding_width=8, dropout=0.2),
    "fed lstm": LstmDecoder(PIECES, width=16, embedding_width=8, dropout=0.2, feed_context=True),
}


def contexts(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 3, 12), np.float32)


def scramble(variables, scale, seed=0):
    """Noise on every tensor, so that no bias is zero and no distribution is flat."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda x: np.asarray(x) + scale * rng.standard_normal(x.shape, np.float32), variables
    )


@functools.cache
def _initialised(name):
    model = CaptionModel(ClipEncoder(), DECODERS[name])
    nothing = pack_captions([[(0, 0)]], [0], (1, 1, 1))
    return model, nn.unbox(jax.jit(model.init)(jax.random.key(0), contexts(1), nothing))


def tiny_model(name):
    model, variables = _initialised(name)
    return model, scramble(variables, 0.4)


@functools.partial(jax.jit, static_argnums=0)
def forward(model, *arguments):
    """Compiled once for each model and shape, which `jax.jit(model.apply)` would not be."""
    return model.apply(*arguments)


def alone(model, variables, context, captions, length=8):
    """Each caption's token log-probabilities, from a row that holds nothing else."""
    events = [[caption] for caption in captions]
    packed = pack_captions(events, [0] * len(events), (len(events), 1, length))
    logprobs = np.asarray(forward(model, variables, context[None], packed))
    rows = np.argsort(packed.context_ids[:, 0])
    return [logprobs[row, : len(caption) - 1] for row, caption in zip(rows, captions, strict=True)]
