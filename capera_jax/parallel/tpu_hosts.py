"""Counts the hosts that share this machine's TPUs, without opening the TPUs."""

import os
import re
import time
from http import HTTPStatus
from importlib.util import find_spec
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jax

from capera_jax.errors import CaperaError

RETRIES, RETRY_SECONDS = 5, 0.5


def count() -> int:
    """Returns the number of hosts over all slices, or 0 if JAX will use no TPU."""
    if not _uses_tpu():
        return 0
    slices = os.environ.get("MEGASCALE_NUM_SLICES")
    # GKE lists a slice's hosts here. So do notebooks, where Kaggle's "local" is no address.
    if listed := os.environ.get("TPU_PROCESS_ADDRESSES") or os.environ.get("TPU_WORKER_HOSTNAMES"):
        return len(listed.split(",")) * int(slices or 1)
    # A TPU VM has them in its metadata. JAX sets this variable on a machine without TPU chips.
    if "TPU_SKIP_MDS_QUERY" in os.environ or not _metadata("agent-worker-number"):
        return 1
    if not slices:
        stated = re.search(r"^\s*MEGASCALE_NUM_SLICES\s*:\s*'?(\d+)", _metadata("tpu-env"), re.M)
        slices = stated[1] if stated else "1"
    return len(_metadata("worker-network-endpoints").split(",")) * int(slices)


def _uses_tpu() -> bool:
    """Returns whether JAX will use a TPU. An empty setting lets it take any platform."""
    platforms = jax.config.values["jax_platforms"]
    if platforms == "":
        return bool(find_spec("libtpu"))
    return "tpu" in (platforms or "").split(",")


def _metadata(key: str, retries: int = RETRIES) -> str:
    """Returns an attribute of this Compute Engine instance, or "" if it has none of that name."""
    server = os.environ.get("GCE_METADATA_IP", "metadata.google.internal")
    address = f"http://{server}/computeMetadata/v1/instance/attributes/{key}"
    try:
        with urlopen(Request(address, headers={"Metadata-Flavor": "Google"}), timeout=60) as reply:
            return reply.read().decode()
    except HTTPError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return ""
        if not retries:
            raise CaperaError(
                f"The metadata server answered {error.code} when asked for {key}, so the number of "
                "TPU hosts is unknown. On a single host, set TPU_SKIP_MDS_QUERY=1."
            ) from error
    time.sleep(RETRY_SECONDS)
    return _metadata(key, retries - 1)
