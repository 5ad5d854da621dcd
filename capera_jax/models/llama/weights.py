"""Imports Llama-style models from Hugging Face's files, and writes their adapters for PEFT."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from capera_jax.errors import InputError, refuse_if
from capera_jax.models.llama.model import Sizes
from capera_jax.nn.linear import LORA_SCALE
from capera_jax.nn.precision import pack
from capera_jax.storage import files
from capera_jax.weights.hub import is_hub_id, split_revision
from capera_jax.weights.saved import as_safetensors
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree

KINDS = ("llama", "mistral", "qwen2")
NORMS = ("input_layernorm", "post_attention_layernorm")
ATTENTION, MLP = ("q_proj", "k_proj", "v_proj", "o_proj"), ("gate_proj", "up_proj", "down_proj")
HOMES = dict.fromkeys(ATTENTION, "self_attn") | dict.fromkeys(MLP, "mlp")


def read_sizes(text: Mapping[str, Any], source: str) -> Sizes:
    """Returns the sizes in a language model's config.json, and refuses another kind of model."""
    kind = text.get("model_type")
    refuse_if(
        kind not in KINDS or text.get("hidden_act", "silu") != "silu",
        f"{source} is not a Llama-style model: it needs a config.json with SiLU, whose model_type "
        f"is one of {', '.join(KINDS)}, not {kind}.",
    )
    try:
        width, heads = text["hidden_size"], text.get("num_attention_heads", 32)
        head_size = text.get("head_dim") or width // heads
        positions = text.get("max_position_embeddings", 2048)
        window = text.get("sliding_window") if text.get("use_sliding_window", True) else None
        return Sizes(
            vocabulary=text["vocab_size"],
            width=width,
            layers=text["num_hidden_layers"],
            heads=heads,
            key_heads=text.get("num_key_value_heads") or heads,
            head_size=head_size,
            hidden=text["intermediate_size"],
            positions=min(positions, window or positions),  # Within its window, all is visible.
            epsilon=text.get("rms_norm_eps", 1e-6),
            frequencies=tuple(_frequencies(text, head_size, source).tolist()),
            tied=text.get("tie_word_embeddings", False),
            bias=kind == "qwen2",
        )
    except KeyError as error:
        raise InputError(f"The config.json of {source} does not give {error}.") from None


def _frequencies(text: Mapping[str, Any], size: int, source: str) -> Float[np.ndarray, " half"]:
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    base = rope.get("rope_theta", text.get("rope_theta", 10_000))
    plain = base ** -(np.arange(0, size, 2) / size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return plain
    refuse_if(
        kind != "llama3", f"{source} scales its rotary positions by {kind}, which is unsupported."
    )
    # Llama 3 slows the waves that turn only a few times within its first context.
    turns = plain * rope["original_max_position_embeddings"] / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return plain * (kept + (1 - kept) / rope["factor"])


def import_llama(
    tensors: Tensors,
    sizes: Sizes,
    frozen: bool = True,
    prefix: str = "model.",
    head: str = "lm_head.weight",
) -> Tree:
    """Returns a `Llama`'s weights: packed bfloat16 if they are frozen, and otherwise float32.

    The name of the output layer's tensor is `head`. The other names begin with `prefix`.
    """
    tensors.discard(r".*\.inv_freq")
    tensors.unwrap(prefix)
    head = head.removeprefix(prefix)

    def take(name: str, *shape: int) -> np.ndarray:
        return tensors.take(name, shape).astype(jnp.bfloat16 if frozen else np.float32, copy=False)

    def stacked(name: str, *shape: int) -> np.ndarray:
        return np.stack([take(f"layers.{i}.{name}", *shape) for i in range(sizes.layers)])

    width, hidden = sizes.width, sizes.hidden
    queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size
    matrices = {"q_proj": (queries, width), "k_proj": (keys, width), "v_proj": (keys, width)}
    biased = list(matrices) if sizes.bias else []
    matrices |= {"o_proj": (width, queries), "down_proj": (width, hidden)}
    matrices |= {"gate_proj": (hidden, width), "up_proj": (hidden, width)}
    layers = {name: stacked(f"{name}.weight", width) for name in NORMS}
    for name, shape in matrices.items():
        layers[f"{name}_kernel"] = stacked(f"{HOMES[name]}.{name}.weight", *shape)
        if name in biased:
            layers[f"{name}_bias"] = stacked(f"{HOMES[name]}.{name}.bias", shape[0])

    weights = {
        "table": take("embed_tokens.weight", sizes.vocabulary, width),
        "layers": layers,
        "norm": take("norm.weight", width),
    }
    if sizes.tied:
        tensors.discard(re.escape(head))
    else:
        weights["head_kernel"] = take(head, sizes.vocabulary, width)
    tensors.finish()
    return jax.tree.map(pack, weights)


def peft_files(layers: Tree, base: str, prefix: str) -> dict[str, bytes]:
    """Returns the files from which PEFT reads the adapters of the Llama at `prefix` in `base`."""
    within = f"{prefix}layers"
    tensors = {
        f"base_model.model.{within}.{number}.{home}.{name}.{half}.weight": matrix
        for name, home in HOMES.items()
        for half in ("lora_A", "lora_B")
        for number, matrix in enumerate(layers[f"{name}_{half}"])
    }
    rank = layers["q_proj_lora_A"].shape[1]
    # A folder is named without its path, since an export is shared with other people.
    base_name, revision = split_revision(base) if is_hub_id(base) else (Path(base).name, None)
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": base_name,
        "revision": revision,
        "r": rank,
        "lora_alpha": LORA_SCALE * rank,
        "target_modules": rf"{within}\..*_proj",  # The tower has some of the same names.
    }
    return {
        "adapter_config.json": files.as_json(config),
        "adapter_model.safetensors": as_safetensors(tensors),
    }
