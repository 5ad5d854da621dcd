"""Tests the import of backbones' weights. The parity tests compare the results with PyTorch's."""

import dataclasses
import hashlib
import json
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from capera_jax.errors import InputError
from capera_jax.models.backbones import BackboneSpec, load_variables, make_backbone, weights_digest
from capera_jax.models.siglip.weights import configured_sizes
from capera_jax.models.transformer.gpt2 import import_gpt2
from capera_jax.storage.cache import Cache
from capera_jax.weights import tensors as tensor_files
from tests.support import torch_files
from tests.support.siglip_files import write_siglip

SIZES = {"image_size": 8, "patch": 4, "width": 8, "layers": 1, "heads": 2, "hidden": 12}


def random_tensors(embeddings, layers):
    shapes = embeddings | {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def original(frames=4):
    block = dict.fromkeys(["norm1", "norm2", "temporal_norm1"], (8,))
    block |= dict.fromkeys(["attn.qkv", "temporal_attn.qkv"], (24, 8))
    block |= dict.fromkeys(["attn.proj", "temporal_attn.proj", "temporal_fc"], (8, 8))
    block |= {"mlp.fc1": (12, 8), "mlp.fc2": (8, 12)}
    layers = {"patch_embed.proj": (8, 3, 4, 4), "norm": (8,), "head": (5, 8)}
    layers |= {f"blocks.0.{name}": shape for name, shape in block.items()}
    embeddings = {"cls_token": (1, 1, 8), "pos_embed": (1, 5, 8), "time_embed": (1, frames, 8)}
    return random_tensors(embeddings, layers)


def image_vit():
    block = {f"attention.attention.{name}": (8, 8) for name in ("query", "key", "value")}
    block |= {"attention.output.dense": (8, 8), "layernorm_before": (8,), "layernorm_after": (8,)}
    block |= {"intermediate.dense": (12, 8), "output.dense": (8, 12)}
    layers = {"embeddings.patch_embeddings.projection": (8, 3, 4, 4), "layernorm": (8,)}
    layers |= {f"encoder.layer.0.{name}": shape for name, shape in block.items()}
    embeddings = {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 5, 8)}
    return random_tensors(embeddings, layers | {"pooler.dense": (8, 8)})


@pytest.fixture
def spec_of(tmp_path):
    def write(tensors, frames=4, **sizes):
        safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
        return BackboneSpec("timesformer", str(tmp_path), frames, SIZES | sizes)

    return write


def test_a_trainers_wrappers_change_nothing(spec_of, tmp_path):
    spec = spec_of(original())
    state = {f"module.model.{name}": tensor for name, tensor in original().items()}
    path = torch_files.save({"epoch": 3, "model_state": state}, tmp_path / "a.pyth")
    wrapped = load_variables(dataclasses.replace(spec, weights=str(path)))
    jax.tree.map(np.testing.assert_array_equal, wrapped, load_variables(spec))


@pytest.mark.parametrize(
    ("saved", "wanted", "rows"), [(32, 4, [0, 8, 16, 24]), (2, 5, [0, 0, 0, 1, 1])]
)
def test_time_embeddings_are_resized_by_pytorchs_nearest_rule(saved, wanted, rows, spec_of):
    tensors = original(saved)
    times = load_variables(spec_of(tensors, wanted))["params"]["times"]
    np.testing.assert_array_equal(times, tensors["time_embed"][0, rows])


def test_positions_are_resized_as_a_grid(spec_of):
    tensors = original()
    positions = load_variables(spec_of(tensors, image_size=12))["params"]["positions"]
    np.testing.assert_array_equal(positions, tensors["pos_embed"][0, [1, 1, 2, 1, 1, 2, 3, 3, 4]])


@pytest.mark.parametrize(
    ("tensors", "mean", "std"), [(original, 0.45, 0.225), (image_vit, 0.5, 0.5)]
)
def test_pixels_are_scaled_as_the_weights_were_trained(tensors, mean, std, spec_of):
    constants = load_variables(spec_of(tensors()))["constants"]
    np.testing.assert_allclose(
        [constants["mean"], constants["std"]], [[255 * mean] * 3, [255 * std] * 3]
    )


def test_an_inflated_vit_is_blind_to_order_but_can_learn_it(spec_of):
    spec = spec_of(image_vit())
    apply, variables = make_backbone(spec, jnp.float32).apply, load_variables(spec)
    clip = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    forward, backward = jax.jit(apply)(variables, np.stack([clip, clip[::-1]]))
    np.testing.assert_allclose(forward, backward[np.array([0, 4, 3, 2, 1])], atol=1e-5)
    gradients = jax.jit(jax.grad(lambda v: apply(v, clip[None])[0, 1, 0]))(variables)["params"]
    assert np.abs(gradients["times"]).max() > 1e-4
    assert np.abs(gradients["blocks"]["time"]["out"]["kernel"]).max() > 1e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks.0.temporal_fc.bias": None}, r"temporal_fc\.bias is missing"),
        ({"time_embed": None}, "time_embed is missing"),
        ({"blocks.1.norm1.bias": np.zeros(8)}, r"no place for blocks\.1\.norm1\.bias"),
        ({"blocks.0.mlp.fc1.weight": np.zeros((8, 12))}, r"fc1\.weight.*\(8, 12\), not \(12, 8\)"),
        ({"pos_embed": np.zeros((1, 7, 8))}, "square grid"),
        ({"norm.bias": np.full(8, np.nan)}, "not finite"),
    ],
)
def test_a_missing_extra_or_misshapen_tensor_is_named(change, message, spec_of):
    tensors = {name: x for name, x in (original() | change).items() if x is not None}
    with pytest.raises(InputError, match=message):
        load_variables(spec_of(tensors))


