"""Tells whether a browser can be given a video's own file, in place of a preview."""

from pathlib import Path

import av
from av.container import InputContainer

from capera_jax.errors import MediaError
from capera_jax.media.containers import UnreadableMedia, open_video
from capera_jax.media.pictures import Orientation, Picture
from capera_jax.media.tone_mapping import is_hdr
from capera_jax.media.video import Video

_CODECS = {"mov": ("h264", "vp9", "av1"), "matroska": ("vp8", "vp9", "av1")}
_LAYOUTS = ("yuv420p", "yuvj420p")
_MOST_PIXELS, _MOST_RATE = 2048 * 1152, 61
_LATEST_START = (
    0.005  # Seconds. A browser counts from the file's zero, and we from its first frame.
)


def plays_as_it_is(source: Path) -> bool:
    """Returns whether a browser that has the codec shows our picture at our times, and smoothly."""
    with Video(source, alone=False) as video:
        origin, rate, first = video.origin, video.rate, video.read(0, lambda picture: picture)
    if origin is None or abs(origin) > _LATEST_START or rate > _MOST_RATE:
        return False
    try:
        with source.open("rb") as file:
            is_webm = b"webm" in file.read(64)
            container, stream = open_video(file)
            with container:
                return _is_plain(container, stream, first, is_webm)
    except (UnreadableMedia, OSError) as error:
        raise MediaError(f"{source}: {getattr(error, 'strerror', None) or error}.") from None


def _is_plain(
    container: InputContainer, stream: av.VideoStream, first: Picture, is_webm: bool
) -> bool:
    """Returns whether it has one stream of pictures, in a form that every browser shows alike."""
    kind, frame = container.format.name.partition(",")[0], first.frame
    assert isinstance(frame, av.VideoFrame)
    # DJI adds a cover image, which browsers skip. Any other second stream might be chosen.
    others = [other for other in container.streams.video if other.index != stream.index]
    transpose, mirror, flip = orientation = first.scaler.orientation
    is_mirrored = transpose ^ mirror ^ flip
    return (
        stream.codec_context.codec.canonical_name in _CODECS.get(kind, ())
        and (kind == "mov" or (is_webm and orientation == Orientation()))
        and all(other.disposition & av.stream.Disposition.attached_pic for other in others)
        and frame.format.name in _LAYOUTS
        and frame.width * frame.height <= _MOST_PIXELS
        and sorted(first.scaler.sides(frame)) == sorted((frame.width, frame.height))
        and not (is_mirrored or frame.interlaced_frame or is_hdr(frame.color_trc))
    )
