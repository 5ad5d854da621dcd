"""Makes thumbnails, and strips of them that show a span of a video."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media.stream import FrameRequest, FrameStream
from capera_jax.media.video import Media, Video, clip_times
from capera_jax.pages.rendering import data_uri, encoded
from capera_jax.storage.public_names import file_name

FRAMES = 4
SIDE = 256  # A thumbnail has this many pixels on its longer side.


@dataclass(frozen=True)
class Strip:
    """A row of thumbnails as data URIs, or the reason why there are none."""

    frames: Sequence[str] = ()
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


def strips(
    media: Media, name: str, spans: Sequence[tuple[float, float]], count: int = FRAMES
) -> list[Strip]:
    """Returns a strip for each span. Where the video cannot be read, the strip says why.

    That message goes on a page, so it leaves out the folders of `name`.
    """
    made: list[Strip] = []
    try:
        with Video(media, file_name(name)) as video:
            for start, end in spans:
                times = clip_times(start, min(end, video.duration), count if video.duration else 1)
                jpegs = (encoded(thumbnail(video, time), "jpeg", quality=70) for time in times)
                made.append(Strip([data_uri(jpeg, "jpeg") for jpeg in jpegs]))
    except MediaError as error:
        made += [Strip(problem=str(error))] * (len(spans) - len(made))
    return made


def event_strip(media: Media | None, name: str, start: float, end: float) -> Strip:
    """Returns the strip of one event, which is empty if there is no video."""
    return Strip() if media is None else strips(media, name, [(start, end)])[0]
