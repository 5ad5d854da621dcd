"""Asks the language model and SigLIP about a thing, and weighs what they say."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from capera_jax.inference.embedder import Embedder
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.presence import Embedding, Presence, embed_phrases
from capera_jax.models.language_model import Timing
from capera_jax.models.replies import Prompt, Replies
from capera_jax.nn.variables import Variables

# The model's bias depends much on the wording, so every thing is asked about in the same words.
SHOWS, YES_OR_NO = "Does the image show {}?", "{} Answer yes or no."
# SigLIP takes a bare phrase for the picture's main subject.
TEMPLATE = "a photo with {} in it."
BEST_REGIONS = 4  # A frame's score is the mean of so many, since one alone may match by chance.


Regions = Float[np.ndarray, "pictures regions width"]


class Weights(NamedTuple):
    """The coefficients of a logistic model, which takes a thing to be there half of the time."""

    margin: float
    score: float
    offset: float

    def probability(self, margin: float = 0.0, score: float = 0.0) -> float:
        """Returns the probability of the thing, given the evidence."""
        log_odds = self.margin * margin + self.score * score + self.offset
        return float(np.exp(-np.logaddexp(0, -log_odds)))


# `python -m benchmarks.answers fit` fits these, for SmolVLM2-500M and the default SigLIP.
BOTH = Weights(margin=1.51, score=1.26, offset=-4.09)
LANGUAGE_ALONE = Weights(margin=1.93, score=0.0, offset=-0.82)
SIGLIP_ALONE = Weights(margin=0.0, score=2.08, offset=-5.53)


class Evidence(NamedTuple):
    """What the models say of one thing in one event. Each gives the value of its best frame."""

    margin: float  # This is the language model's logit of "Yes" less that of "No".
    score: float | None = None  # This is SigLIP's presence score.

    @property
    def probability(self) -> float:
        """The probability that the event shows the thing."""
        if self.score is None:
            return LANGUAGE_ALONE.probability(self.margin)
        return BOTH.probability(self.margin, self.score)


class EncodedEvent(NamedTuple):
    """An event as the two image towers have encoded it."""

    tokens: Float[np.ndarray, "frames tokens width"]  # No two of these frames are the same.
    regions: Regions | None


class EvidenceModel:
    """Holds a video-language model and any SigLIP, and gives their evidence for a thing."""

    def __init__(
        self, loaded: LoadedModel, variables: Variables, embedder: Embedder | None
    ) -> None:
        if getattr(loaded.family, "rank", 0):  # Without its adapters, it is the calibrated model.
            adapters = jax.tree.map(jnp.zeros_like, variables["params"]["decoder"])
            variables = variables | {"params": variables["params"] | {"decoder": adapters}}
        self._loaded, self._variables, self.embedder = loaded, variables, embedder
        self._phrases: dict[str, Embedding] = {}

    def evidence(
        self, events: Sequence[EncodedEvent], thing: str, question: str = ""
    ) -> list[Evidence]:
        """Returns each event's evidence. A `question` replaces the language model's usual one."""
        margins = self._margins(events, YES_OR_NO.format(question or SHOWS.format(thing)))
        return [
            Evidence(margin, None if event.regions is None else self.score(event.regions, thing))
            for margin, event in zip(margins, events, strict=True)
        ]

    def score(self, regions: Regions, thing: str) -> float:
        """Returns SigLIP's presence score of the thing in the picture that shows it best."""
        scores = np.sort(self._presence.scores(regions, self._phrase(thing)), axis=1)
        return float(scores[:, -BEST_REGIONS:].mean(axis=1).max())

    def _margins(self, events: Sequence[EncodedEvent], question: str) -> list[float]:
        """Shows each frame as a photo, so that photos and clips of any length are judged alike."""
        if not events:
            return []
        replies = self._loaded.replies_to(question)
        frames = [frame for event in events for frame in event.tokens]
        prompt, words = _up_to_the_answer(replies, question)
        prompts = [prompt] * len(frames)
        yes, no = self._loaded.predictor.first_logprobs(self._variables, frames, prompts, words).T
        ends = np.cumsum([len(event.tokens) for event in events])
        return [float(part.max()) for part in np.split(yes - no, ends[:-1])]

    @cached_property
    def _presence(self) -> Presence:
        assert self.embedder
        return Presence.of(self.embedder, TEMPLATE)

    def _phrase(self, thing: str) -> Embedding:
        assert self.embedder
        if thing not in self._phrases:
            phrase = TEMPLATE.format(thing)
            [self._phrases[thing]] = embed_phrases(self.embedder, (phrase,))
        return self._phrases[thing]


def _up_to_the_answer(replies: Replies, question: str) -> tuple[Prompt, list[int]]:
    """Returns a photo's prompt, and the tokens that tell "Yes" from "No" after it."""
    prompt = replies.prompt_for(Timing.even(1), question)
    yes, no = replies.tokens(" Yes"), replies.tokens(" No")
    if yes[0] != no[0]:
        return prompt, [yes[0], no[0]]
    # This tokenizer spells the space by itself.
    return prompt._replace(rest=(*prompt.rest, prompt.start), start=yes[0]), [yes[1], no[1]]
