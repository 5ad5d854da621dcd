"""Turns a config into typed parts. Beyond this edge nothing reads a ConfigDict's model fields."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from capera_jax import files
from capera_jax.data.batches import Batching
from capera_jax.data.layouts import empty_lanes
from capera_jax.data.packing import Batch, pack_captions
from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.predictor import Predictor
from capera_jax.decoding.search import Search
from capera_jax.derived import Derived
from capera_jax.errors import InputError
from capera_jax.media.sampling import Sampling
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.clips import Centre, ClipEncoder, FrameFusion
from capera_jax.models.dnc import DncEncoder
from capera_jax.models.lstm import LstmDecoder
from capera_jax.models.text_only import TextOnlyEncoder
from capera_jax.models.transformer import TransformerDecoder
from capera_jax.runs.workdir import Workdir
from capera_jax.sharding import Share
from capera_jax.text.vocabulary import WORDS, Vocabulary, read_vocabulary, word_vocabulary
from capera_jax.training.augment import Augmented
from capera_jax.training.step import Objective, Recipe, cross_entropy
from capera_jax.weights.backbones import BACKBONES, RANDOM, BackboneSpec, make_backbone
from capera_jax.weights.tensors import TOKENIZER, locate

# Attention makes a transformer's rows dear beyond this length; an LSTM walks its rows in turn.
ROW_LENGTHS = {"transformer": 256, "lstm": 32}


def resolved(config: ConfigDict, with_backbone: bool = True) -> ConfigDict:
    """A copy that means the same from any folder and offline, as a workdir's config must."""
    config = ConfigDict(config.to_dict())
    config.cache_dir, encoder = str(cache_dir(config)), config.encoder
    for group, name in (
        (config.data, "source"),
        (encoder, "weights"),
        (config.train, "start_from"),
    ):
        if group[name] not in ("", RANDOM) and (path := Path(group[name]).expanduser()).exists():
            group[name] = str(path.absolute())
    if with_backbone and encoder.name in BACKBONES and encoder.weights != RANDOM:
        encoder.sizes.update(BACKBONES[encoder.name].sizes(encoder.weights) | dict(encoder.sizes))
    return config


def dtype(config: ConfigDict) -> Any:
    """The type to compute in. Parameters are always float32."""
    if config.dtype == "auto":
        return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    return getattr(jnp, config.dtype)


def cache_dir(config: ConfigDict) -> Path:
    return files.location(config.cache_dir)


def backbone_spec(config: ConfigDict) -> BackboneSpec:
    encoder = config.encoder
    # Runs that differ only in their seed share a frozen backbone's features, even a random one's.
    seed = 0 if encoder.frozen else config.seed
    return BackboneSpec(
        encoder.name, encoder.weights, config.data.frames, encoder.sizes.to_dict(), seed
    )


def backbone(config: ConfigDict) -> Any:
    remat = config.train.remat and not config.encoder.frozen
    return make_backbone(backbone_spec(config), dtype(config), remat)


def sampling(config: ConfigDict) -> Sampling:
    module, data = backbone(config), config.data
    return Sampling(data.frames, module.image_size, module.resample, data.fps, data.stride)


def vocabulary(config: ConfigDict, training_captions: Iterable[str]) -> Vocabulary:
    decoder = config.decoder
    if decoder.tokenizer == WORDS:
        return word_vocabulary(training_captions, decoder.min_word_count)
    whole = read_vocabulary(locate(decoder.tokenizer, TOKENIZER))
    return whole.trim(training_captions) if decoder.trim_vocabulary else whole


def decoder(config: ConfigDict, pieces: int) -> nn.Module:
    fields = config.decoder
    if fields.name == "lstm":
        return LstmDecoder(pieces, fields.width, fields.embedding, fields.dropout, dtype(config))
    positions = config.data.frames + 1 + fields.max_tokens
    return TransformerDecoder(
        pieces, positions, fields.width, fields.layers, fields.heads, fields.dropout, dtype(config)
    )


def encoder(config: ConfigDict, captions: int = 1) -> nn.Module:
    width = config.decoder.width
    if config.text_only.enabled:
        return TextOnlyEncoder(captions, config.text_only.temperature)
    if config.memory.enabled:
        fields = config.memory.to_dict()
        del fields["enabled"], fields["videos_per_lane"]
        return DncEncoder(**fields, width=width, dtype=dtype(config))
    module, temporal, fusion = backbone(config), config.temporal, None
    if module.per_frame:
        if temporal.enabled and width % temporal.heads:
            raise InputError("decoder.width must be a multiple of temporal.heads.")
        fusion = FrameFusion(
            width, temporal.enabled, temporal.heads, temporal.hidden, dtype(config)
        )
    centre = Centre() if config.encoder.centre else None
    return ClipEncoder(None if config.encoder.frozen else module, fusion, centre)


def model(config: ConfigDict, pieces: int, captions: int = 1) -> CaptionModel:
    """For a vocabulary of so many pieces, and so many training captions."""
    return CaptionModel(encoder(config, captions), decoder(config, pieces))


def smallest_batch(config: ConfigDict, feature_width: int | None) -> Batch:
    """A batch of nothing, from which the model learns the shapes of its parameters."""
    captions = pack_captions([[(0, 0)]], [0], (1, 1, 1))
    if config.memory.enabled:
        return Batch(empty_lanes(1, 1, 1, feature_width or backbone(config).width), captions)
    module = backbone(config)
    frames = np.zeros((1, config.data.frames, module.image_size, module.image_size, 3), np.uint8)
    if not config.encoder.frozen:
        return Batch(frames, captions)
    tokens = 1 + config.data.frames  # No parameter depends on it, but for a per-frame backbone.
    return Batch(np.zeros((1, tokens - module.per_frame, module.width), np.float32), captions)


def search(config: ConfigDict, vocabulary: Vocabulary) -> Search:
    decode, spoken = config.decode, len(vocabulary) - len(vocabulary.unspoken)
    if decode.beam_size > spoken:
        raise InputError(f"decode.beam_size must not exceed the vocabulary's {spoken} pieces.")
    return Search(
        vocabulary.start,
        vocabulary.end,
        decode.beam_size,
        decode.max_length,
        decode.length_penalty,
        vocabulary.unspoken,
        decode.consensus,
        decode.temperature,
    )


def predictor(
    config: ConfigDict, model: CaptionModel, vocabulary: Vocabulary, mesh: Mesh, workdir: Workdir
) -> Predictor:
    parts = model, vocabulary, search(config, vocabulary)
    consensus = Consensus(workdir.captions, Derived.within(cache_dir(config)))
    return Predictor(*parts, mesh, config.decode.batch_size, consensus)


def recipe(config: ConfigDict, items: int) -> Recipe:
    train = config.train
    return Recipe(
        steps=train.steps or -(-train.epochs * items // train.batch_size),
        learning_rate=train.learning_rate,
        backbone_learning_rate=train.backbone_learning_rate,
        warmup_steps=train.warmup_steps,
        cosine=train.schedule == "cosine",
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
    )


def objective(config: ConfigDict, plain: Objective = cross_entropy) -> Objective:
    return Augmented(plain) if config.data.augment else plain


def batching(config: ConfigDict, share: Share) -> Batching:
    return Batching(
        seed=config.seed,
        size=config.train.batch_size,
        row_length=ROW_LENGTHS[config.decoder.name],
        captions=config.train.captions,
        parts=config.train.accumulate,
        share=share,
        shapes=config.train.shapes,
    )
