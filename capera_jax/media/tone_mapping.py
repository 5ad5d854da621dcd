"""Tone-maps HDR footage and deep sensor images to the 8-bit SDR that the models were trained on.

The transfer functions are those of ITU-R BT.2100. FFmpeg's scaler can do this too, but takes
seconds to build its tables for each video.
"""

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from jaxtyping import Bool, Float, Shaped, UInt8, UInt16

Light = Float[np.ndarray, "height width 3"]

WHITE_NITS = 203  # The level of diffuse white in HDR, which becomes that of white in SDR.
KNEE = 0.6  # Light above this share of white is compressed, so that highlights keep their detail.
SDR_GAMMA = 2.4
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])
# HDR that names no primaries, or unknown ones, has those of BT.2020.
_TO_BT709: dict[int, np.ndarray] = {
    ColorPrimaries.BT709: np.eye(3),
    ColorPrimaries.SMPTE432: _P3_TO_BT709,
}
_BAND_SAMPLES = 1 << 18
_PERCENTILES = (0.5, 99.5)  # These set a sensor's range, so that dead or hot pixels do not.
_SAMPLE_SIDE = 512  # The percentiles come from a grid with about this many pixels on a side.
_FULL_RANGE_SHARE = 1 / 4  # Values that span this share of their type's range are not stretched.


def is_hdr(transfer: int) -> bool:
    """Returns whether a transfer function, as ITU-T H.273 numbers them, is PQ or HLG."""
    return transfer in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


def to_sdr(
    pixels: UInt16[np.ndarray, "height width 3"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "height width 3"]:
    """Converts RGB of 16 bits that has this transfer function and these primaries."""
    # The arithmetic holds several copies in floats, so a large picture goes in bands.
    bands = np.array_split(pixels, 1 + pixels.size // _BAND_SAMPLES)
    return np.concatenate([_band_to_sdr(band, transfer, primaries) for band in bands])


def _band_to_sdr(
    pixels: UInt16[np.ndarray, "height width 3"], transfer: int, primaries: int
) -> UInt8[np.ndarray, "height width 3"]:
    signal = pixels.astype(np.float32) / 65535
    nits = _pq_nits(signal) if transfer == ColorTrc.SMPTE2084 else _hlg_nits(signal)
    to_bt709 = _TO_BT709.get(primaries, _BT2020_TO_BT709).astype(np.float32)
    light = (nits / WHITE_NITS @ to_bt709.T).clip(min=0)
    return (255 * _compress_highlights(light) ** (1 / SDR_GAMMA)).round().astype(np.uint8)


def _pq_nits(signal: Light) -> Light:
    root = signal ** (1 / 78.84375)
    linear = (root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)
    return 10_000 * linear ** (1 / 0.1593017578125)


def _hlg_nits(signal: Light) -> Light:
    """Returns the light of the reference display, whose peak is 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2


def _compress_highlights(light: Light) -> Light:
    """Brings all light below 1. A pixel's channels are scaled alike, which keeps its hue."""
    peak = np.maximum(light.max(axis=-1, keepdims=True), KNEE)
    compressed = KNEE + (1 - KNEE) * (peak - KNEE) / (peak + 1 - 2 * KNEE)
    return light * compressed / peak


def to_8_bits(
    pixels: Shaped[np.ndarray, "height width bands"], valid: Bool[np.ndarray, "height width"]
) -> UInt8[np.ndarray, "height width bands"]:
    """Scales a sensor's values of any depth and range to 8 bits.

    Temperatures, or 12 bits stored in 16, fill little of their type's range and are stretched.
    Pixels that are not `valid` hold no measurement, and become black.
    """
    step = max(min(valid.shape) // _SAMPLE_SIDE, 1)
    sample = pixels[::step, ::step][valid[::step, ::step]].astype(float)
    if not sample.size:
        return np.zeros(pixels.shape, np.uint8)
    low, high = _value_range(sample)
    full = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else None
    if full and (low == high or high - low >= _FULL_RANGE_SHARE * full or full == 255):
        low, high = 0, full + 1
    elif pixels.shape[-1] == 3 and 0 < low < high / 2:
        low = 0  # Moving the black point would change the colours, for little more contrast.
    levels = pixels.astype(np.float32)
    levels[~valid] = low
    levels.clip(low, high, out=levels)
    levels -= low
    levels *= 256 / (high - low or 1)
    return levels.clip(0, 255, out=levels).astype(np.uint8)


def _value_range(values: Float[np.ndarray, "pixels bands"]) -> tuple[float, float]:
    """Returns the range without a fill value, such as 0 or -10000, far below all the rest."""
    fill = values.min()
    rest = values[values > fill]
    if fill <= 0 and rest.size and rest.min() - fill > np.ptp(rest) > 0:
        values = rest
    low, high = np.percentile(values, _PERCENTILES)
    return (low, high) if low < high else (values.min(), values.max())
