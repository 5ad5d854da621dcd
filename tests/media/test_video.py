import bisect
import http.server
import io
import itertools
import os
import struct
import subprocess
import sys
import threading
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media import containers, playback
from capera_jax.media.finding import find_media
from capera_jax.media.video import Video, clip_times
from tests.support.footage import (
    assert_plays,
    blanked,
    cell_colours,
    clip,
    encode,
    number_of,
    picture,
    refusal,
    sample_frames,
    saved,
)


def numbers(media, times, **options):
    with Video(media) as video:
        return [number_of(frame, **options) for frame in video.frames(times, 40, "bilinear")]


def silence(container, seconds=1):
    stream = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    return stream, frame


@pytest.fixture
def short_head(monkeypatch):
    """Makes a short file take the path of a long one, whose middle is never surveyed."""
    monkeypatch.setattr(playback, "_HEAD_PACKETS", 8)


@pytest.mark.parametrize(
    ("format", "codec", "pixels"),
    [
        ("mp4", "libx264", "yuv420p"),
        ("mp4", "libx264", "yuv422p10le"),
        ("mp4", "libx265", "yuv420p10le"),
        ("mp4", "libsvtav1", "yuv420p"),
        ("mov", "libx265", "yuv420p"),
        ("mov", "mjpeg", "yuvj420p"),
        ("matroska", "libsvtav1", "yuv420p10le"),
        ("matroska", "libx264", "yuv420p"),
        ("matroska", "libx265", "yuv420p"),
        ("webm", "libvpx", "yuv420p"),
        ("webm", "libvpx-vp9", "yuv420p"),
        ("avi", "libx264", "yuv420p"),
        ("avi", "mpeg4", "yuv420p"),
        ("avi", "mjpeg", "yuvj422p"),
        ("mpegts", "libx264", "yuv420p"),
        ("mpegts", "libx265", "yuv420p"),
        ("flv", "libx264", "yuv420p"),
        ("h264", "libx264", "yuv420p"),
    ],
)
def test_each_format_shows_the_right_frames(format, codec, pixels, monkeypatch):
    media = encode(90, format, codec, pixels)
    assert_plays(media, 90)
    monkeypatch.setattr(playback, "_HEAD_PACKETS", 8)
    assert_plays(media, 90)


@pytest.mark.parametrize(
    ("format", "muxer"),
    [("mp4", {"movflags": "frag_keyframe+empty_moov"}), ("matroska", {"live": "1"})],
)
def test_live_recording_without_length_or_frame_count(format, muxer, short_head):
    assert_plays(encode(90, format, muxer=muxer), 90)


@pytest.mark.parametrize("claimed", [0, 7, 5000])
def test_frame_count_in_the_header_is_only_a_hint(claimed, short_head):
    media = bytearray(encode(40, "avi", "mpeg4"))
    for header, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", media, media.index(header) + offset, claimed)
    assert_plays(bytes(media), 40)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_time_counts_from_the_first_frame(format, short_head):
    assert_plays(encode(60, format, times=[7 + n / 10 for n in range(60)]), 60)


def test_frames_trimmed_by_an_edit_list_are_not_shown():
    media = encode(30, times=[(n - 5) / 10 for n in range(30)])
    assert numbers(media, [0, 0.15, 1.05, 99]) == [5, 6, 15, 29]


def test_transport_stream_that_starts_between_key_frames():
    media = encode(60, "mpegts")
    with av.open(io.BytesIO(media)) as container:
        start = list(container.demux(video=0))[5].pos
    assert numbers(media[start:], [0, 0.15, 3.05]) == [12, 13, 42]


UNEVEN = np.cumsum([0, *np.random.default_rng(0).choice([0.02, 0.04, 0.1, 0.9], 119)]).round(3)


@pytest.fixture(
    scope="module",
    params=[("mp4", "libx264"), ("mp4", "libx265"), ("webm", "libvpx"), ("mpegts", "libx264")],
)
def uneven(request):
    with Video(encode(len(UNEVEN), *request.param, times=list(UNEVEN))) as video:
        yield video


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, round(UNEVEN[-1] * 100) + 100), max_size=8))
def test_variable_rate_gives_the_frame_on_screen(uneven, hundredths):
    times = [n / 100 for n in sorted(hundredths)]
    expected = [bisect.bisect_right(UNEVEN, time) - 1 for time in times]
    assert [number_of(frame) for frame in uneven.frames(times, 40, "bilinear")] == expected


def retimed(change):
    def edit(index, packet):
        packet.pts = packet.dts = change(index)

    return edit


