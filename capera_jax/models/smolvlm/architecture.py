"""Declares SmolVLM2 (Marafioti et al. 2025), and lays out its prompt as its processor does."""

import datetime
from typing import Any

from capera_jax.models.architecture import Architecture
from capera_jax.models.language_model import LanguageModel, Marker, Timing
from capera_jax.models.smolvlm.model import SmolVlmVision
from capera_jax.models.smolvlm.weights import configured_sizes, import_smolvlm, smolvlm_config

IMAGE, END = "<image>", "<end_of_utterance>"
BEGIN, AROUND, WHOLE = "<|im_start|>", "<fake_token_around_image>", "<global-img>"
UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
UNITS += " fifteen sixteen seventeen eighteen nineteen"
TENS = {2: "twenty", 3: "thirty", 4: "forty", 5: "fifty", 6: "sixty"}


def in_words(number: int) -> str:
    """Spells out a number below 70."""
    units, (tens, rest) = UNITS.split(), divmod(number, 10)
    if number < len(units):
        return units[number]
    return f"{TENS[tens]}-{units[rest]}" if rest else TENS[tens]


class SmolVlmLanguage(LanguageModel):
    """Describes SmolVLM2's Llama and its prompt."""

    image_token, end_token = Marker(IMAGE), Marker(END)
    most_frames = 64  # It was trained on this many.
    # Left to begin by itself, or after "a picture of", the model invents people and actions. After
    # "a view of" it ends by saying where the view is from, unless that has been said already.
    opening = "This is a view, from this angle, of"

    def layout(self, timing: Timing, frame_tokens: int, question: str) -> list[str | Marker]:
        """Returns the user's turn and the start of the assistant's. One frame is a photo."""
        picture = [*map(Marker, (AROUND, WHOLE, *[IMAGE] * frame_tokens, AROUND))]
        reply: list[str | Marker] = [self.end_token, "\nAssistant:"]
        frames = len(timing.times)
        if frames == 1:
            return [Marker(BEGIN), "User:", *picture, question, *reply]
        heading = (
            f"User: You are provided the following series of {in_words(frames)} frames from a "
            f"{datetime.timedelta(seconds=max(int(timing.seconds), 1))} [H:MM:SS] video.\n"
        )
        turn: list[str | Marker] = [Marker(BEGIN)]
        for frame, time in enumerate(timing.times):
            minute, second = divmod(int(time), 60)
            turn += [f"{'' if frame else heading}\nFrame from {minute:02}:{second:02}:", *picture]
        return [*turn, f"\n\n{question}", *reply]

    def stated_sizes(self, source: str) -> dict[str, Any]:
        """Returns the Llama's sizes, and refuses the weights of another architecture."""
        smolvlm_config(source)
        return super().stated_sizes(source)


ARCHITECTURE = Architecture(
    SmolVlmVision,
    import_smolvlm,
    configured_sizes,
    language_model=SmolVlmLanguage(),
    licences={r"HuggingFaceTB/SmolVLM2-.*": "Apache 2.0"},
)
