"""The makers' dense bfloat16 peaks for one JAX device, in TFLOP/s, summing in float32."""

import re

PEAKS: dict[str, float] = {
    # A chip of v2, v3, or 7 and later is two devices.
    "TPU v2": 45 / 2,
    "TPU v3": 123 / 2,
    "TPU v4": 275,
    "TPU v4 lite": 137,
    "TPU v5e": 197,
    "TPU v5 lite": 197,
    "TPU v5p": 459,
    "TPU v5": 459,
    "TPU v6e": 918,
    "TPU v6 lite": 918,
    "TPU7": 2307 / 2,
    "TPU7x": 2307 / 2,
    "TPU8i": 1101 / 2,
    # NVIDIA's headline figures assume sparsity, and are twice these. Older GPUs lack bfloat16.
    "A10": 125,
    "A40": 149.7,
    "A100": 312,
    "A100 PCIe": 312,
    "A100 PCIE": 312,
    "L4": 121,
    "L40": 181,
    "L40S": 362,
    "H100": 989,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200": 989,
    "H200 NVL": 835,
    "GH200": 989,
    "B200": 2250,
    "GB200": 2500,
    "RTX 3090": 71,
    "RTX 4090": 165.2,
    "RTX 5090": 209.5,
}
_BRAND_SOCKET_OR_MEMORY = re.compile(r"NVIDIA|GeForce|SXM\d*|\d+GB?|HBM\w*")


def chip(device_kind: str) -> str:
    """Returns a device's name in PEAKS, such as "A100". A slice of a GPU (MIG) is not listed."""
    words = device_kind.replace("-", " ").split()
    return " ".join(word for word in words if not _BRAND_SOCKET_OR_MEMORY.fullmatch(word))
