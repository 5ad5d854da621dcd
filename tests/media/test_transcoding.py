"""A clip or a preview has exactly its span's frames and sound, in a form that any player takes."""

import threading
from concurrent.futures import CancelledError
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from capera_jax.errors import MediaError
from capera_jax.media.transcoding import plays_as_it_is, preview, sound, write_clip
from tests.media.test_cameras import anamorphic, two_lenses
from tests.media.test_hdr import HLG, PQ, as_video
from tests.support.footage import blanked, encode, number_of, picture, saved
from tests.support.photo_files import seen
from tests.support.sent import beeping, beeps_in, changes_in, frames_of, opened

NTSC = Fraction(30_000, 1001)


@pytest.fixture
def stored(tmp_path):
    def store(media):
        (tmp_path / "source").write_bytes(media)
        return tmp_path / "source"

    return store


@pytest.fixture
def clip(stored, tmp_path):
    def cut(media, span):
        write_clip(stored(media), tmp_path / "clip.mp4", span)
        return (tmp_path / "clip.mp4").read_bytes()

    return cut


@pytest.fixture(params=["clip", "preview"])
def either(request, clip, stored):
    return clip if request.param == "clip" else lambda media, span: preview(stored(media), span)


def assert_fills(media, seconds):
    starts, lengths, _ = zip(*frames_of(media), strict=True)
    np.testing.assert_allclose([*starts, seconds], np.cumsum([0, *lengths]), atol=2e-5)


SOURCES = {
    "H.264": {},
    "HEVC of 10 bits": {"codec": "libx265", "pixels": "yuv420p10le"},
    "4:4:4": {"pixels": "yuv444p"},
    "VP9": {"format": "webm", "codec": "libvpx-vp9"},
    "AVI": {"format": "avi", "codec": "mpeg4"},
    "starting late": {"format": "mpegts", "muxer": {"output_ts_offset": "100"}},
}


@pytest.mark.parametrize("kind", SOURCES)
def test_it_has_the_frames_of_the_span_and_no_others(kind, either):
    media = either(encode(50, **SOURCES[kind]), (1.7, 3.1))
    assert [number_of(pixels) for *_, pixels in frames_of(media)] == list(range(17, 31))
    assert_fills(media, 1.4)
    with opened(media) as container:
        [stream] = container.streams
        codec = stream.codec_context
        assert (codec.name, codec.pix_fmt, codec.has_b_frames) == ("h264", "yuv420p", False)
        assert (codec.colorspace, codec.color_primaries, codec.color_trc) == (1, 1, 1)
    assert media.index(b"moov") < media.index(b"mdat")


@pytest.mark.parametrize("format", ["mp4", "matroska"])
@pytest.mark.parametrize(("first", "last"), [(1, 11), (2, 13), (13, 40)])
def test_a_span_in_milliseconds_takes_no_frame_of_its_neighbours(format, first, last, either):
    span = round(float(first / NTSC), 3), round(float(last / NTSC), 3)
    assert list(changes_in(either(encode(40, format, rate=NTSC), span))) == list(range(first, last))


def test_frames_keep_their_times_at_a_variable_rate(either):
    times = [0, 0.1, 0.2, 0.3, 0.35, 2.0, 2.5, 2.6, 2.7, 2.8]
    media = either(encode(10, times=times), (0.25, 2.65))
    assert changes_in(media) == pytest.approx({2: 0, 3: 0.05, 4: 0.1, 5: 1.75, 6: 2.25, 7: 2.35})
    assert_fills(media, 2.4)


@pytest.mark.parametrize(
    ("rate", "in_clip", "in_preview"),
    [(30, 1, 1), (50, 1, 2), (60, 1, 2), (100, 2, 4), (240, 4, 8)],
)
def test_a_high_rate_is_thinned_evenly(rate, in_clip, in_preview, clip, stored):
    media = encode(rate, rate=rate)
    assert list(changes_in(preview(stored(media), (0, 1)))) == list(range(0, rate, in_preview))
    assert list(changes_in(clip(media, (0, 1)))) == list(range(0, rate, in_clip))


def test_a_frame_that_comes_too_soon_but_stays_is_shown(stored):
    media = encode(6, times=[0, 0.1, 0.105, 2, 2.1, 2.2])
    assert changes_in(preview(stored(media), (0, 2)))[2] == pytest.approx(0.105, abs=1 / 30)


