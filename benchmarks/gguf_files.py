"""SmolVLM2's weights as the two files that llama.cpp reads."""

import json
from pathlib import Path

import gguf
import numpy as np

from capera_jax.models.smolvlm.weights import configured_sizes, language_sizes
from capera_jax.weights.tensors import TOKENIZER, Tensors, locate, read_config


def write_language(source: str, path: Path, kind: gguf.GGMLQuantizationType) -> Path:
    sizes, writer = language_sizes(source), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(sizes.positions)
    writer.add_embedding_length(sizes.width)
    writer.add_block_count(sizes.layers)
    writer.add_feed_forward_length(sizes.hidden)
    writer.add_head_count(sizes.heads)
    writer.add_head_count_kv(sizes.key_heads)
    writer.add_layer_norm_rms_eps(sizes.epsilon)
    writer.add_rope_freq_base(read_config(source)["text_config"]["rope_theta"])
    _add_tokenizer(writer, json.loads(locate(source, TOKENIZER).read_bytes()))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes.layers)
    for name, stored in Tensors.open(source).left.items():
        if "text_model" in name or "lm_head" in name:
            tensor = np.asarray(stored)
            if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features.
                halves = tensor.reshape(-1, 2, sizes.head_size // 2, sizes.width)
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            _add(writer, names, name.replace("text_model.", ""), tensor, kind)
    return _finish(writer, path)


def write_vision(source: str, path: Path, kind: gguf.GGMLQuantizationType) -> Path:
    sizes, writer = configured_sizes(source), gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_image_size(sizes["image_size"])
    writer.add_vision_patch_size(sizes["patch"])
    writer.add_vision_embedding_length(sizes["tower_width"])
    writer.add_vision_feed_forward_length(sizes["hidden"])
    writer.add_vision_block_count(sizes["layers"])
    writer.add_vision_head_count(sizes["heads"])
    writer.add_vision_projection_dim(sizes["width"])
    writer.add_vision_projector_scale_factor(sizes["shuffle"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, sizes["layers"])
    for name, stored in Tensors.open(source).left.items():
        if "vision_model" in name or "connector" in name:
            _add(writer, names, name, np.asarray(stored), kind)
    return _finish(writer, path)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict) -> None:
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids, merges = tokenizer["model"]["vocab"] | special, tokenizer["model"]["merges"]
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(ids["<end_of_utterance>"])
    writer.add_add_bos_token(False)


def _add(
    writer: gguf.GGUFWriter,
    names: gguf.TensorNameMap,
    name: str,
    tensor: np.ndarray,
    kind: gguf.GGMLQuantizationType,
) -> None:
    theirs = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if tensor.ndim == 2 and "position" not in name:
        writer.add_tensor(theirs, gguf.quantize(tensor, kind), raw_dtype=kind)
    else:
        writer.add_tensor(theirs, tensor)


def _finish(writer: gguf.GGUFWriter, path: Path) -> Path:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
