"""Times training steps of the paper's decoder against GPT-2, on 10 clips x 5 real captions."""

import jax
import numpy as np

from benchmarks.captions import PaperDecoder
from benchmarks.peer import device, on_device
from benchmarks.timing import Work, race
from capera_jax.annotations.records import Event
from capera_jax.data.batches import item_batches, training_batches
from capera_jax.data.layouts import WHOLE, Clips, Item
from capera_jax.models.caption_model import Batch
from capera_jax.training.stages import batching
from capera_jax.training.step import make_step

STEPS = 4  # The first batches of a real run; both sides take the same ones in each round.


def items(decoder: PaperDecoder) -> list[Item]:
    return [Item(i, (Event(0, 5, captions),)) for i, captions in enumerate(decoder.clips)]


def batches(decoder: PaperDecoder, steps: int) -> list[Batch]:
    """Returns the first batches of a run, packed as training packs them."""
    layout = Clips(items(decoder), lambda item: decoder.inputs(item.index))
    return list(training_batches(layout, decoder.tokens, batching(decoder.family, WHOLE))[:steps])


def clips_of(decoder: PaperDecoder, steps: int) -> list[list[Item]]:
    """Returns the clips of each of those batches."""
    return list(item_batches(items(decoder), batching(decoder.family, WHOLE))[:steps])


def ours(decoder: PaperDecoder) -> Work:
    state, step = decoder.state(), make_step(decoder.model, decoder.optimizer, seed=0)
    packed = batches(decoder, STEPS)

    def work() -> None:
        nonlocal state
        for batch in packed:
            state, _ = step(state, batch)
        jax.block_until_ready(state)

    return work


def peer(decoder: PaperDecoder) -> Work:
    import torch

    model = decoder.peer().train()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=True)
    padded = []
    for items in clips_of(decoder, STEPS):
        pairs = [(i, text) for i, item in enumerate(items) for text in item.events[0].captions]
        rows = [torch.tensor(decoder.tokens[text]) for _, text in pairs]
        clips = torch.from_numpy(decoder.inputs([item.index for item in items]))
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


def padding(decoder: PaperDecoder) -> dict[str, float]:
    """Returns the share of caption positions that are padding over an epoch, for both sides."""
    steps = len(decoder.clips) // decoder.config.train.batch_size
    slots = [batch.captions.slots for batch in batches(decoder, steps)]
    real = sum(int((array >= 0).sum()) for array in slots)
    lengths = [
        [len(decoder.tokens[text]) - 1 for item in items for text in item.events[0].captions]
        for items in clips_of(decoder, steps)
    ]
    return {
        "padding": 1 - real / sum(map(np.size, slots)),
        "peer_padding": 1 - real / sum(len(batch) * max(batch) for batch in lengths),
    }


def run() -> dict[str, float]:
    """Times our decoder with a whole and a trimmed vocabulary. The peer's is always whole."""
    whole = PaperDecoder()
    result = race(lambda: ours(whole), lambda: peer(whole), rounds=3)
    small = PaperDecoder({"decoder.trim_vocabulary": True})
    trimmed = race(lambda: ours(small), lambda: peer(whole), rounds=3)
    trimmed_figures = {f"trimmed_{key}": trimmed[key] for key in ("seconds", "ratio")}
    return {"steps": STEPS} | result | trimmed_figures | padding(whole)
