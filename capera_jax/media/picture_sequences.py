"""Reads footage that is a sequence of whole pictures: a photo, an animation or a frame folder."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, Self

from PIL import Image, ImageSequence

from capera_jax.media import photos
from capera_jax.media.containers import UnreadableMedia
from capera_jax.media.frame_folders import FrameFolder, frames_in

_DEFAULT_FRAME_MS = 100  # Browsers show a frame for so long if its file gives it no time.
_ROUNDING = 1e-6  # Seconds.


class PictureSequence:
    """Pictures that are shown in turn: `picture(i)` is on screen for `seconds[i]`."""

    def __init__(self, picture: Callable[[int], Image.Image], seconds: Sequence[float]) -> None:
        self._picture = functools.lru_cache(1)(picture)
        *self._starts, end = itertools.accumulate(seconds, initial=0.0)
        self.duration = round(end, 6)
        self.rate = len(seconds) / end if end else 0.0  # The mean number of pictures a second.

    @classmethod
    def of_file(cls, file: BinaryIO, name: str, full_size: bool = False) -> Self | None:
        """Opens a photo or an animation, or returns None if the file is neither."""
        if not (image := photos.open_picture(file, name, full_size)):
            return None
        if not photos.is_animated(image):
            photo = photos.upright(image)
            return cls(lambda _: photo, [0])
        animation: Image.Image = image

        def picture(number: int) -> Image.Image:
            nonlocal animation
            with photos.decoding():
                if number < animation.tell():  # Pillow cannot rewind a PNG from its middle.
                    animation = Image.open(file)
                animation.seek(number)
                return photos.upright(animation)

        with photos.decoding():
            return cls(picture, [*map(_seconds, ImageSequence.Iterator(animation))])

    @classmethod
    def of_folder(cls, folder: FrameFolder) -> Self:
        """Opens a folder of frames, which share its duration equally."""
        paths = frames_in(folder.path)
        seconds = [folder.duration / len(paths)] * len(paths)
        return cls(lambda number: _read_frame(paths[number]), seconds)

    def at(self, time: float) -> Image.Image:
        """Returns the picture that is on screen at a time in seconds."""
        return self._picture(self._number(time))

    def start_of(self, time: float) -> float:
        """Returns when the picture that is on screen at a time came on."""
        return self._starts[self._number(time)]

    def end_of(self, time: float) -> float:
        """Returns when the picture that is on screen at a time gives way to the next."""
        following = self._number(time) + 1
        return self._starts[following] if following < len(self._starts) else self.duration

    def _number(self, time: float) -> int:
        return bisect.bisect_right(self._starts, max(time, 0) + _ROUNDING) - 1

    def decode_all(self) -> None:
        """Decodes every picture, so that a damaged one raises an error."""
        for start in self._starts:
            self.at(start)


def _seconds(frame: Image.Image) -> float:
    frame.load()  # Only then is a WebP frame's time known.
    return (frame.info.get("duration") or _DEFAULT_FRAME_MS) / 1000


def _read_frame(path: Path) -> Image.Image:
    try:
        with path.open("rb") as file:
            if not (image := photos.open_picture(file, str(path))):
                raise UnreadableMedia("not a photo in a known format, or damaged")
            return photos.upright(image)
    except UnreadableMedia as error:
        raise UnreadableMedia(f"{path.name}: {error}") from None
