"""A backbone of your own: a small convolutional network on each frame."""

import flax.linen as nn
import jax
import numpy as np

import capera_jax


class ConvBackbone(nn.Module):
    per_frame = True  # So the temporal module joins the frames.

    # `encoder.sizes` sets these.
    image_size: int = 32
    width: int = 32

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        """From uint8 [clips, frames, size, size, 3] to [clips, frames, width]."""
        x = frames / 127.5 - 1
        for layer in range(2):
            x = nn.relu(nn.Conv(self.width, (3, 3), strides=2, name=f"conv{layer}")(x))
        return x.max(axis=(2, 3))

    def import_weights(self, tensors: dict[str, np.ndarray]) -> dict:
        """Only for `encoder.weights` other than "random": PyTorch's tensors as our variables."""
        params = {
            name: {
                "kernel": tensors[f"{name}.weight"].transpose(2, 3, 1, 0),
                "bias": tensors[f"{name}.bias"],
            }
            for name in ("conv0", "conv1")
        }
        return {"params": params}


if __name__ == "__main__":
    capera_jax.register("backbone", "conv", ConvBackbone)
    config = capera_jax.get_config("demo")
    config.encoder.update(name="conv", frozen=False)
    config.encoder.sizes = {}
    config.data.update(examples=128, frames=2)
    config.train.update(steps=100, batch_size=16, backbone_learning_rate=2e-3)
    scores = capera_jax.train(config, "runs/conv")
    capera_jax.export("runs/conv", "runs/conv_model")
    frames = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    [caption] = capera_jax.load("runs/conv_model").caption(frames)
    print(f"BLEU-1 {scores['test']['bleu_1']:.1f}: {caption.caption}")
