"""TimeSformer and the checkpoint reader against `transformers` and PyTorch."""

import argparse
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from capera_jax.errors import InputError
from capera_jax.models.backbones import BackboneSpec
from capera_jax.weights.tensors import read_tensors
from tests.parity.backbone_peers import assert_close, our_features, pixels, random_clips, randomise

SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3}
SMALL |= {"intermediate_size": 80, "image_size": 64}
OUR_SMALL = {"width": 48, "layers": 2, "heads": 3, "hidden": 80, "image_size": 64}
TO_ORIGINAL = {
    r"timesformer\.": "",
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.time_embeddings": "time_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer": "blocks",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"temporal_layernorm": "temporal_norm1",
    r"temporal_dense": "temporal_fc",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layernorm": "norm",
    r"classifier": "head",
}
both_containers = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def classifier(**config):
    config = transformers.TimesformerConfig(**config)
    return randomise(transformers.TimesformerForVideoClassification(config))


def tokens(peer, clips):
    """Computes Eq. 13 from the peer's last layer, whose patches run with time varying fastest."""
    peer.config.num_frames, peer.config.image_size = clips.shape[1:3]  # Its layers reshape by them.
    last = peer.timesformer(pixels(clips, 0.45, 0.225)).last_hidden_state
    return torch.cat([last[:, :1], last[:, 1:].unflatten(1, (-1, clips.shape[1])).mean(1)], dim=1)


def test_full_size_encoder_matches_transformers(tmp_path):
    peer, clips = classifier(num_frames=8), random_clips(1, 8, 224)
    peer.save_pretrained(tmp_path)
    ours = our_features(BackboneSpec("timesformer", str(tmp_path), 8), clips)
    (tmp_path / "model.safetensors").unlink()
    assert_close(ours, tokens(peer, clips))


@pytest.mark.parametrize(("frames", "size"), [(1, 64), (3, 48), (4, 64), (12, 96), (16, 64)])
def test_other_frame_counts_and_grids_match_transformers(frames, size, tmp_path):
    peer = classifier(num_frames=8, **SMALL)
    torch.save(peer.state_dict(), tmp_path / "pytorch_model.bin")
    spec = BackboneSpec("timesformer", str(tmp_path), frames, OUR_SMALL | {"image_size": size})
    clips = random_clips(2, frames, size)
    assert_close(our_features(spec, clips), tokens(peer, clips))


@both_containers
def test_a_trainers_pyth_file_matches_transformers(zipped, tmp_path):
    peer, state, path = classifier(num_frames=32, **SMALL), {}, tmp_path / "HowTo100M.pyth"
    for name, tensor in peer.state_dict().items():
        for pattern, replacement in TO_ORIGINAL.items():
            name = re.sub(pattern, replacement, name)
        state[f"model.{name}"] = tensor
    optimizer = {"state": {0: {"momentum_buffer": torch.ones(3)}}, "param_groups": [{"lr": 0.1}]}
    saved = {"epoch": 14, "model_state": state, "optimizer_state": optimizer, "cfg": "DATA: {}"}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    clips = random_clips(2, 8, 64)
    ours = our_features(BackboneSpec("timesformer", str(path), 8, OUR_SMALL), clips)
    assert_close(ours, tokens(peer, clips))


def test_the_inflated_real_vit_sees_a_still_clip_as_vit_sees_the_image():
    name = "google/vit-base-patch16-224"
    peer = transformers.ViTModel.from_pretrained(name, add_pooling_layer=False)
    image = random_clips(1, 1, 14).repeat(16, axis=2).repeat(16, axis=3)
    last = peer.requires_grad_(False)(pixels(image, 0.5, 0.5)[0]).last_hidden_state
    theirs = torch.cat([last[:, :1], last[:, 1:].mean(1, keepdim=True).expand(1, 4, -1)], dim=1)
    assert_close(our_features(BackboneSpec("timesformer", name, 4), image.repeat(4, 1)), theirs)


def awkward_tensors():
    base = torch.randn(6, 8)
    return {
        "plain": base,
        "transposed": base.T,
        "window": base[2:5, 1::3],
        "expanded": base[0].expand(3, 8),
        "parameter": torch.nn.Parameter(base * 2),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3),
        "mask": base > 0,
        "half": base.half(),
        "bfloat": base.bfloat16(),
        "double": base.double(),
    }


def assert_read_back(path, tensors):
    found = {name: np.asarray(tensor) for name, tensor in read_tensors(path).items()}
    assert found.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert f"torch.{found[name].dtype}" == str(tensor.dtype)
        expected = tensor.detach().double().numpy()
        np.testing.assert_array_equal(found[name].astype(float), expected, strict=True)


@both_containers
def test_every_kind_of_tensor_is_read_from_a_real_pytorch_file(zipped, tmp_path):
    tensors = awkward_tensors()
    saved = {"state_dict": tensors, "args": argparse.Namespace(lr=1), "best": np.float64(0.5)}
    torch.save(saved, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    assert_read_back(tmp_path / "a.pth", tensors)


def test_every_dtype_is_read_from_a_real_safetensors_file(tmp_path):
    tensors = {name: x.detach().contiguous().clone() for name, x in awkward_tensors().items()}
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors")
    assert_read_back(tmp_path / "a.safetensors", tensors)


@both_containers
def test_a_whole_pickled_model_is_refused_with_the_way_out(zipped, tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="state_dict"):
        read_tensors(tmp_path / "a.pth")
