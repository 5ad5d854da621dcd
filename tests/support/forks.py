"""Commands in processes that are forked from one with the libraries imported, which saves seconds.

A fork shares its siblings' hash seed and skips the interpreter's shutdown. A test that turns on
either takes `commands.start`.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile

FORKS = multiprocessing.get_context("forkserver")
# Importing these starts no backend.
LIBRARIES = ["jax", "flax.linen", "optax", "orbax.checkpoint", "grain", "tensorflow_datasets"]
FORKS.set_forkserver_preload([*LIBRARIES, "av", "clu.metrics", "h5py", "pyarrow", "tensorboardX"])


class Fork:
    """Starts a command on so many simulated devices, and then acts as a `subprocess.Popen`."""

    def __init__(self, *arguments, devices=1):
        self.stdout, self.stderr = map(tempfile.NamedTemporaryFile, ("r", "r"))
        job = list(map(str, arguments)), devices, self.stdout.name, self.stderr.name
        self._process = FORKS.Process(target=_run, args=job, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout):
        self._process.join(timeout)
        with self.stdout, self.stderr:
            return self.stdout.read(), self.stderr.read()


def _run(arguments, devices, stdout, stderr):
    import jax

    from capera_jax.main import run

    gc.freeze()  # Or the collector would walk, and so copy, all that was inherited.
    gc.set_threshold(100_000)
    os.dup2(os.open(stdout, os.O_WRONLY), sys.stdout.fileno())
    os.dup2(os.open(stderr, os.O_WRONLY), sys.stderr.fileno())
    jax.config.update("jax_num_cpu_devices", devices)
    sys.argv = ["capera", *arguments]
    try:
        run()
    finally:
        jax.distributed.shutdown()  # As JAX does when the interpreter shuts down.
