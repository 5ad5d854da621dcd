"""What SmolVLM2 is asked, and captions as its replies."""

import datetime
from collections.abc import Iterable, Iterator
from typing import Any

from tokenizers import Tokenizer

from capera_jax.errors import InputError
from capera_jax.text.vocabulary import Vocabulary

MOST_FRAMES = 64  # As many as it was trained on.
CLIP_SECONDS = 5  # Every clip is said to be as long as CapERA's, so that all share one prompt.
IMAGE, END = "<image>", "<end_of_utterance>"
BEGIN, AROUND, WHOLE = "<|im_start|>", "<fake_token_around_image>", "<global-img>"
UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
UNITS += " fifteen sixteen seventeen eighteen nineteen"
TENS = {2: "twenty", 3: "thirty", 4: "forty", 5: "fifty", 6: "sixty"}


def in_words(number: int) -> str:
    units, (tens, rest) = UNITS.split(), divmod(number, 10)
    if number < len(units):
        return units[number]
    return f"{TENS[tens]}-{units[rest]}" if rest else TENS[tens]


def prompt_tokens(
    tokenizer: Tokenizer, frames: int, frame_tokens: int, instruction: str, opening: str = ""
) -> list[int]:
    """The user's turn and the opening of the reply. One frame is shown as a photo."""
    tokens: list[int] = []

    def add(text: str, *markers: str) -> None:
        """Markers are added by number, so that in the user's text they are only text."""
        tokens.extend(tokenizer.encode(text, add_special_tokens=False).ids)
        tokens.extend(_marker(tokenizer, marker) for marker in markers)

    picture = (AROUND, WHOLE, *[IMAGE] * frame_tokens, AROUND)
    add("", BEGIN)
    if frames == 1:
        add("User:", *picture)
        add(instruction, END)
    else:
        duration = datetime.timedelta(seconds=CLIP_SECONDS)
        heading = (
            f"User: You are provided the following series of {in_words(frames)} frames from a "
            f"{duration} [H:MM:SS] video.\n"
        )
        for frame in range(frames):
            second = int(CLIP_SECONDS * (frame + 0.5) / frames)
            add(f"{'' if frame else heading}\nFrame from 00:{second:02}:", *picture)
        add(f"\n\n{instruction}", END)
    add(f"\nAssistant: {opening}".rstrip())
    return tokens


def _marker(tokenizer: Tokenizer, marker: str) -> int:
    if (token := tokenizer.token_to_id(marker)) is None:
        raise InputError(f"The model's tokenizer has no {marker}, so it is not SmolVLM2's.")
    return token


class Replies(Vocabulary):
    """Captions start from the last token of the prompt, and end with the assistant's turn.

    With an `opening`, the reply is begun with it, and the caption is the rest of that sentence.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        frames: int,
        frame_tokens: int,
        instruction: str,
        opening: str = "",
    ) -> None:
        super().__init__(tokenizer)
        *prompt, self.start = prompt_tokens(tokenizer, frames, frame_tokens, instruction, opening)
        self.prompt, self._opening = tuple(prompt), opening
        self.image, self.end = _marker(tokenizer, IMAGE), _marker(tokenizer, END)
        if opening:
            self.stops = tuple(tokenizer.encode(stop).ids[0] for stop in (".", '."', "!", "\n"))

    def stream(self, captions: Iterable[str]) -> Iterator[list[int]]:
        for caption in captions:
            reply = self.tokenizer.encode(
                " ".join(["", *caption.split()]), add_special_tokens=False
            )
            yield [self.start, *reply.ids, self.end]

    def decode(self, ids: Iterable[int]) -> str:
        text = " ".join(self.tokenizer.decode(list(ids)).split())
        return text[:1].upper() + text[1:] if self._opening else text

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"markers": [self.start, self.end]}
