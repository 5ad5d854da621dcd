"""MaxViT against timm, on files that timm writes with random values in every tensor."""

import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.peer import import_timm
from capera_jax.models.backbones import BackboneSpec, load_variables
from tests.parity.backbone_peers import assert_close, our_features, pixels, random_clips, randomise

timm = import_timm()

NARROW = {"embed_dim": (32, 64, 128, 256), "depths": (1, 2, 1, 1), "stem_width": 32}
OUR_NARROW = {"width": 256, "depths": [1, 2, 1, 1], "stem": 32}


def pooled(peer, clips):
    frames = pixels(clips, peer.pretrained_cfg["mean"], peer.pretrained_cfg["std"]).flatten(0, 1)
    return peer.forward_features(frames).mean((2, 3)).unflatten(0, clips.shape[:2])


def test_full_size_maxvit_small_matches_timm(tmp_path):
    peer = randomise(timm.create_model("maxvit_small_tf_224.in1k"))
    safetensors.torch.save_file(peer.state_dict(), tmp_path / "model.safetensors")
    clips = random_clips(1, 2, 224)
    assert_close(our_features(BackboneSpec("maxvit", str(tmp_path), 2), clips), pooled(peer, clips))


def test_another_size_matches_timm_from_a_pytorch_file(tmp_path):
    peer = randomise(timm.create_model("maxvit_small_tf_384.in1k", **NARROW))
    torch.save(peer.state_dict(), tmp_path / "pytorch_model.bin")
    spec = BackboneSpec("maxvit", str(tmp_path), 1, OUR_NARROW | {"image_size": 384})
    clips = random_clips(2, 1, 384)
    assert_close(our_features(spec, clips), pooled(peer, clips))


@pytest.mark.parametrize("tag", timm.list_pretrained("maxvit_*_tf_*"))
def test_every_released_tag_gets_its_own_mean_and_std(tag, tmp_path):
    peer = timm.create_model(tag, **NARROW)
    torch.save(peer.state_dict(), tmp_path / "pytorch_model.bin")
    sizes = OUR_NARROW | {"image_size": peer.pretrained_cfg["input_size"][-1]}
    constants = load_variables(BackboneSpec("maxvit", str(tmp_path), 1, sizes))["constants"]
    for name in ("mean", "std"):
        np.testing.assert_allclose(constants[name] / 255, peer.pretrained_cfg[name], rtol=1e-6)
