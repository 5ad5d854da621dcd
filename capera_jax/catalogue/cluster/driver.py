"""Has a cluster's workers read the files of an `index` run, and stores what they send back."""

import logging
import time
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import exceptions

from capera_jax.catalogue.cluster import connection, sizing
from capera_jax.catalogue.cluster.options import LOCAL, ClusterOptions, as_flag
from capera_jax.catalogue.cluster.pool import Actor, ActorPool, Routine
from capera_jax.catalogue.cluster.shares import Share, share_out
from capera_jax.catalogue.cluster.worker import Reply, Setup, View, Worker, view_of
from capera_jax.catalogue.findings import Unopened
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.records import Copy
from capera_jax.catalogue.update import Update
from capera_jax.errors import CaperaError, InputError, RunStopped, printable, refuse_if
from capera_jax.pages.rendering import counted

RESTARTS = 2  # Ray restarts a worker so often, and each time repeats its call.
MOST_LOST_IN_A_ROW = 10  # If so many files in a row kill their workers, they are not the cause.
_WORKER_LOST = (exceptions.RayActorError, exceptions.OutOfMemoryError, exceptions.ObjectLostError)
log = logging.getLogger(__name__)


def enter_on_cluster(
    options: ClusterOptions, setup: Setup, update: Update, paths: Sequence[Path]
) -> None:
    """Reads the files on a cluster, and stores each share of them as soon as it is done."""
    with connection.connected(options):
        nodes = connection.nodes()
        resources = sizing.worker_resources(nodes, options.resources)
        capacity, each = sizing.capacity(nodes, resources), as_flag(resources)
        refuse_if(
            not capacity and options.address == LOCAL,
            f"This machine has no room for a worker with {each}. Lower --ray_resources.",
        )
        if capacity:
            log.info("The cluster has room for %s with %s.", counted(capacity, "worker"), each)
        else:
            log.warning("No node has %s for a worker. Waiting for one to join.", each)
        create = partial(_actor_class(resources).remote, setup, max(resources["CPU"], 1))
        with Progress(paths, lambda: driver.seconds_waiting) as progress:
            pool = ActorPool(create, capacity, share_out(progress.lengths, capacity))
            driver = _Driver(update, progress, pool)
            try:
                pool.run(driver.enter, driver.watch)
            except exceptions.RayError as error:
                raise _explained(error) from error


def _actor_class(resources: Mapping[str, int]) -> Any:
    # Ray has started its threads before a worker's code runs, and glibc has then made its arenas.
    on_cpu = {"MALLOC_ARENA_MAX": "1", "JAX_PLATFORMS": "cpu"}
    others = dict(resources)
    return ray.remote(Worker).options(
        num_cpus=others.pop("CPU"),
        num_gpus=others.pop("GPU", 0),
        memory=others.pop("memory", None),
        resources=others,
        max_restarts=RESTARTS,
        max_task_retries=-1,  # Any number would be used up before Ray notices that a node has gone.
        max_concurrency=2,  # The second thread tells the progress.
        runtime_env={"env_vars": {} if sizing.has_accelerator(resources) else on_cpu},
    )


class _Driver:
    """Takes each share through its worker and into the catalogue."""

    def __init__(self, update: Update, progress: Progress, pool: ActorPool[Share]) -> None:
        self._update, self._progress, self._pool = update, progress, pool
        self._began, self._lost_in_a_row = time.monotonic(), 0
        self._seconds_starting = self._seconds_loading = 0.0
        self._restarted, self._warned = set[Actor](), set[str]()

    @property
    def seconds_waiting(self) -> float:
        """The time that the first worker took to start and to load its models."""
        return self._seconds_starting + self._seconds_loading

    def enter(self, worker: Actor, share: Share) -> Routine:
        """Enters a share, and returns whether the worker is to go on.

        One that has been restarted is replaced, so that no file is blamed for an earlier death.
        """
        self._seconds_starting = self._seconds_starting or time.monotonic() - self._began
        try:
            yield from self._enter_files(worker, [path for twins in share for path in twins])
        except _WORKER_LOST as error:
            self._lost_in_a_row += len(share) == 1
            if _could_not_start(error) or self._lost_in_a_row >= MOST_LOST_IN_A_ROW:
                raise
            self._isolate(share)
            return False
        return worker not in self._restarted

    def watch(self, worker: Actor) -> Routine:
        """Shows how far a worker is in its files."""
        yield (call := worker.reached.options(max_task_retries=0).remote())
        for path, seconds in ray.get(call).items():
            self._progress.reached(path, seconds)

    def _enter_files(self, worker: Actor, paths: Sequence[Path]) -> Routine:
        update, views = self._update, {path: view_of(path) for path in paths}
        call = worker.identify.remote([update.pending_file(path) for path in paths])
        identified = yield from self._results(worker, call, views)
        if unopened := [one for one in identified if isinstance(one, Unopened)]:
            update.enter(unopened, self._progress)
        waiting = [one for one in identified if isinstance(one, Copy)]
        while waiting:
            recognised: list[Copy] = []
            later: list[Copy] = []
            plans = list(update.plans(waiting, set(), recognised.append, later.append))
            call = worker.analyse.remote(plans, recognised)
            found = yield from self._results(worker, call, views)
            update.enter(found, self._progress)
            self._lost_in_a_row, waiting = 0, later

    def _results(
        self, worker: Actor, call: ray.ObjectRef, views: Mapping[Path, View]
    ) -> Generator[ray.ObjectRef, None, Sequence[Any]]:
        """Waits for a reply, and checks that its worker has our files and the others' weights."""
        yield call
        reply: Reply = ray.get(call)
        for path, seen in reply.views.items():
            refuse_if(
                seen != views[path] and view_of(path) == views[path],  # Or else it has changed.
                f"{reply.host} cannot read {printable(path)}, or has another file or flight log "
                "there. Mount the footage at the same path on every node, and run this again.",
            )
        self._update.models.adopt(reply.weights, reply.host)
        if reply.was_restarted:
            self._restarted.add(worker)
        self._seconds_loading = self._seconds_loading or reply.seconds_loading
        for record in reply.warnings:
            if (message := record.getMessage()) not in self._warned:  # Each worker may give it.
                self._warned.add(message)
                log.log(record.levelno, "On %s: %s", reply.host, message)
        return reply.results

    def _isolate(self, share: Share) -> None:
        """Divides a share that Ray has given up on, so that only its bad file is lost."""
        left = [[path for path in twins if not self._progress.is_done(path)] for twins in share]
        if len(share) > 1:
            self._pool.waiting.extendleft([twins] for twins in reversed(left) if twins)
            return
        problem = f"its worker crashed or ran out of memory, {RESTARTS + 1} times."
        self._update.enter([Unopened(path, problem) for path in left[0]], self._progress)


def _could_not_start(error: Exception) -> bool:
    return isinstance(error, exceptions.RayActorError) and error.actor_init_failed


def _explained(error: exceptions.RayError) -> Exception:
    """Returns the error that a worker raised, or one that says why the workers cannot go on."""
    if isinstance(error, exceptions.RayTaskError) and isinstance(error.cause, CaperaError):
        return error.cause
    if _could_not_start(error):
        return InputError(
            "A worker could not start. Every node needs the same capera_jax as this machine. "
            f"Ray says: {error}"
        )
    if isinstance(error, _WORKER_LOST):
        return RunStopped(
            "The workers keep dying, so the run stops. If they lack memory, give each more of its "
            f"node with --ray_resources. Ray says: {error}"
        )
    return CaperaError(f"A worker failed. Ray says: {error}")