@pytest.mark.parametrize("span", [(0, 4), (4, 8), (8, 8.001), (7.5, 99)])
def test_a_preview_of_a_slow_video_lasts_exactly_its_span(span, stored):
    media = preview(stored(encode(9, rate=1)), span)
    assert_fills(media, min(span[1], 9) - span[0])
    assert b"moof" in media and b"elst" not in media


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_pixels_are_upright_and_carry_no_rotation(turns, mirrored, clip):
    upright = picture(0x1234, 96, 64)
    turned = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
    media = encode([turned] * 3, setup=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    with opened(clip(media, (0, 0.3))) as container:
        frame = next(container.decode(video=0))
    assert (frame.width, frame.height, frame.rotation) == (96, 64, 0)
    assert number_of(frame.to_ndarray(format="rgb24")) == 0x1234


def test_anamorphic_video_gets_square_pixels(either):
    media = either(anamorphic([picture(5, 192, 96)] * 3, Fraction(2), turns=1), (0, 0.1))
    [(*_, pixels)] = frames_of(media)
    assert (pixels.shape, number_of(pixels)) == ((96, 192, 3), 5)


def test_both_lenses_are_shown(either):
    [(*_, pixels)] = frames_of(either(two_lenses(72, 72), (1.2, 1.3)))
    assert [*map(number_of, np.split(pixels, 2, axis=1))] == [12, 112]


@pytest.mark.parametrize("format", ["WEBP", "PNG", "GIF"])
def test_an_animation_of_odd_sides_becomes_a_video(format, either):
    first, *rest = (Image.fromarray(picture(n, 65, 51)) for n in range(4))
    options = {"save_all": True, "append_images": rest, "duration": [100, 500, 200, 100]}
    media = either(saved(first, format, lossless=True, **options), (0, 0.8))
    assert changes_in(media) == pytest.approx({0: 0, 1: 0.1, 2: 0.6})
    assert frames_of(media)[0][2].shape == (50, 64, 3)


@pytest.mark.parametrize(
    ("sides", "of_clip", "of_preview"),
    [((2560, 1440), (1920, 1080), (1280, 720)), ((1500, 2000), (1080, 1440), (720, 960))],
)
def test_large_video_is_scaled_down(sides, of_clip, of_preview, clip, stored):
    media = encode([picture(9, *sides)], options={"preset": "ultrafast"})
    made = clip(media, (0, 0.1)), preview(stored(media), (0, 0.1))
    assert [frames_of(one)[0][2].shape[1::-1] for one in made] == [of_clip, of_preview]


@pytest.mark.parametrize("pixels", ["yuv420p", "yuvj420p"])
@pytest.mark.parametrize("matrix", [1, 2], ids=["BT.709", "untagged"])
def test_colours_survive_any_matrix_and_range(pixels, matrix, clip):
    colours = [(200, 40, 30), (30, 190, 60), (20, 20, 20), (235, 235, 235)]
    frames = [np.full((32, 32, 3), colour, np.uint8) for colour in colours]

    def tag(stream):
        stream.codec_context.colorspace = matrix

    shown = frames_of(clip(encode(frames, pixels=pixels, setup=tag), (0, 0.4)))
    np.testing.assert_allclose([rgb[16, 16] for *_, rgb in shown], colours, atol=6)


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("signal", [(0.5, 0.42, 0.35), (0.2, 0.25, 0.3), (0.8, 0.8, 0.8)])
def test_hdr_has_the_colours_that_the_models_see(transfer, signal, either):
    media = as_video(signal, transfer)
    [(*_, pixels)] = frames_of(either(media, (0, 0.1)))
    np.testing.assert_allclose(pixels[32, 32], seen(media)[20, 20], atol=4)


SOUNDS = {
    "AAC": ({}, {}),
    "surround": ({}, {"layout": "5.1", "rate": 48_000}),
    "PCM": ({"format": "mov"}, {"codec": "pcm_s16le", "layout": "quad"}),
    "Opus": ({"format": "matroska"}, {"codec": "libopus", "rate": 48_000}),
    "AVI": ({"format": "avi", "codec": "mpeg4"}, {"codec": "pcm_s16le", "rate": 8000}),
    "late clock": ({"format": "mpegts", "muxer": {"output_ts_offset": "100"}}, {}),
    "late sound": ({}, {"start": 2.3}),
    "early end": ({}, {"seconds": 3.6}),
    "a gap": ({"format": "matroska"}, {"gap": (2.7, 3.2)}),
}


@pytest.mark.parametrize("kind", SOUNDS)
def test_sound_stays_in_step_and_lasts_the_clip(kind, clip):
    video, audio = SOUNDS[kind]
    before = beeping([1, 2.5, 3.4, 4.5], **{"seconds": 5} | audio)
    beeps, seconds = beeps_in(clip(encode(50, before=before, **video), (2.0, 4.0)))
    assert beeps == pytest.approx([0.5, 1.4], abs=0.005)
    assert seconds == pytest.approx(2, abs=0.002)


@pytest.mark.parametrize("layout", ["quad", "5.1"])
def test_sound_that_cannot_be_mixed_gives_one_channel(layout, clip, monkeypatch):
    before = beeping([0.5], 1, "pcm_s16le" if layout == "quad" else "aac", layout=layout)
    monkeypatch.setattr(sound, "_MOST_CHANNELS", 2)
    beeps, _ = beeps_in(clip(encode(10, "mov", before=before), (0.2, 1)))
    assert beeps == pytest.approx([0.3], abs=0.005)


def test_no_tag_and_no_sei_of_the_source_is_kept(clip):
    # This is a message of closed captions, which an encoder copies unless it is kept from them.
    payload = b"\xb5\x00\x31GA94\x03\x42\xff\xfcN5\xfc2E\xff"
    sei = b"\x06\x04" + bytes([len(payload)]) + payload + b"\x80"

    def tag(container):
        container.metadata["title"] = "Private title"
        return []

    media = encode(5, "h264", before=tag).replace(b"\0\0\1\x65", b"\0\0\1" + sei + b"\0\0\1\x65", 1)
    with opened(media) as container:
        assert "A53_CC" in [kind.name for kind in next(container.decode(video=0)).side_data]
    assert b"GA94" not in clip(media, (0, 0.5))
    media = encode(5, before=tag)
    assert b"Private" in media and b"Private" not in clip(media, (0, 0.5))


def test_damage_is_an_error_that_names_the_file_and_leaves_no_clip(clip, tmp_path):
    with pytest.raises(MediaError, match="source: damaged"):
        clip(blanked(encode(60), 20, 50), (0, 6))
    assert not (tmp_path / "clip.mp4").exists()


def test_a_span_that_the_footage_lacks_is_refused(either):
    with pytest.raises(MediaError, match="source: it lasts 1 s"):
        either(encode(10), (1, 2))
    with pytest.raises(MediaError, match="source: it is a photo"):
        either(saved(Image.new("RGB", (8, 8)), "PNG"), (0, 0))


def test_a_clip_can_be_stopped_and_a_wrong_target_is_not_the_footages_fault(stored, tmp_path):
    source, stop = stored(encode(10)), threading.Event()
    stop.set()
    with pytest.raises(CancelledError):
        write_clip(source, tmp_path / "clip.mp4", (0, 1), stop=stop)
    with pytest.raises(FileNotFoundError):
        write_clip(source, tmp_path / "no/clip.mp4", (0, 1))
    assert list(tmp_path.iterdir()) == [source]


BROWSERS_PLAY = {
    "H.264": lambda: encode(5),
    "with sound": lambda: encode(5, "mov", before=beeping([0], 0.5)),
    "turned": lambda: encode(5, setup=lambda stream: stream.set_display_rotation(90)),
    "WebM": lambda: encode(5, "webm", "libvpx"),
}
BROWSERS_DO_NOT = {
    "HEVC": lambda: encode(5, codec="libx265"),
    "10 bits": lambda: encode(5, pixels="yuv420p10le"),
    "large": lambda: encode([picture(1, 2560, 1440)], options={"preset": "ultrafast"}),
    "fast": lambda: encode(20, rate=120),
    "late": lambda: encode(5, muxer={"output_ts_offset": "3"}),
    "mirrored": lambda: encode(5, setup=lambda s: s.set_display_rotation(0, hflip=True)),
    "Matroska": lambda: encode(5, "matroska", "libvpx"),
    "MPEG-TS": lambda: encode(5, "mpegts"),
    "two lenses": lambda: two_lenses(72, 72),
    "photo": lambda: saved(Image.new("RGB", (8, 8)), "JPEG"),
}


@pytest.mark.parametrize("kind", BROWSERS_PLAY | BROWSERS_DO_NOT)
def test_only_plain_video_goes_to_a_browser_as_it_is(kind, stored):
    media = (BROWSERS_PLAY | BROWSERS_DO_NOT)[kind]()
    assert plays_as_it_is(stored(media)) is (kind in BROWSERS_PLAY)
