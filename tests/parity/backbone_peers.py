"""What the backbones' parity tests share."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.random_weights import randomise
from benchmarks.workload import random_clips
from capera_jax.models.backbones import load_variables, make_backbone

__all__ = ["assert_close", "our_features", "pixels", "random_clips", "randomise"]


def pixels(clips, mean, std):
    """Returns normalised frames as PyTorch takes them, with the channels before the rows."""
    return ((torch.tensor(clips) / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(-1, -3)


def our_features(spec, clips):
    return np.asarray(jax.jit(make_backbone(spec, jnp.float32).apply)(load_variables(spec), clips))


def assert_close(ours, theirs):
    theirs = theirs.numpy()
    print(f"largest difference {np.abs(ours - theirs).max():.1e}, features' std {theirs.std():.2f}")
    assert theirs.std() > 0.1, "features this small would agree whatever the model did"
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4, strict=True)
