"""C3D against a PyTorch network built here, saved as each port of the weights saves it."""

import pytest
import torch
from torch import nn

from capera_jax.models.backbones import BackboneSpec
from tests.parity.backbone_peers import assert_close, our_features, random_clips, randomise

CONVOLUTIONS = [f"features.{index}" for index in (0, 3, 6, 8, 11, 13, 16, 18)]
LAYERS = [*CONVOLUTIONS, "classifier.0", "classifier.3", "classifier.6"]
LATER = ["conv3a", "conv3b", "conv4a", "conv4b", "conv5a", "conv5b"]
MMACTION = [f"{name}.conv" for name in ["conv1a", "conv2a", *LATER]] + ["fc6", "fc7"]
NARROW = {"channels": [8, 8, 16, 16, 24], "width": 64}


class Network(nn.Module):
    def __init__(self, channels=(64, 128, 256, 512, 512), width=4096):
        super().__init__()
        layers, inputs = [], 3
        for stage, outputs in enumerate(channels):
            for _ in range(1 if stage < 2 else 2):
                layers += [nn.Conv3d(inputs, outputs, 3, padding=1), nn.ReLU()]
                inputs = outputs
            layers.append(nn.MaxPool3d(2 if stage else (1, 2, 2), ceil_mode=True))  # As Caffe.
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(
            *(nn.Linear(inputs * 16, width), nn.ReLU(), nn.Dropout()),
            *(nn.Linear(width, width), nn.ReLU(), nn.Dropout()),
            nn.Linear(width, 487),
        )

    def fc7(self, clips, order, mean):
        x = torch.tensor(clips)[..., ["RGB".index(channel) for channel in order]]
        x = (x.float() - torch.tensor(mean)).permute(0, 4, 1, 2, 3)
        return self.classifier[:5](self.features(x).flatten(1))[:, None]


def renamed(network, names):
    state = network.state_dict()
    pairs = zip(names, LAYERS, strict=False)  # A port may leave out the last layer.
    return {f"{a}.{part}": state[f"{b}.{part}"] for a, b in pairs for part in ("weight", "bias")}


def test_full_size_c3d_pickle_matches_pytorch(tmp_path):
    network, path = randomise(Network()), tmp_path / "c3d.pickle"
    network.features[0].weight /= 8  # Pixels come unscaled; this leaves features of about 1.
    state = renamed(network, ["conv1", "conv2", *LATER, "fc6", "fc7", "fc8"])
    torch.save(state, path, _use_new_zipfile_serialization=False)
    clips = random_clips(1, 16, 112)
    theirs = network.fc7(clips, "BGR", (90.25, 97.66, 101.41))
    assert_close(our_features(BackboneSpec("c3d", str(path), 16), clips), theirs)


@pytest.mark.parametrize(
    ("names", "order", "mean"),
    [
        (MMACTION, "RGB", (104, 117, 128)),
        ([f"backbone.{name}" for name in MMACTION] + ["cls_head.fc_cls"], "RGB", (104, 117, 128)),
        (LAYERS, "BGR", (90.25, 97.66, 101.41)),
    ],
)
def test_each_other_port_matches_with_its_own_input(names, order, mean, tmp_path):
    network, path = randomise(Network(**NARROW)), tmp_path / "c3d.pth"
    torch.save({"meta": {"epoch": 45}, "state_dict": renamed(network, names)}, path)
    clips = random_clips(2, 16, 112)
    ours = our_features(BackboneSpec("c3d", str(path), 16, NARROW), clips)
    assert_close(ours, network.fc7(clips, order, mean))
