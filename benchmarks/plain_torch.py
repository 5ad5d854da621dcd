"""TimeSformer and the decoder in PyTorch alone, with its fused attention and Adam."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peer import device, on_device
from benchmarks.timing import Work
from benchmarks.workload import Training
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.models.transformer.model import TransformerDecoder


class Attention(nn.Module):
    """A layer norm, followed by self-attention along the second-to-last axis."""

    def __init__(self, width: int, heads: int, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x.flatten(0, -3)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv, is_causal=self.causal)
        return self.out(mixed.transpose(1, 2).reshape(x.shape))


def mlp(width: int, hidden: int, approximate: str = "none") -> nn.Module:
    up, down = nn.Linear(width, hidden), nn.Linear(hidden, width)
    return nn.Sequential(nn.LayerNorm(width), up, nn.GELU(approximate), down)


class Encoder(nn.Module):
    """TimeSformer, with the sizes of `like`."""

    def __init__(self, like: TimeSformer) -> None:
        super().__init__()
        width, patches = like.width, (like.image_size // like.patch) ** 2
        self.patches = nn.Conv2d(3, width, like.patch, like.patch)
        self.where = nn.Parameter(torch.randn(patches, width))
        self.when = nn.Parameter(torch.randn(like.frames, 1, width))
        self.token = nn.Parameter(torch.randn(width))
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [*(Attention(width, like.heads) for _ in range(2)), mlp(width, like.hidden)]
            )
            for _ in range(like.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, clips: Tensor) -> Tensor:
        x = self.patches((clips.flatten(0, 1) / 127.5 - 1).movedim(-1, 1)).flatten(2).mT
        x = x.unflatten(0, clips.shape[:2]) + self.where + self.when
        x = torch.cat([self.token.expand(*clips.shape[:2], 1, -1), x], dim=2)
        is_class = (torch.arange(x.shape[2], device=x.device) == 0)[:, None]
        for time, space, feed_forward in self.blocks:
            x = torch.where(is_class, x, x + time(x.transpose(1, 2)).transpose(1, 2))
            mixed = space(x)
            x = x + torch.where(is_class, mixed[:, :, :1].mean(1, keepdim=True), mixed)
            x = x + feed_forward(x)
        x = self.norm(x)
        return torch.cat([x[:, :1, 0], x[:, :, 1:].mean(2)], dim=1)


class Decoder(nn.Module):
    """The GPT-like decoder, with the sizes of `like`."""

    def __init__(self, like: TransformerDecoder) -> None:
        super().__init__()
        width = like.width
        self.table = nn.Parameter(0.02 * torch.randn(like.vocabulary, width))
        self.position = nn.Parameter(0.02 * torch.randn(like.positions, width))
        self.branches = nn.ModuleList(
            branch
            for _ in range(like.layers)
            for branch in (Attention(width, like.heads, True), mlp(width, 4 * width, "tanh"))
        )
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(like.dropout)

    def forward(self, prefixes: Tensor, tokens: Tensor) -> Tensor:
        x = torch.cat([prefixes, functional.embedding(tokens, self.table)], dim=1)
        x = self.drop(x + self.position[: x.shape[1]])
        for branch in self.branches:
            x = x + self.drop(branch(x))
        return self.norm(x[:, prefixes.shape[1] :]) @ self.table.T


def training(ours: Training, steps: int) -> Work:
    """Returns work that takes `steps` steps on our batch, with a row for each caption."""
    backbone = ours.model.encoder.backbone
    encoder = (Encoder(backbone) if backbone else nn.Identity()).to(device())
    decoder = Decoder(ours.model.decoder).to(device())
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-4, fused=True)
    batch = torch.from_numpy(ours.batch.inputs), torch.from_numpy(ours.tokens)

    def work() -> None:
        for _ in range(steps):
            inputs, tokens = (array.to(device()) for array in batch)
            prefixes = encoder(inputs).repeat_interleave(tokens.shape[1], dim=0)
            logits = decoder(prefixes, tokens[..., :-1].flatten(0, 1))
            functional.cross_entropy(logits.flatten(0, 1), tokens[..., 1:].flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()

    return on_device(work)
