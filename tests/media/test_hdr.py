"""HDR video gives the colours that the same scene has in SDR."""

import io

import av
import numpy as np
import pytest

from capera_jax.media.video import Video

PQ, HLG, BT2020 = 16, 18, 9  # As ITU-T H.273 numbers them.
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def pq_signal(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg_signal(nits):
    scene = nits / 1000 * (nits @ LUMINANCE / 1000) ** (-1 / 6)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(min=1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def read_back(nits, transfer):
    """Encodes one colour of BT.2020 light in 10-bit HEVC, and returns the RGB that is read."""
    red, green, blue = {PQ: pq_signal, HLG: hlg_signal}[transfer](np.asarray(nits, float))
    luma = LUMINANCE @ [red, green, blue]
    levels = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(level), "<u2"))
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        # With B-frames, x265 gives a lone frame an arbitrary decoding time, which MP4 may refuse.
        options = {"x265-params": "log-level=none:pools=1:lossless=1:bframes=0"}
        stream = container.add_stream("libx265", 10, options, width=64, height=64)
        codec = stream.codec_context
        codec.pix_fmt, codec.color_trc = "yuv420p10le", transfer
        codec.color_primaries = codec.colorspace = BT2020
        container.mux([*stream.encode(frame), *stream.encode()])
    with Video(file.getvalue()) as video:
        [pixels] = video.frames([0], 16, "bilinear")
    assert pixels.dtype == np.uint8
    return pixels[8, 8].astype(int)


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize("colour", [(70, 130, 60), (50, 90, 170), (190, 70, 50), (30, 30, 30)])
def test_a_colour_comes_back_as_it_is_in_sdr(colour, transfer):
    nits = 203 * (BT709_TO_BT2020 @ (np.array(colour) / 255) ** 2.4)
    np.testing.assert_allclose(read_back(nits, transfer), colour, atol=4)


@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_highlights_stay_apart_and_grey(transfer):
    white, bright, peak = (read_back([nits] * 3, transfer) for nits in (203, 400, 1000))
    assert 225 < white[0] < bright[0] < peak[0] <= 255
    assert np.ptp([white, bright, peak], axis=1).max() <= 2
