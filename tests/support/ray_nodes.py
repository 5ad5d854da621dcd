"""A Ray cluster on loopback, and workers with stand-in models that fail in the ways asked for."""

import contextlib
import errno
import json
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
import ray
from ray.cluster_utils import Cluster

from capera_jax.catalogue.cluster import connection, driver, worker
from capera_jax.catalogue.models import LoadedWeights, Models
from capera_jax.parallel.threads import cores
from tests.support.colour_models import colour_models

ROOT = Path(__file__).parents[2]
NOTED = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "PJRT_NPROC")
PLATFORMS = "cuda,cpu"  # A node has this, unless the driver chooses for its worker.
QUICK = {
    "health_check_period_ms": 1000,
    "prestart_worker_first_driver": False,
    "enable_worker_prestart": False,
}


class Nodes:
    """The head has room for one worker, and so has each node that is added."""

    def __init__(self):
        self._cluster = Cluster()
        self.add(include_dashboard=False, _system_config=QUICK)
        self.address = self._cluster.address

    def add(self, **options):
        with (
            connection.keeping_sigterm_handler(),
            mock.patch.dict(os.environ, JAX_PLATFORMS=PLATFORMS),
        ):
            return self._cluster.add_node(resources={"TPU": 0}, **options)

    def kill(self, node):
        """All of its processes end at once, as when a machine loses power."""
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._cluster.remove_node(node, allow_graceful=False)

    def close(self):
        self._cluster.shutdown()


@contextlib.contextmanager
def private_ray():
    """Keeps Ray on loopback, and its token and its logs out of the user's folders."""
    with tempfile.TemporaryDirectory() as home:  # pytest's paths are too long for a socket.
        settings = {"RAY_AUTH_TOKEN": os.urandom(16).hex(), "RAY_TMPDIR": home}
        settings["RAY_worker_niceness"] = "0"  # With Ray's 15, other tests would starve them.
        with (
            connection.loopback_only(),
            mock.patch.dict(os.environ, settings, PYTHONPATH=str(ROOT)),
        ):
            yield


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def calls(notes):
    """What the workers noted of each call to `analyse`."""
    path = notes / "calls"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def colour_workers(notes, before=lambda call: None, before_each=lambda: None):
    """Workers note each call that has plans in the folder `notes`, and then give it to `before`."""
    notes.mkdir(exist_ok=True)

    class ColourWorker(worker.Worker):
        def __init__(self, *arguments):
            colour_models(before_each).start()
            super().__init__(*arguments)

        def analyse(self, plans, recognised):
            call = {
                "files": [plan.copy.path.name for plan in plans],
                "node": ray.get_runtime_context().get_node_id(),
                "pid": os.getpid(),
                "cores": cores(),
                "environment": {name: os.environ.get(name) for name in NOTED},
            }
            if plans:
                with (notes / "calls").open("a") as file:
                    file.write(json.dumps(call) + "\n")
                before(call)
            return super().analyse(plans, recognised)

    return mock.patch.object(driver, "Worker", ColourWorker)


def unmount(suffix):
    """From now on, this process does not see the files with that suffix."""

    def stat(path, *arguments, original=os.stat, **options):
        if str(path).endswith(suffix):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return original(path, *arguments, **options)

    mock.patch("os.stat", stat).start()


def load_weights(digest):
    """From now on, this process says that it has a SigLIP with that digest."""
    weights = LoadedWeights({"weights": "siglip", "digest": digest})
    mock.patch.object(Models, "loaded_weights", return_value=weights).start()
