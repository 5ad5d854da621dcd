"""Joins a Ray cluster, or starts one on this machine that talks to nothing else."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import ray

from capera_jax.catalogue.cluster.options import AUTO, LOCAL, ClusterOptions
from capera_jax.catalogue.cluster.sizing import Node
from capera_jax.errors import CaperaError, InputError, refuse_if
from capera_jax.parallel.threads import usable_cores

CONNECT_SECONDS = 10
OBJECT_STORE_BYTES = 512 << 20  # It holds only results. Ray would set aside 30% of the memory.


@contextlib.contextmanager
def connected(options: ClusterOptions) -> Iterator[None]:
    """Connects this process to the cluster. A connection that the caller has made is left open."""
    if ray.is_initialized():
        refuse_if(
            options.address != AUTO,
            f'This process is connected to Ray already. To use that cluster, give ray="{AUTO}".',
        )
        yield
        return
    with contextlib.ExitStack() as stack:
        if options.address == LOCAL:
            stack.enter_context(loopback_only())
        stack.callback(ray.shutdown)
        with keeping_sigterm_handler():
            _start() if options.address == LOCAL else _join(options)
        yield


def nodes() -> list[Node]:
    """Returns the resources of each node that is alive."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps the nodes that are started in this block on loopback, and from calling any address.

    Ray finds a node's address by way of a public DNS server's, unless its switch for clusters is
    off. Its API server asks the clouds' metadata services where it runs, even with the dashboard
    and the usage reports off. No setting prevents that, so the server is not started.
    """
    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, switches),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _start() -> None:
    # A node with TPUs would ask the metadata service about them. No idle process is started ahead,
    # since a worker has an environment of its own and could not use it.
    _init(
        LOCAL,
        num_cpus=min(usable_cores(), ray._private.utils.get_num_cpus()),
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=OBJECT_STORE_BYTES,
        _system_config={"prestart_worker_first_driver": False, "enable_worker_prestart": False},
    )


def _join(options: ClusterOptions) -> None:
    """Tries once, unless the user has set Ray's patience. Ray would go on for over ten minutes."""
    try:
        if options.host_and_port:  # This fails at once, and with the cause.
            socket.create_connection(options.host_and_port, CONNECT_SECONDS).close()
        with mock.patch.dict(os.environ, {"RAY_gcs_server_port_wait_time_s": "1", **os.environ}):
            _init(options.address)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(
            f"Cannot join a Ray cluster at {options.address}: {str(cause).rstrip('.')}. Give the "
            "port of the head's GCS, usually 6379, and run this on one of the cluster's nodes."
        ) from error


def _init(address: str, **options: Any) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except RuntimeError as error:
        raise CaperaError(f"Ray failed with --ray={address}: {error}") from error


@contextlib.contextmanager
def keeping_sigterm_handler() -> Iterator[None]:
    """Puts back the handler of SIGTERM, which Ray replaces by one with another exit status."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
