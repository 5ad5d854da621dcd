"""Training steps of the paper's decoder, 10 clips x 5 real captions, against GPT-2 in PyTorch."""

import jax
import numpy as np

from benchmarks.captions import Setting
from benchmarks.peer import device, on_device
from benchmarks.timing import Work, race
from capera_jax.annotations.records import Event
from capera_jax.data.batches import item_batches, training_batches
from capera_jax.data.layouts import WHOLE, Clips, Item
from capera_jax.models.caption_model import Batch
from capera_jax.training.stages import batching
from capera_jax.training.step import make_step

STEPS = 4  # The first batches of a real run; both sides take the same ones in each round.


def items(setting: Setting) -> list[Item]:
    return [Item(i, (Event(0, 5, captions),)) for i, captions in enumerate(setting.clips)]


def batches(setting: Setting, steps: int) -> list[Batch]:
    layout = Clips(items(setting), lambda item: setting.inputs(item.index))
    return list(training_batches(layout, setting.tokens, batching(setting.family, WHOLE))[:steps])


def clips_of(setting: Setting, steps: int) -> list[list[Item]]:
    return list(item_batches(items(setting), batching(setting.family, WHOLE))[:steps])


def ours(setting: Setting) -> Work:
    state, step = setting.state(), make_step(setting.model, setting.optimizer, seed=0)
    packed = batches(setting, STEPS)

    def work() -> None:
        nonlocal state
        for batch in packed:
            state, _ = step(state, batch)
        jax.block_until_ready(state)

    return work


def peer(setting: Setting) -> Work:
    import torch

    model = setting.peer().train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=True)
    padded = []
    for items in clips_of(setting, STEPS):
        pairs = [(i, text) for i, item in enumerate(items) for text in item.events[0].captions]
        rows = [torch.tensor(setting.tokens[text]) for _, text in pairs]
        clips = torch.from_numpy(setting.inputs([item.index for item in items]))
        owners = torch.tensor([owner for owner, _ in pairs])
        padded.append((clips, owners, torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)))

    def work() -> None:
        for batch in padded:
            clips, owners, tokens = (array.to(device()) for array in batch)
            prefixes = clips[owners]
            # Padding is on the right, so the causal mask is all that is needed.
            inputs = torch.cat([prefixes, model.transformer.wte(tokens[:, :-1])], dim=1)
            hidden = model.transformer(inputs_embeds=inputs, use_cache=False).last_hidden_state
            real = tokens[:, 1:] != 0
            logits = model.lm_head(hidden[:, prefixes.shape[1] :][real])
            torch.nn.functional.cross_entropy(logits, tokens[:, 1:][real]).backward()
            optimizer.step()
            optimizer.zero_grad()

    return on_device(work)


def padding(setting: Setting) -> dict[str, float]:
    """The share of caption positions that are padding, over an epoch."""
    steps = len(setting.clips) // setting.config.train.batch_size
    slots = [batch.captions.slots for batch in batches(setting, steps)]
    real = sum(int((array >= 0).sum()) for array in slots)
    lengths = [
        [len(setting.tokens[text]) - 1 for item in items for text in item.events[0].captions]
        for items in clips_of(setting, steps)
    ]
    return {
        "padding": 1 - real / sum(map(np.size, slots)),
        "peer_padding": 1 - real / sum(len(batch) * max(batch) for batch in lengths),
    }


def run() -> dict[str, float]:
    """The peer keeps the whole vocabulary in both races."""
    whole = Setting()
    result = race(lambda: ours(whole), lambda: peer(whole), rounds=3)
    small = Setting({"decoder.trim_vocabulary": True})
    trimmed = race(lambda: ours(small), lambda: peer(whole), rounds=3)
    apart = {f"trimmed_{key}": trimmed[key] for key in ("seconds", "ratio")}
    return {"steps": STEPS} | result | apart | padding(whole)
