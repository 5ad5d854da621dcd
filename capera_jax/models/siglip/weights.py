"""Imports SigLIP's towers and tokenizer from Hugging Face's files."""

import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from tokenizers import Encoding

from capera_jax.errors import InputError
from capera_jax.models.siglip.model import Siglip, SiglipText
from capera_jax.storage.cache import Cache
from capera_jax.text.excerpts import TokenizerExcerpts
from capera_jax.text.vocabulary import read_tokenizer
from capera_jax.weights.tensors import TOKENIZER, Tensors, locate, read_config, repository_of
from capera_jax.weights.trees import Tree, attention, mlp, pixel_statistics, stack

NOT_IMAGE = r"text_model\..*|logit_(scale|bias)"
NOT_TEXT = r"vision_model\..*|logit_(scale|bias)"
POSITIONS = "embeddings.position_embedding.weight"
WORD_TABLE = "text_model.embeddings.token_embedding.weight"
# These map the names in config.json to our fields. The file leaves out the base model's values.
SHARED = {
    "hidden_size": "width",
    "num_hidden_layers": "layers",
    "num_attention_heads": "heads",
    "intermediate_size": "hidden",
}
VISION = {"image_size": "image_size", "patch_size": "patch"}
TEXT = {
    "vocab_size": "vocabulary",
    "max_position_embeddings": "length",
    "projection_size": "output",
}
FIELDS = {"vision_config": SHARED | VISION, "text_config": SHARED | TEXT}


def configured_sizes(source: str, tower: str = "vision_config") -> dict[str, int]:
    """Returns the sizes in the config.json beside the weights, or none if they come alone."""
    config = read_config(source)
    if config and config.get("model_type") != "siglip":
        raise InputError(
            f"The config.json of {source} is not that of a SigLIP with both towers and a fixed "
            "resolution. Give one such as google/siglip-base-patch16-224."
        )
    given = config.get(tower) or {}
    return {ours: given[theirs] for theirs, ours in FIELDS[tower].items() if given.get(theirs)}


def is_second_version(source: str) -> bool:
    """Returns whether this is SigLIP 2, which only the size of its vocabulary reveals."""
    return configured_sizes(source, "text_config").get("vocabulary") == 256_000


def _blocks(tensors: Tensors, tower: Any, width: int) -> list[Tree]:
    def layer(at: str) -> Tree:
        *qkv, out = (
            tensors.linear(f"{at}.self_attn.{name}_proj", width, width)
            for name in ("q", "k", "v", "out")
        )
        joined = jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *qkv)
        return {
            "attention_norm": tensors.norm(f"{at}.layer_norm1", width),
            "attention": attention(joined, out, tower.heads),
            "mlp_norm": tensors.norm(f"{at}.layer_norm2", width),
            "mlp": mlp(tensors, f"{at}.mlp.fc1", f"{at}.mlp.fc2", width, tower.hidden),
        }

    return [layer(f"encoder.layers.{i}") for i in range(tower.layers)]


