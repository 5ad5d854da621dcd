"""Starts the transformer decoder from GPT-2's embeddings and first layers."""

from collections.abc import Sequence

import numpy as np

from capera_jax.models.transformer.model import TransformerDecoder
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree


def import_gpt2(
    source: str, decoder: TransformerDecoder, pieces: Sequence[int], tokenizer_size: int
) -> Tree:
    """Returns the decoder's parameters. `pieces` are the rows of GPT-2's table that it keeps."""
    tensors = Tensors.open(source)
    tensors.unwrap(prefix="transformer.")
    width, heads = decoder.width, (decoder.heads, decoder.width // decoder.heads)

    def linear(name: str, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Tree:
        rows, columns = int(np.prod(inputs)), int(np.prod(outputs))  # GPT-2 stores [in, out].
        return {
            "kernel": tensors.take(f"{name}.weight", (rows, columns)).reshape(*inputs, *outputs),
            "bias": tensors.take(f"{name}.bias", (columns,)).reshape(outputs),
        }

    def block(name: str) -> Tree:
        return {
            "attention_norm": tensors.norm(f"{name}.ln_1", width),
            "attention": {
                "qkv": linear(f"{name}.attn.c_attn", (width,), (3, *heads)),
                "out": linear(f"{name}.attn.c_proj", heads, (width,)),
            },
            "mlp_norm": tensors.norm(f"{name}.ln_2", width),
            "mlp": {
                "up": linear(f"{name}.mlp.c_fc", (width,), (4 * width,)),
                "down": linear(f"{name}.mlp.c_proj", (4 * width,), (width,)),
            },
        }

    table = tensors.take("wte.weight", (None, width))
    position = tensors.take("wpe.weight", (None, width))
    if len(table) != tokenizer_size:
        raise tensors.error(
            f"they embed {len(table):,} pieces and decoder.tokenizer has {tokenizer_size:,}, "
            "so set it to the tokenizer that came with them"
        )
    if len(position) < decoder.positions:
        raise tensors.error(f"they know {len(position)} positions, not {decoder.positions}")
    padding = -len(pieces) % 128  # The decoder's table has a multiple of 128 rows.
    params = {
        "embedding": {"table": np.pad(table[list(pieces)], ((0, padding), (0, 0)))},
        "position": position[: decoder.positions],
        "norm": tensors.norm("ln_f", width),
    } | {f"blocks_{layer}": block(f"h.{layer}") for layer in range(decoder.layers)}
    used = "|".join(map(str, range(decoder.layers)))
    # We need no later layer, no stored causal mask, and no output layer, which is the table again.
    tensors.discard(rf"h\.(?!({used})\.)\d+\..*|h\.\d+\.attn\.(masked_)?bias|lm_head\.weight")
    tensors.finish()
    tensors.check_heads(tensors.config().get("n_head"), decoder.heads, "decoder.heads")
    return params
