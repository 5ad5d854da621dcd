"""A tiny SmolVLM2 and a tiny chat model with random weights, in Hugging Face's files."""

import json

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MARKERS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<global-img>"]
MARKERS += ["<fake_token_around_image>", "<image>", "<end_of_utterance>"]
TEXT = {"model_type": "llama", "vocab_size": 272, "hidden_size": 32, "intermediate_size": 48}
TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXT |= {"max_position_embeddings": 512, "rope_theta": 100.0, "rms_norm_eps": 1e-5}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)


def byte_tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS)
    return tokenizer


def write_description(folder, config):
    """All but the weights."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    chat = {"chat_template": TEMPLATE, "bos_token": {"content": "<|im_start|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def llama_shapes(prefix):
    layer = {"self_attn.q_proj": (32, 32), "self_attn.k_proj": (16, 32), "mlp.up_proj": (48, 32)}
    layer |= {"self_attn.o_proj": (32, 32), "self_attn.v_proj": (16, 32), "mlp.gate_proj": (48, 32)}
    layer |= {"mlp.down_proj": (32, 48), "input_layernorm": (32,)}
    layer |= {"post_attention_layernorm": (32,)}
    shapes = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (272, 32), "norm": (32,)}
    return {f"{prefix}{name}.weight": s for name, s in shapes.items()} | {
        "lm_head.weight": (272, 32)
    }


def tower_shapes():
    linear = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")] + ["mlp.fc1", "mlp.fc2"]
    block = dict.fromkeys(linear, (16, 16)) | {f"layer_norm{n}": (16,) for n in (1, 2)}
    layers = {f"encoder.layers.0.{name}": shape for name, shape in block.items()}
    layers |= {"embeddings.patch_embedding": (16, 3, 4, 4), "post_layernorm": (16,)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": (16,) for name in layers}
    shapes |= {"embeddings.position_embedding.weight": (16, 16)}
    shapes = {f"model.vision_model.{name}": shape for name, shape in shapes.items()}
    return shapes | {"model.connector.modality_projection.proj.weight": (32, 64)}


def random_tensors(shapes, seed=0):
    """Values that bfloat16 holds exactly, as the real ones are."""
    rng = np.random.default_rng(seed)

    def draw(name, shape):
        values = ("norm" in name and "weight" in name) + rng.standard_normal(shape) / 4
        return values.astype(jnp.bfloat16).astype(np.float32)

    return {name: draw(name, shape) for name, shape in shapes.items()}


def write_smolvlm(folder, seed=0, shards=1):
    config = {"model_type": "smolvlm", "scale_factor": 2}
    write_description(folder, config | {"text_config": TEXT, "vision_config": VISION})
    tensors = random_tensors(llama_shapes("model.text_model.") | tower_shapes(), seed)
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    homes = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(tensors)}
    for home in set(homes.values()):
        save_file({name: x for name, x in tensors.items() if homes[name] == home}, folder / home)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def write_llama(folder):
    write_description(folder, TEXT)
    save_file(random_tensors(llama_shapes("model.")), folder / "model.safetensors")
    return folder
