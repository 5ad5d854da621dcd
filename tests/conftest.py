import gc
import logging
import os
import signal
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Also keeps JAX from looking for a TPU.
# Many tests, and the processes that they start, compile the same toy programs.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# For toy models, XLA's older code generator takes a third of the time. Later releases lack it.
if os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS") == "1" and version("jaxlib") == "0.10.1":
    os.environ["XLA_FLAGS"] = (
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )

import pytest

from benchmarks.data import DATA
from capera_jax.cli.messages import quieten_xla

quieten_xla()  # Importing JAX would set another level, which the commands that tests run inherit.

pytest_plugins = ["tests.support.toy_run"]

gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
# In the background SIGINT is ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip(f"no real data in {DATA}; set CAPERA_DATA")
    return DATA


@pytest.fixture
def warnings(caplog, monkeypatch):
    """The package's log, which the command line of an earlier test may have diverted."""
    monkeypatch.setattr(logging.getLogger("capera_jax"), "propagate", True)
    return caplog
