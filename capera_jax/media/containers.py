"""Opens a video file without following references to other files, and checks that it is whole."""

import io
import struct
from typing import Any, BinaryIO

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image, ImageSequence

MAX_PIXELS = 150_000_000  # The limit on a picture that is decoded whole. 8K video has 33 million.
MAX_REDUCED_PIXELS = 1_000_000_000  # The limit on a photo that is scaled down as it is decoded.
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Only self-contained formats are allowed, since playlists and concat scripts name other files.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,gif,"
    "dv,h264,hevc,ivf,mjpeg,mpegvideo,mpjpeg,yuv4mpegpipe"
)
_SOUND_FORMATS = "mp3,wav,flac,aac"  # These open so that the error can say "no video".
_MATROSKA_START, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
# Before version 19, which needs Python 3.12, PyAV refuses tags that are not UTF-8 unless told.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


class UnreadableMedia(Exception):
    """A file cannot be read. The message is a phrase to put after the file's name."""


def open_video(
    file: BinaryIO, lens: int = 0, for_tags: bool = False, hardware: HWAccel | None = None
) -> tuple[InputContainer, av.VideoStream]:
    """Returns the container, positioned at its start, and the stream that holds the footage.

    A 360 camera's file has two such streams, of which `lens` chooses one. If it is opened
    `for_tags`, it gives every tag, and FFmpeg decodes no frame to learn the stream's format.
    """
    file.seek(0)
    options = {"format_whitelist": f"{_FORMATS},{_SOUND_FORMATS}", "protocol_whitelist": "none"}
    if for_tags:
        options |= {"codec_whitelist": "none", "export_all": "1", "export_xmp": "1"}
    try:
        container = av.open(
            file,
            "r",
            container_options=options,
            options={"max_pixels": str(MAX_PIXELS)},
            hwaccel=hardware,
            **_ANY_TAGS,
        )
    except (av.FFmpegError, OSError):
        raise UnreadableMedia("not a video or photo in a known format, or damaged") from None
    try:
        return container, lenses(container)[lens]
    except UnreadableMedia:
        container.close()
        raise


def lenses(container: InputContainer) -> list[av.VideoStream]:
    """Returns the stream of the footage, or both if there is one for each lens of a 360 camera."""
    main = _main_stream(container)
    if container.format.name.startswith("mov") and main.codec_context.name in ("h264", "hevc"):
        alike = [s for s in _footage_streams(container) if _layout(s) == _layout(main)]
        counts = [stream.frames for stream in alike]
        if len(alike) == 2 and 1 not in counts and min(counts) >= 0.9 * max(counts):
            return alike
    return [main]


def check_resolution(width: int, height: int, is_reduced: bool = False) -> None:
    """Refuses a picture that has too many pixels. One that is never held whole may have more."""
    most = MAX_REDUCED_PIXELS if is_reduced else MAX_PIXELS
    if width * height > most:
        limit = f"{most // 10**6:,} megapixels"
        raise UnreadableMedia(f"{width} x {height} is over the limit of {limit}; scale it down")


def check_whole(file: BinaryIO) -> None:
    """Refuses a file that is shorter than its header says, which FFmpeg would not report."""
    size = file.seek(0, io.SEEK_END)
    if size == 0:
        raise UnreadableMedia("the file is empty")
    file.seek(0)
    head = file.read(256).ljust(256, b"\0")
    if head.startswith(b"GIF8") and not _is_whole_gif(file):
        raise UnreadableMedia("cut off in the middle of a frame; copy it again")
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        declared = _mp4_size(file, size)
    elif head.startswith(_MATROSKA_START):
        declared = _matroska_size(head)
    elif head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:  # All ones mean no length.
        declared = 8 + int.from_bytes(head[4:8], "little")
    else:
        return
    if declared > size:
        raise UnreadableMedia(f"cut off at {size:,} of at least {declared:,} bytes; copy it again")


def _footage_streams(container: InputContainer) -> list[av.VideoStream]:
    return [s for s in container.streams.video if not s.disposition & _NOT_FOOTAGE]


def _layout(stream: av.VideoStream) -> tuple[object, ...] | None:
    codec = stream.codec_context
    return (codec.name, codec.width, codec.height, codec.pix_fmt) if codec else None


def _main_stream(container: InputContainer) -> av.VideoStream:
    streams = _footage_streams(container)
    if not streams:
        raise UnreadableMedia(
            "it has sound but no video" if container.streams.audio else "no video"
        )
    decodable = [stream for stream in streams if stream.codec_context]
    if not decodable:
        raise UnreadableMedia("its codec is unknown; convert it to H.264")
    stream = max(decodable, key=_stream_priority)
    check_resolution(stream.codec_context.width, stream.codec_context.height)
    return stream


def _stream_priority(stream: av.VideoStream) -> tuple[bool, bool, int]:
    """Ranks footage above cover images, which may lack their flag, and smaller previews."""
    codec = stream.codec_context
    return stream.frames != 1, codec.name not in ("mjpeg", "png"), codec.width * codec.height


def _mp4_size(file: BinaryIO, size: int) -> int:
    """Returns where the last box of media or index ends. Cameras may append their own data."""
    position, end, box_types = 0, 0, set()
    while position + 8 <= size:
        file.seek(position)
        length, box_type, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        box_types.add(box_type)
        length = long_length if length == 1 else length
        if length < 8:  # Zero means "to the end of the file".
            break
        position += length
        if box_type in (b"mdat", b"moov", b"moof"):
            end = position
    if b"mdat" in box_types and not box_types & {b"moov", b"meta"}:
        raise UnreadableMedia(
            "cut off before its index, as a recorder leaves a file when it loses power. If the "
            "original plays, copy it again; if not, a repair tool such as untrunc may save it"
        )
    return end


def _is_whole_gif(file: BinaryIO) -> bool:
    """Checks the trailer or, since some writers omit or extend it, decodes every frame."""
    file.seek(-2, io.SEEK_END)
    if file.read() == b"\0;":
        return True
    try:
        for frame in ImageSequence.Iterator(Image.open(file, formats=["GIF"])):
            frame.load()
    except (OSError, IndexError, ValueError, struct.error, Image.DecompressionBombError):
        return False
    return True


def _matroska_size(head: bytes) -> int:
    """Returns where the segment ends, or 0 for a live recording, which does not say."""
    found = head.find(_MATROSKA_SEGMENT, 0, 128)
    if found < 0:
        return 0
    # The length's leading zeros say how many bytes it takes. If its value is all ones, it has none.
    start = found + len(_MATROSKA_SEGMENT)
    width = 9 - head[start].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(head[start : start + width]) & unknown
    return 0 if length == unknown else start + width + length