def patch_encoder(tensors: Tensors, tower: Any, width: int) -> Tree:
    """Returns the parameters of `encode_patches`."""
    patch, count = tower.patch, (tower.image_size // tower.patch) ** 2
    patches = tensors.convolution("embeddings.patch_embedding", patch, patch, 3, width)
    return {
        "patches": patches | {"kernel": patches["kernel"].reshape(-1, width)},
        "positions": tensors.take(POSITIONS, (count, width)),
        "layers": {"block": stack(_blocks(tensors, tower, width))},
        "norm": tensors.norm("post_layernorm", width),
    }


def import_siglip(tensors: Tensors, model: Siglip) -> Tree:
    """Returns the variables of the image tower."""
    tensors.discard(NOT_IMAGE)
    tensors.unwrap("vision_model.")
    width = model.width
    qkv = {
        "kernel": tensors.take("head.attention.in_proj_weight", (3 * width, width)).T,
        "bias": tensors.take("head.attention.in_proj_bias", (3 * width,)),
    }
    params = patch_encoder(tensors, model, width) | {
        "probe": tensors.take("head.probe", (1, 1, width)),
        "pool": attention(
            qkv, tensors.linear("head.attention.out_proj", width, width), model.heads
        ),
        "mlp_norm": tensors.norm("head.layernorm", width),
        "mlp": mlp(tensors, "head.mlp.fc1", "head.mlp.fc2", width, model.hidden),
    }
    if vision := tensors.config().get("vision_config"):
        stated = vision.get("num_attention_heads", Siglip.heads)
        tensors.check_heads(stated, model.heads, "encoder.sizes.heads")
    return {"params": params, "constants": pixel_statistics(127.5, 127.5)}


def text_tower(source: str, dtype: Any) -> SiglipText:
    """Builds the text tower with the sizes that come with the weights."""
    sizes: dict[str, Any] = configured_sizes(source, "text_config")
    sizes.setdefault("output", sizes.get("width", SiglipText.width))
    return SiglipText(**sizes, dtype=dtype)


def text_variables(source: str, model: SiglipText) -> Tree:
    """Returns the variables of the text tower."""
    table = Tensors.open(source).take(WORD_TABLE, (model.vocabulary, model.width))
    return {"params": text_layers(source, model) | {"table": table}}


def text_layers(source: str, model: SiglipText) -> Tree:
    """Returns the text tower's parameters without the word table, which is most of them."""
    tensors = Tensors.open(source)
    tensors.discard(f"{NOT_TEXT}|{WORD_TABLE}")
    tensors.unwrap("text_model.")
    blocks = _blocks(tensors, model, model.width)
    params = {f"layer_{number}": {"block": block} for number, block in enumerate(blocks)} | {
        "positions": tensors.take(POSITIONS, (model.length, model.width)),
        "norm": tensors.norm("final_layer_norm", model.width),
        "head": tensors.linear("head", model.width, model.output),
    }
    tensors.finish()
    return params


def fetch_tokenizer(source: str) -> Path:
    """Returns the tokenizer's file, which is downloaded if need be but not read."""
    return locate(repository_of(source), TOKENIZER)


class TextTokenizer:
    """Tokenizes as in training: in lower case, and for the first SigLIP without punctuation."""

    def __init__(self, source: str, length: int, cache: Cache | None = None) -> None:
        """With a cache it loads only what short texts need, which suits queries."""
        path = fetch_tokenizer(source)
        self._tokenizer = TokenizerExcerpts(path, cache) if cache else read_tokenizer(path)
        self._source, self._length, self._is_second = source, length, is_second_version(source)

    def __call__(self, texts: Sequence[str]) -> Int[np.ndarray, "texts length"]:
        return np.array([encoding.ids for encoding in self._encode(texts)], np.int32)

    def count_too_long(self, texts: Sequence[str]) -> int:
        """Returns how many of the texts have more tokens than the tower reads."""
        return sum(bool(encoding.overflowing) for encoding in self._encode(texts))

    def _encode(self, texts: Sequence[str]) -> list[Encoding]:
        plain, tokenizer = [*map(self._plain, texts)], self._tokenizer
        if isinstance(tokenizer, TokenizerExcerpts):
            tokenizer = tokenizer.for_text(" ".join(plain))
        filler = "<pad>" if self._is_second else "</s>"
        if (pad := tokenizer.token_to_id(filler)) is None:
            raise InputError(
                f"The tokenizer of {self._source} has no {filler}, so it is not SigLIP's."
            )
        tokenizer.enable_truncation(self._length)
        tokenizer.enable_padding(pad_id=pad, length=self._length)
        return tokenizer.encode_batch_fast(plain)

    def _plain(self, text: str) -> str:
        if self._is_second:
            return text.lower()
        # The file's own rule misses "/", "<" and ">".
        return re.sub(f"[{re.escape(string.punctuation)}]", "", text)
