"""Small pictures of spans of a video."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media.video import Media, Video, clip_times
from capera_jax.report.page import data_uri

FRAMES = 4
SIDE = 256  # Pixels on a picture's longer side.


@dataclass(frozen=True)
class Strip:
    frames: Sequence[str] = ()  # Data URIs.
    problem: str = ""


class Thumbnails(Video):
    """A video whose frames keep their shape, where a model's are squeezed to a square."""

    def __init__(self, media: Media, name: str) -> None:
        super().__init__(media, name)
        if isinstance(self._source, Image.Image):
            sides = self._source.size
        else:
            frame, transposed = self._source.at(0), self._orientation[0]
            sides = (frame.height, frame.width) if transposed else (frame.width, frame.height)
        width, height = (max(round(SIDE * side / max(sides)), 1) for side in sides)
        self._size = width, height

    def strip(self, start: float, end: float, count: int) -> Strip:
        times = clip_times(start, min(end, self.duration), count if self.duration else 1)
        frames = map(Image.fromarray, self.frames(times, SIDE, "bicubic"))
        return Strip([data_uri(frame.resize(self._size), "jpeg", quality=70) for frame in frames])


def strips(
    media: Media, name: str, spans: Sequence[tuple[float, float]], count: int = FRAMES
) -> list[Strip]:
    """One for each span. From where the video cannot be read, they say why."""
    made: list[Strip] = []
    try:
        with Thumbnails(media, name) as video:
            for start, end in spans:
                made.append(video.strip(start, end, count))
    except MediaError as error:
        made += [Strip(problem=str(error))] * (len(spans) - len(made))
    return made
