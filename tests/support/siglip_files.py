"""A tiny SigLIP with random weights, in Hugging Face's files, and photos for it to caption."""

import json

import numpy as np
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

COLOURS = ["red", "green", "blue", "yellow"]
WIDTH = 16


def write_siglip(folder, length=4):
    folder.mkdir(exist_ok=True)
    linear = [f"self_attn.{name}_proj" for name in ("q", "k", "v", "out")] + ["mlp.fc1", "mlp.fc2"]
    block = dict.fromkeys(linear, (WIDTH, WIDTH)) | {f"layer_norm{n}": (WIDTH,) for n in (1, 2)}
    towers = ("vision_model", "text_model")
    layers = {
        f"{t}.encoder.layers.0.{name}": shape for t in towers for name, shape in block.items()
    }
    layers |= {"vision_model.embeddings.patch_embedding": (WIDTH, 3, 8, 8)}
    for name in ("post_layernorm", "head.layernorm"):
        layers[f"vision_model.{name}"] = (WIDTH,)
    for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2"):
        layers[f"vision_model.head.{name}"] = (WIDTH, WIDTH)
    layers |= {"text_model.final_layer_norm": (WIDTH,), "text_model.head": (WIDTH, WIDTH)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": (WIDTH,) for name in layers}
    positions = zip(towers, (4, length), strict=True)
    shapes |= {f"{t}.embeddings.position_embedding.weight": (n, WIDTH) for t, n in positions}
    shapes |= {
        "text_model.embeddings.token_embedding.weight": (8, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
    }
    rng = np.random.default_rng(0)
    tensors = {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "model_type": "siglip",
        "vision_config": sizes | {"image_size": 16, "patch_size": 8},
        "text_config": sizes | {"vocab_size": 8, "max_position_embeddings": length},
    }
    (folder / "config.json").write_text(json.dumps(config))
    words = {word: id for id, word in enumerate(["<unk>", "</s>", *COLOURS])}
    tokenizer = Tokenizer(models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_photos(folder, splits=("train", "test")):
    folder.mkdir()
    rows = ["file_name,split,caption"]
    for split in splits:
        for colour in COLOURS:
            Image.new("RGB", (30, 20), colour).save(folder / f"{split}-{colour}.png")
            rows.append(f"{split}-{colour}.png,{split},a {colour} field")
    (folder / "metadata.csv").write_text("\n".join(rows))
    return folder
