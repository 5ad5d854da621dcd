"""Connects the processes of a job, and shares results among them. A job may have just one."""

import contextlib
import itertools
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jax.experimental import multihost_utils

from capera_jax import errors
from capera_jax.parallel import tpu_hosts

T = TypeVar("T")
DAY_MS = 86_400_000  # Others may wait for one host's long work. A dead host ends the wait at once.
HEARTBEAT_SECONDS = 60
_gathers, _stop_checks = itertools.count(), itertools.count(1)


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> bool:
    """Connects to the processes that the flags name, or to those of a Slurm step or a TPU pod.

    Returns whether there are any. If there are none, no device has been opened.
    """
    options: dict[str, Any] = {"heartbeat_timeout_seconds": HEARTBEAT_SECONDS}
    if (coordinator, processes, process_id) != (None, None, None):
        host, _, port = (coordinator or "").rpartition(":")
        if not (host and port.isdecimal() and process_id in range(processes or 0)):
            raise errors.InputError(
                "Several processes need all of --coordinator=HOST:PORT, --num_processes=N and "
                "--process_id=I, with I from 0 to N - 1."
            )
        if host in ("localhost", "127.0.0.1"):  # Then nothing else can reach the job.
            options["coordinator_bind_address"] = coordinator
        jax.distributed.initialize(
            coordinator, processes, process_id, cluster_detection_method="deactivate", **options
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 or tpu_hosts.count() > 1:
        jax.distributed.initialize(**options)
    else:
        return False
    if jax.default_backend() == "cpu":
        # On CPUs only the leader finds its programs in JAX's cache. It would then wait for the
        # others to compile theirs, and Gloo gives up after 30 seconds.
        jax.config.update("jax_enable_compilation_cache", False)
    return True


def _client() -> Any:
    """Returns this process's link to the job's coordinator, or None in a job of one.

    JAX has no public name for it, so only a job of several processes depends on this import.
    """
    if not jax.distributed.is_initialized():
        return None
    try:
        from jax._src.distributed import global_state

        return global_state.client
    except (ImportError, AttributeError):
        raise errors.RunStopped(
            f"This release cannot run several processes on JAX {jax.__version__}. Upgrade "
            "capera_jax, or install the JAX that its requirements.txt names."
        ) from None


def leave(status: int) -> None:
    """After a failure of this process alone, exits without waiting for the others to finish."""
    if status and jax.distributed.is_initialized():
        try:
            _client().wait_at_barrier("leaving", 10_000)
        except (jax.errors.JaxRuntimeError, errors.RunStopped):
            sys.stderr.flush()
            os._exit(status)


def is_leader() -> bool:
    """Returns whether this process writes the logs and scores. A lone one opens no device."""
    return not jax.distributed.is_initialized() or jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Returns every host's value. They travel as JSON through the coordinator, not the devices."""
    if (client := _client()) is None:
        return [value]
    name = f"capera_jax/{next(_gathers)}"
    client.key_value_set(f"{name}/{jax.process_index():06}", json.dumps(value))
    client.wait_at_barrier(name, DAY_MS)
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(f"{name}/"))]


def on_every_host(work: Callable[[], Any]) -> list[Any]:
    """Runs `work` and returns every host's result. An error on one host is raised on all."""
    try:
        outcome = ["", work()]
    except (errors.CaperaError, OSError) as error:
        if not (known := errors.explained(error)):
            raise
        gather([type(known).__name__, str(known)])
        raise
    outcomes = gather(outcome)
    for kind, message in outcomes:
        if kind:
            raise getattr(errors, kind)(message)
    return [result for _, result in outcomes]


def on_leader(work: Callable[[], Any]) -> Any:
    """Runs `work` on the leader alone, and gives all hosts its result or its error."""
    return on_every_host(work if is_leader() else lambda: None)[0]


def leader_first(work: Callable[[], T]) -> T:
    """Runs `work` on the leader and then on the others, who so find what the leader cached."""
    results: list[T] = []
    on_leader(lambda: results.append(work()))
    return results[0] if results else work()


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Provides a function to call at each step, which returns True once SIGTERM has come."""
    if jax.distributed.is_initialized():
        # JAX catches the signal, and all hosts agree on the number of calls at which to
        # stop. Steps would not do for that number, since they jump when a run resumes.
        yield lambda: multihost_utils.reached_preemption_sync_point(next(_stop_checks))
        return
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False  # Python gives signals to the main thread only.
        return
    before = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked.is_set
    finally:
        signal.signal(signal.SIGTERM, before)
