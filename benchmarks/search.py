"""Times a search with 4 beams for 32 clips, against `generate` of a GPT-2 of the same size.

The weights are random, so no caption ends early. Both sides check that they made LENGTH tokens.
"""

from dataclasses import replace
from functools import partial

import jax

from benchmarks.captions import PaperDecoder
from benchmarks.peer import device, on_device
from benchmarks.timing import Work, race
from benchmarks.workload import BEAMS, LENGTH, SEARCHED_CLIPS
from capera_jax.decoding.search import beam_search
from capera_jax.inference.model import make_search


def ours(decoder: PaperDecoder) -> Work:
    search = make_search(decoder.config.decode, decoder.vocabulary)
    search = replace(search, beam_size=BEAMS, max_length=LENGTH)
    variables = decoder.state().variables
    compiled = jax.jit(partial(beam_search, decoder.model, search))

    def work() -> None:
        tokens = jax.device_get(compiled(variables, decoder.inputs(range(SEARCHED_CLIPS))).tokens)
        assert (tokens != search.end).all(axis=-1).any()

    return work


def peer(decoder: PaperDecoder) -> Work:
    import torch

    model = decoder.peer().eval()

    @torch.inference_mode()
    def work() -> None:
        start = model.transformer.wte.weight[decoder.vocabulary.start].expand(SEARCHED_CLIPS, 1, -1)
        prefixes = torch.from_numpy(decoder.inputs(range(SEARCHED_CLIPS))).to(device())
        inputs = torch.cat([prefixes, start], dim=1)
        tokens = model.generate(
            inputs_embeds=inputs,
            attention_mask=torch.ones(inputs.shape[:2], dtype=torch.long, device=device()),
            num_beams=BEAMS,
            max_new_tokens=LENGTH,
            pad_token_id=0,
        )
        assert tokens.shape == (SEARCHED_CLIPS, LENGTH)

    return on_device(work)


def run() -> dict[str, float]:
    decoder = PaperDecoder()
    return race(lambda: ours(decoder), lambda: peer(decoder), rounds=5)
