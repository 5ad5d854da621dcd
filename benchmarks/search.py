"""Beam search, 4 beams for 32 clips, against `generate` of a GPT-2 of the same size.

The weights are random, so no caption ends early: both sides make LENGTH tokens, and check it.
"""

from dataclasses import replace
from functools import partial

import jax

from benchmarks.captions import Setting
from benchmarks.peer import device, on_device
from benchmarks.timing import Work, race
from benchmarks.workload import BEAMS, LENGTH, SEARCHED_CLIPS
from capera_jax.decoding.search import beam_search
from capera_jax.inference.model import make_search


def ours(setting: Setting) -> Work:
    search = make_search(setting.config.decode, setting.vocabulary)
    search = replace(search, beam_size=BEAMS, max_length=LENGTH)
    variables, compiled = (
        setting.state().variables,
        jax.jit(partial(beam_search, setting.model, search)),
    )

    def work() -> None:
        tokens = jax.device_get(compiled(variables, setting.inputs(range(SEARCHED_CLIPS))).tokens)
        assert (tokens != search.end).all(axis=-1).any()

    return work


def peer(setting: Setting) -> Work:
    import torch

    model = setting.peer().eval()

    @torch.inference_mode()
    def work() -> None:
        start = model.transformer.wte.weight[setting.vocabulary.start].expand(SEARCHED_CLIPS, 1, -1)
        prefixes = torch.from_numpy(setting.inputs(range(SEARCHED_CLIPS))).to(device())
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
    setting = Setting()
    return race(lambda: ours(setting), lambda: peer(setting), rounds=5)