@pytest.mark.parametrize("name", ["timesformer", "maxvit", "c3d"])
def test_another_models_weights_are_refused(name, spec_of):
    spec = dataclasses.replace(spec_of({"wte.weight": np.zeros(3)}), name=name, sizes={})
    with pytest.raises(InputError, match=r"model\.safetensors do not fit"):
        load_variables(spec)


def test_the_digest_follows_a_files_content_and_not_its_path_or_the_seed(spec_of, tmp_path):
    spec, cache = spec_of(original()), Cache(tmp_path / "cache")
    before = weights_digest(spec, cache)
    copy = shutil.copy(tmp_path / "model.safetensors", tmp_path / "copy")
    assert weights_digest(dataclasses.replace(spec, weights=str(copy), seed=1), cache) == before
    assert (
        weights_digest(spec_of(original() | {"norm.bias": np.ones(8, np.float32)}), cache) != before
    )


def test_weights_are_hashed_once_until_they_change_even_if_their_size_and_date_stay(tmp_path):
    path, cache = tmp_path / "model.safetensors", Cache(tmp_path / "cache")

    def digest_in_a_new_process():
        tensor_files._content.cache_clear()
        return tensor_files.checkpoint_digest(str(path), cache)

    path.write_bytes(b"first")
    assert digest_in_a_new_process() == hashlib.sha256(b"first").hexdigest()[:16]
    with mock.patch("hashlib.file_digest", side_effect=AssertionError):
        assert digest_in_a_new_process() == hashlib.sha256(b"first").hexdigest()[:16]
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock of the files is coarse.
        path.write_bytes(b"other")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest_in_a_new_process() == hashlib.sha256(b"other").hexdigest()[:16]


def hugging_face_timesformer():
    renamed = {
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "time_embed": "embeddings.time_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "norm": "layernorm",
    }
    block = {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "temporal_norm1": "temporal_layernorm",
        "attn.qkv": "attention.attention.qkv",
        "attn.proj": "attention.output.dense",
        "temporal_attn.qkv": "temporal_attention.attention.qkv",
        "temporal_attn.proj": "temporal_attention.output.dense",
        "temporal_fc": "temporal_dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
    }
    renamed |= {f"blocks.0.{old}": f"encoder.layer.0.{new}" for old, new in block.items()}
    return {
        new + name.removeprefix(old): tensor
        for name, tensor in original().items()
        for old, new in renamed.items()
        if name in (old, f"{old}.weight", f"{old}.bias")
    }


@pytest.mark.parametrize("tensors", [image_vit, hugging_face_timesformer])
def test_a_backbone_with_another_head_count_than_its_config_is_refused(tensors, spec_of, tmp_path):
    wrong = spec_of(tensors(), heads=4)
    digest = weights_digest(wrong, Cache(tmp_path / "cache"))
    load_variables(wrong)  # Without a config.json, nothing can tell.
    (tmp_path / "config.json").write_text(json.dumps({"num_attention_heads": 2}))
    for source in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(InputError, match=r"gives 2 heads, and encoder\.sizes\.heads is 4"):
            load_variables(dataclasses.replace(wrong, weights=str(source)))
    assert weights_digest(wrong, Cache(tmp_path / "cache")) == digest
    qkv = load_variables(spec_of(tensors(), heads=2))["params"]["blocks"]["space"]["qkv"]
    assert qkv["bias"].shape == (1, 3, 2, 4)


def test_another_models_config_beside_an_original_file_is_not_heeded(spec_of, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"num_attention_heads": 12}))
    qkv = load_variables(spec_of(original()))["params"]["blocks"]["space"]["qkv"]
    assert qkv["bias"].shape == (1, 3, 2, 4)


def test_siglips_heads_cannot_be_set_against_its_config(tmp_path):
    source = str(write_siglip(tmp_path))
    sizes = configured_sizes(source)
    load_variables(BackboneSpec("siglip", source, 1, sizes))
    with pytest.raises(InputError, match=r"gives 2 heads, and encoder\.sizes\.heads is 4"):
        load_variables(BackboneSpec("siglip", source, 1, sizes | {"heads": 4}))


def test_gpt2_with_another_head_count_than_its_config_is_refused(tmp_path):
    layers = dict.fromkeys(["ln_f", "h.0.ln_1", "h.0.ln_2"], (8,))
    layers |= {"h.0.attn.c_attn": (24, 8), "h.0.attn.c_proj": (8, 8)}
    layers |= {"h.0.mlp.c_fc": (32, 8), "h.0.mlp.c_proj": (8, 32)}
    tensors = {name: x.T.copy() for name, x in random_tensors({}, layers).items()}
    tensors |= random_tensors({"wte.weight": (5, 8), "wpe.weight": (16, 8)}, {})
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")

    def imported(heads):
        decoder = SimpleNamespace(width=8, heads=heads, layers=1, positions=16)
        params = import_gpt2(str(tmp_path), decoder, range(5), 5)
        return params["blocks_0"]["attention"]["qkv"]["bias"].shape

    assert imported(heads=4) == (3, 4, 2)  # Without a config.json, nothing can tell.
    (tmp_path / "config.json").write_text(json.dumps({"n_head": 2}))
    assert imported(heads=2) == (3, 2, 4)
    with pytest.raises(InputError, match=r"gives 2 heads, and decoder\.heads is 4"):
        imported(heads=4)
