"""Reads what Pillow does not of a PNG: all 16 bits, HDR, and chunks without the pixels."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from capera_jax.media.reduction import reduction
from capera_jax.media.tone_mapping import is_hdr, to_8_bits, to_sdr


def read_16_bits(file: BinaryIO, opened: Image.Image, full_size: bool = False) -> Image.Image:
    """Reads all 16 bits. Pillow would keep only the upper 8, or clip them to white."""
    import imagecodecs

    file.seek(0)
    samples: Any = np.atleast_3d(imagecodecs.png_decode(file.read()))
    pixels = samples[..., : 3 if samples.shape[-1] >= 3 else 1]
    primaries, transfer, _, is_full_range = find_chunk(file, b"cICP")[:4].ljust(4, b"\0")
    if is_hdr(transfer):
        step = reduction(*opened.size, full_size)
        signal = pixels[::step, ::step].repeat(3 // pixels.shape[-1], axis=-1)
        if not is_full_range:
            signal = np.interp(signal, (16 << 8, 235 << 8), (0, 65535)).astype(np.uint16)
        levels = to_sdr(signal, transfer, primaries)
    else:
        levels = to_8_bits(pixels, np.ones(pixels.shape[:2], bool))
    image = Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0])
    image.getexif().update(opened.getexif())
    if not is_hdr(transfer):
        image.info["icc_profile"] = opened.info.get("icc_profile")
    return image


def find_chunk(file: BinaryIO, wanted: bytes) -> bytes:
    """Returns the content of the first chunk of a type, which is empty if there is none."""
    file.seek(8)
    while len(header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", header)
        if chunk_type == wanted:
            return file.read(length)
        if chunk_type == b"IEND":
            break
        file.seek(length + 4, io.SEEK_CUR)
    return b""
