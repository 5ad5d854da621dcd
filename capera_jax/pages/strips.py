"""Small pictures of spans of a video."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media.stream import FrameRequest, FrameStream
from capera_jax.media.video import Media, Video, clip_times
from capera_jax.pages.rendering import data_uri
from capera_jax.storage.public_names import file_name

FRAMES = 4
SIDE = 256  # Pixels on a picture's longer side.


@dataclass(frozen=True)
class Strip:
    frames: Sequence[str] = ()  # Data URIs.
    problem: str = ""


def thumbnail_request(time: float) -> FrameRequest:
    """Returns the frame that `thumbnail` asks its video for."""
    return FrameRequest(time, SIDE, "bicubic")


def thumbnail(video: Video | FrameStream, time: float) -> Image.Image:
    """Returns a small picture of the frame at a time, in the frame's own proportions."""
    width, height = (max(round(SIDE * side / max(video.sides)), 1) for side in video.sides)
    _, size, resample = thumbnail_request(time)
    [square] = video.frames([time], size, resample)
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
