"""Checks what a user says of a Ray cluster, before any work is done and without importing Ray."""

import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from capera_jax.errors import refuse_if

LOCAL, AUTO = "local", "auto"
_HOST_AND_PORT = re.compile(r"\[?(?P<host>[\w.:-]+?)\]?:(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class ClusterOptions:
    """Where the cluster is, and what each worker takes of it. Without `resources`, we choose."""

    address: str
    resources: Mapping[str, int]

    @classmethod
    def parse(cls, address: str, resources: Mapping[str, int] | str | None) -> Self:
        """Takes the resources as a mapping, or as the flag's text, such as "GPU=1,CPU=8"."""
        refuse_if(
            not importlib.util.find_spec("ray"),
            '--ray needs Ray, which is not installed. In the checkout, run: pip install ".[ray]"',
        )
        options = cls(address, {} if resources is None else _amounts(resources))
        refuse_if(
            address not in (LOCAL, AUTO) and not options.host_and_port,
            f"--ray is `local`, `auto` or the head's HOST:PORT, as in head:6379, not {address!r}. "
            "Run the command on one of the cluster's nodes.",
        )
        return options

    @property
    def host_and_port(self) -> tuple[str, int] | None:
        """The parts of the address, if it has them."""
        found = _HOST_AND_PORT.fullmatch(self.address)
        return (found["host"], int(found["port"])) if found and int(found["port"]) < 2**16 else None


def as_flag(resources: Mapping[str, int]) -> str:
    """Returns resources as `--ray_resources` takes them."""
    return ",".join(f"{name}={amount}" for name, amount in resources.items())


def _amounts(resources: Mapping[str, int] | str) -> dict[str, int]:
    text = resources if isinstance(resources, str) else as_flag(resources)
    pairs = [re.fullmatch(r"\s*([^=\s]+)=([1-9][0-9]*)\s*", part) for part in text.split(",")]
    refuse_if(
        not all(pairs),
        "--ray_resources lists what one worker takes, in whole numbers above 0, such as "
        f"GPU=1,CPU=8. It cannot be {text!r}.",
    )
    usual = {name.lower(): name for name in ("CPU", "GPU", "TPU")}
    return {usual.get(pair[1], pair[1]): int(pair[2]) for pair in pairs if pair}