def test_timestamps_in_decoding_order_give_way_to_counting():
    assert_plays(encode(40, edit=retimed(lambda index: index)), 40)


@pytest.mark.parametrize(
    "change",
    [lambda n: 0, lambda n: n // 4 * 4, lambda n: n + 10**5 * (n > 20)],
    ids=["all zero", "repeated", "leap"],
)
def test_broken_timestamps_give_way_to_counting(change):
    assert_plays(encode(40, "matroska", options={"bf": "0"}, edit=retimed(change)), 40)


@pytest.mark.parametrize(
    "lengths", [(48, 48), (320, 320), (310, 900), (900, 24), (6, 400), (400, 30, 400)]
)
@pytest.mark.parametrize("probes", [64, 8], ids=["read whole", "probed"])
def test_joined_transport_streams_play_one_after_the_other(lengths, probes, monkeypatch):
    if probes == 8:  # As in a file of gigabytes, most of it is passed over.
        monkeypatch.setattr(playback, "_PROBES", probes)
        monkeypatch.setattr(playback, "_PROBE_BYTES", 40_000)
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    parts = [encode([picture(n) for n in range(*edge)], "mpegts") for edge in edges]
    assert_plays(b"".join(parts), sum(lengths))


def test_joined_recordings_keep_their_own_rates():
    media = encode(320, "mpegts") + encode([*map(picture, range(320, 720))], "mpegts", rate=40)
    with Video(media) as video:
        assert video.duration == pytest.approx(32 + 10, abs=0.01)
    assert numbers(media, [31.95, 32.01, 37.01]) == [319, 320, 520]


def test_recordings_that_were_joined_hours_apart_have_no_gap():
    parts = [range(320), range(320, 640)]
    times = [[n / 10 + 9000 * (n >= 320) for n in part] for part in parts]
    media = (
        encode([*map(picture, p)], "mpegts", times=t) for p, t in zip(parts, times, strict=True)
    )
    assert_plays(b"".join(media), 640)


@pytest.mark.parametrize("format", ["mp4", "matroska", "avi", "mpegts"])
def test_long_video_is_not_decoded_throughout(format, monkeypatch):
    media, decoded = encode(600, format, options={"preset": "ultrafast"}), []
    original = playback.Playback._stamped

    def counting(self, frames):
        return original(self, (decoded.append(1) or frame for frame in frames))

    monkeypatch.setattr(playback.Playback, "_stamped", counting)
    assert numbers(media, clip_times(0, 60, 4)) == [75, 225, 375, 525]
    assert len(decoded) < 60


@pytest.mark.parametrize(
    ("width", "height", "codec", "pixels"),
    [
        (3840, 2160, "libx264", "yuv420p"),
        (90, 160, "libx264", "yuv420p"),
        (101, 75, "libx264", "yuv444p"),
        (101, 75, "libvpx-vp9", "yuv420p"),
        (64, 64, "libx264", "gray"),
    ],
)
def test_any_shape_is_resized_whole(width, height, codec, pixels):
    shown = [0xF01F, 0x9209]  # The corners show a crop, and one more bit a mirror image.
    pictures = [picture(n, width, height) for n in shown]
    media = encode(pictures, "mp4", codec, pixels, options={"preset": "ultrafast"})
    assert numbers(media, [0, 0.1], colour=pixels != "gray") == shown


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
def test_resizing_agrees_with_pillow(resample):
    noise = np.random.default_rng(0).integers(40, 216, (60, 80, 1), np.uint8)
    image = noise.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    media = encode([image], "matroska", "ffv1", "yuv444p")
    ours = sample_frames(media, 0, 0, 1, 48, resample)[0].astype(int)
    error = {
        name: np.abs(ours - Image.fromarray(image).resize((48, 48), Image.Resampling[name])).mean()
        for name in ("BILINEAR", "BICUBIC")
    }
    assert min(error, key=error.get) == resample.upper() and min(error.values()) < 1.5


@pytest.mark.parametrize(("pixels", "space"), [("yuv420p10le", 1), ("yuvj420p", 6), ("yuv420p", 6)])
def test_colours_follow_the_files_matrix_and_range(pixels, space):
    def setup(stream):
        stream.codec_context.colorspace = space

    media = encode([np.full((64, 64, 3), (40, 200, 90), np.uint8)], pixels=pixels, setup=setup)
    frame = sample_frames(media, 0, 0, 1, 16, "bilinear")
    assert np.abs(frame.astype(int) - (40, 200, 90)).max() <= 4


def test_ten_bit_hevc_keeps_its_shades():
    shades = np.random.default_rng(0).integers(30, 226, (5, 4, 3), np.uint8)
    # With under three frames, x265 can give a packet a wild timestamp that the muxer refuses.
    media = encode([shades.repeat(32, 0).repeat(32, 1)] * 3, "mp4", "libx265", "yuv420p10le")
    assert (
        np.abs(cell_colours(sample_frames(media, 0, 0, 1, 40, "bilinear")[0]) - shades).max() <= 8
    )


def test_hdr_video_is_read():
    def hybrid_log_gamma(stream):
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc = 9, 9, 18

    assert_plays(encode(5, "mov", "libx265", "yuv420p10le", setup=hybrid_log_gamma), 5)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_metadata_is_applied(turns, mirrored):
    """The player is told to turn the picture anticlockwise, and then to mirror it."""
    upright = picture(0x1234, 96, 64)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
    media = encode([stored], setup=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    assert numbers(media, [0]) == [0x1234]


@pytest.mark.parametrize(("format", "codec"), [("mov", "libx265"), ("matroska", "libx264")])
def test_a_phones_portrait_video_stays_upright_after_seeking(format, codec):
    stored = [np.rot90(picture(n, 64, 96)) for n in range(40)]
    assert_plays(encode(stored, format, codec, setup=lambda s: s.set_display_rotation(-90)), 40)


@pytest.mark.parametrize(
    ("format", "flagged"), [("matroska", False), ("mp4", False), ("mp4", True)]
)
def test_cover_image_is_passed_over(format, flagged):
    def cover(container):
        stream = container.add_stream("mjpeg", 10)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 256, 256, "yuvj420p"
        if flagged:
            stream.disposition = av.stream.Disposition.attached_pic
        packet = av.Packet(saved(Image.fromarray(picture(999, 256, 256)), "JPEG"))
        packet.stream, packet.pts, packet.dts, packet.time_base = stream, 0, 0, Fraction(1, 10)
        return [packet]

    assert_plays(encode(20, format, before=cover), 20)


def test_sound_that_outlasts_the_picture_does_not_lengthen_it(short_head):
    def sound(stream):
        audio, frame = silence(stream.container, seconds=9)
        packets.extend(audio.encode(frame) + audio.encode())

    packets = []
    assert_plays(encode(30, "matroska", before=lambda _: packets, setup=sound), 30)


def test_frames_repeat_when_there_are_fewer_than_are_sampled():
    frames = sample_frames(encode(2), 0, np.inf, 6, 40, "bilinear")
    assert frames.shape == (6, 40, 40, 3) and frames.dtype == np.uint8
    assert [number_of(frame) for frame in frames] == [0, 0, 0, 1, 1, 1]


def test_clip_times_are_the_middles_of_equal_parts():
    assert clip_times(2, 6, 4) == [2.5, 3.5, 4.5, 5.5]


def test_a_recording_that_lost_power_is_called_so():
    media = encode(40)
    unfinished = bytearray(media[: media.rindex(b"moov") - 4])
    assert "loses power" in refusal(bytes(unfinished[:-50]))
    struct.pack_into(">I", unfinished, unfinished.index(b"mdat") - 4, 0)
    assert "loses power" in refusal(bytes(unfinished))


@pytest.mark.parametrize("format", ["mp4", "matroska", "avi"])
def test_cut_off_video_is_refused(format):
    media = encode(40, format)
    assert "cut off" in refusal(media[: len(media) * 2 // 3])


def test_cut_off_mp4_with_its_index_in_front_is_refused():
    media = encode(40, muxer={"movflags": "frag_keyframe+empty_moov"})
    assert "cut off" in refusal(media[: media.rindex(b"mdat") + 20])


def test_tags_need_not_be_utf8():
    media = encode(3, setup=lambda stream: stream.container.metadata.update(title="cafe!"))
    assert_plays(media.replace(b"cafe!", b"caf\xe9!"), 3)


def test_data_appended_by_a_camera_is_not_damage():
    assert_plays(encode(10) + b"telemetry of the maker's own", 10)


def test_unreadable_files_get_one_line_with_the_cause(tmp_path):
    sound = io.BytesIO()
    with av.open(sound, "w", format="mp4") as container:
        stream, frame = silence(container)
        container.mux(stream.encode(frame) + stream.encode())
    os.mkfifo(tmp_path / "pipe")
    assert "sound but no video" in refusal(sound.getvalue())
    assert "empty" in refusal(b"")
    assert "not a video or photo" in refusal(b"<html>Quota exceeded</html>")
    assert "No such file" in refusal(tmp_path / "absent.mp4")
    assert "not an ordinary file" in refusal(tmp_path / "pipe")
    assert "cut off" in refusal(saved(Image.fromarray(picture(5, 256, 256)), "JPEG")[:-600])


def test_one_damaged_frame_is_a_warning_and_many_are_an_error(caplog):
    media = encode(60, options={"g": "1"})
    assert numbers(blanked(media, 20, 21), [1.95, 2.05, 2.15]) == [19, 19, 21]
    assert "damaged" in caplog.text
    assert "damaged" in refusal(blanked(media, 20, 50))


def test_frames_past_a_damaged_stretch_are_still_right():
    with Video(blanked(encode(60, options={"g": "1"}), 20, 50)) as video:
        with pytest.raises(MediaError):
            list(video.frames([1.85, 1.95], 40, "bilinear"))
        assert [number_of(frame) for frame in video.frames([5.55], 40, "bilinear")] == [55]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(["mp4", "matroska", "avi", "mpegts"]), st.integers(0, 2**32))
def test_a_video_is_read_and_corrupt_bytes_raise_nothing_but_media_error(format, seed):
    media, rng = np.frombuffer(encode(8, format), np.uint8).copy(), np.random.default_rng(seed)
    with Video(media.tobytes()) as video:
        video.check()
        frames = video.frames([0.05, 0.45, 0.75], 40, "bilinear")
        assert [number_of(frame) for frame in frames] == [0, 4, 7]
    media[rng.integers(0, len(media), 12)] = rng.integers(0, 256, 12)
    try:
        with Video(media.tobytes()) as video:
            video.check()
            damaged = list(video.frames(clip_times(0, video.duration, 3), 16, "bilinear"))
    except MediaError:
        return
    assert np.shape(damaged) == (3, 16, 16, 3)


def test_resolution_beyond_the_limit_is_refused(monkeypatch):
    png = bytearray(saved(Image.new("L", (8, 8)), "PNG"))
    for side in (13_000, 60_000):
        struct.pack_into(">II", png, 16, side, side)
        struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
        assert "limit of 150 megapixels" in refusal(bytes(png))
    monkeypatch.setattr(containers, "MAX_PIXELS", 63 * 63)
    assert "over the limit" in refusal(encode(2))


def test_media_cannot_make_us_open_another_file_or_a_url(tmp_path, monkeypatch):
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(encode(5, "mpegts"))
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        scripts = {
            "a.mp4": "ffconcat version 1.0\nfile other.ts\n",
            "b.m3u8": playlist.format("other.ts"),
            "c.m3u8": playlist.format(f"http://127.0.0.1:{server.server_port}/a.ts"),
        }
        for name, script in scripts.items():
            (tmp_path / name).write_text(script)
            assert "known format" in refusal(tmp_path / name)
        server.shutdown()
    assert not requests


def test_folders_yield_their_media_in_order_and_nothing_else(tmp_path):
    wanted = ["100MEDIA/DJI_0001.MP4", "a %03d: b.mov", "b/фото.JPG", "飛行 1.mkv"]
    others = ["DJI.SRT", "DJI.LRF", "._DJI.MP4", ".Trashes/a.mp4", "__MACOSX/a.mp4", "Thumbs.db"]
    for number, name in enumerate(wanted + others):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(clip(number))
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    found = find_media([tmp_path, tmp_path / "DJI.LRF"])
    assert found == [tmp_path / name for name in [*wanted, "DJI.LRF"]]
    assert [numbers(path, [0]) for path in found] == [[0], [1], [2], [3], [5]]


def test_reading_media_imports_neither_tfds_nor_jax():
    code = "import sys, capera_jax.data.datasets; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "capera_jax.media.video" in modules
    assert not {"tensorflow_datasets", "jax"} & set(modules)


@pytest.mark.parametrize("name", ["msvd/videos/0lh_UWF9ZP4_27_31.avi", "drone/port_dusk.mp4"])
def test_real_video_agrees_with_decoding_every_frame(real_data, name):
    flags = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    with av.open(real_data / name) as container:
        rate = container.streams.video[0].average_rate
        frame = next(itertools.islice(container.decode(video=0), 56, None))
        expected = frame.reformat(64, 64, "rgb24", interpolation=flags).to_ndarray()
    with Video(real_data / name) as video:
        before, ours = video.frames([55.5 / rate, 56.5 / rate], 64, "bicubic")
    assert np.array_equal(ours, expected) and not np.array_equal(before, expected)


def test_a_reader_that_runs_ahead_of_closing_gets_an_error():
    with Video(clip(0)) as video:
        frames = video.frames([0, 0.1], 8, "bilinear")
        next(frames)
    with pytest.raises(MediaError, match="closed"):
        next(frames)
