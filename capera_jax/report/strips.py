"""Small pictures of spans of a video."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from capera_jax.annotations.public_names import file_name
from capera_jax.errors import MediaError
from capera_jax.media.video import Media, Video, clip_times
from capera_jax.report.page import data_uri

FRAMES = 4
SIDE = 256  # Pixels on a picture's longer side.


@dataclass(frozen=True)
class Strip:
    frames: Sequence[str] = ()  # Data URIs.
    problem: str = ""


def thumbnail(video: Video, time: float) -> Image.Image:
    """The frame comes squeezed to a square, as for a model, and gets its own shape back."""
    width, height = (max(round(SIDE * side / max(video.sides)), 1) for side in video.sides)
    [square] = video.frames([time], SIDE, "bicubic")
    return Image.fromarray(square).resize((width, height))


def _strip(video: Video, start: float, end: float, count: int) -> Strip:
    times = clip_times(start, min(end, video.duration), count if video.duration else 1)
    return Strip([data_uri(thumbnail(video, time), "jpeg", quality=70) for time in times])


def strips(
    media: Media, name: str, spans: Sequence[tuple[float, float]], count: int = FRAMES
) -> list[Strip]:
    """Returns a strip for each span. Where the video cannot be read, the strip says why.

    That message goes on a page, so of `name` it gives only the file name.
    """
    made: list[Strip] = []
    try:
        with Video(media, file_name(name)) as video:
            for start, end in spans:
                made.append(_strip(video, start, end, count))
    except MediaError as error:
        made += [Strip(problem=str(error))] * (len(spans) - len(made))
    return made
