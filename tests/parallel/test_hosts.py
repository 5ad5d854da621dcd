"""Which machines start a job of several processes. JAX's start and the metadata are mocks."""

import ast
import io
import os
import sys
from types import SimpleNamespace
from unittest import mock
from urllib.error import HTTPError

import pytest

from capera_jax.errors import CaperaError, RunStopped
from capera_jax.parallel import hosts, tpu_hosts
from tests.support.commands import ROOT

POD = {"TPU_WORKER_HOSTNAMES": "pod-0.pod,pod-1.pod"}


@pytest.fixture
def joins(monkeypatch):
    def joins(environment, metadata=None, platforms="tpu,cpu", libtpu=True, busy=0):
        """JAX itself sets "tpu,cpu" where it finds a TPU. `busy` requests fail at first."""
        statuses = iter([503] * busy)

        def ask(request, timeout):
            assert metadata is not None, "this machine has no metadata server"
            assert request.get_header("Metadata-flavor") == "Google"
            folder, _, key = request.selector.rpartition("/")
            assert folder == "/computeMetadata/v1/instance/attributes"
            if (status := next(statuses, 200 if key in metadata else 404)) != 200:
                raise HTTPError(request.full_url, status, "", None, None)
            return io.BytesIO(metadata[key].encode())

        jax = mock.Mock(config=SimpleNamespace(values={"jax_platforms": platforms}))
        monkeypatch.setattr(hosts, "jax", jax)
        monkeypatch.setattr(tpu_hosts, "jax", jax)
        monkeypatch.setattr(tpu_hosts, "urlopen", ask)
        monkeypatch.setattr(tpu_hosts, "RETRY_SECONDS", 0)
        monkeypatch.setattr(tpu_hosts, "find_spec", lambda name: libtpu)
        with mock.patch.dict(os.environ, environment, clear=True):
            assert hosts.join(None, None, None) == jax.distributed.initialize.called
        return jax.distributed.initialize.called

    return joins


def tpu_vm(workers, slices=None):
    return {
        "agent-worker-number": "0",
        "worker-network-endpoints": ",".join(f"w:{i}:192.0.2.{i}" for i in range(workers)),
        "tpu-env": f"MEGASCALE_NUM_SLICES: '{slices}'" if slices else "TYPE: 'V6E'",
    }


ALONE = {
    "Kaggle": {"environment": {"TPU_PROCESS_ADDRESSES": "local"}},
    "one host in GKE": {"environment": {"TPU_WORKER_HOSTNAMES": "localhost"}},
    "a host set apart from its pod": {
        "environment": POD | {"TPU_PROCESS_ADDRESSES": "localhost:1"}
    },
    "told to ask for no metadata": {"environment": {"TPU_SKIP_MDS_QUERY": "1"}},
    "metadata that names no workers": {"environment": {}, "metadata": {}},
    "one TPU VM": {"environment": {}, "metadata": tpu_vm(1)},
    "the CPU of a pod's host": {"environment": POD, "platforms": "cpu"},
    "no TPU": {"environment": POD, "platforms": None},
    "any platform but no libtpu": {"environment": POD, "platforms": "", "libtpu": False},
    "one Slurm task": {"environment": {"SLURM_STEP_NUM_TASKS": "1"}, "platforms": None},
}
TOGETHER = {
    "a pod of TPU VMs": {"environment": {}, "metadata": tpu_vm(4)},
    "slices of one TPU VM": {"environment": {}, "metadata": tpu_vm(1, slices=2)},
    "a pod whose metadata is busy at first": {"environment": {}, "metadata": tpu_vm(4), "busy": 3},
    "a pod with any platform": {"environment": POD, "platforms": ""},
    "a pod in GKE": {"environment": POD},
    "a pod by addresses": {"environment": {"TPU_PROCESS_ADDRESSES": "pod-0:8471,pod-1:8471"}},
    "slices of one host in GKE": {
        "environment": {"TPU_WORKER_HOSTNAMES": "pod-0.pod", "MEGASCALE_NUM_SLICES": "2"}
    },
    "two Slurm tasks": {"environment": {"SLURM_STEP_NUM_TASKS": "2"}, "platforms": None},
}


@pytest.mark.parametrize("machine", ALONE)
def test_one_host_waits_for_no_others(machine, joins):
    assert not joins(**ALONE[machine])


@pytest.mark.parametrize("machine", TOGETHER)
def test_several_hosts_are_joined(machine, joins):
    assert joins(**TOGETHER[machine])


@pytest.mark.parametrize("backend", ["cpu", "gpu", "tpu"])
def test_only_hosts_on_cpus_do_without_the_compilation_cache(backend, monkeypatch):
    monkeypatch.setattr(hosts, "jax", jax := mock.Mock(default_backend=lambda: backend))
    hosts.join("127.0.0.1:1", 2, 0)
    turned_off = mock.call("jax_enable_compilation_cache", False) in jax.config.update.mock_calls
    assert turned_off == (backend == "cpu")


def test_a_pod_whose_metadata_stays_busy_is_not_taken_for_one_host(joins):
    with pytest.raises(CaperaError, match="set TPU_SKIP_MDS_QUERY=1"):
        joins({}, tpu_vm(4), busy=99)


def test_only_a_job_of_several_processes_needs_jaxs_private_client(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax._src.distributed", None)  # As if JAX had moved it.
    assert hosts.on_leader(lambda: "done") == "done"
    hosts.leave(1)
    monkeypatch.setattr(hosts.jax.distributed, "is_initialized", lambda: True)
    with pytest.raises(RunStopped, match="several processes on JAX"):
        hosts.gather(1)


def test_the_package_imports_nothing_else_of_jaxs_private_modules():
    private = [
        (path.name, ast.unparse(node))
        for path in (ROOT / "capera_jax").rglob("*.py")
        if "_src" in (source := path.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom) and "_src" in ast.unparse(node)
    ]
    assert private == [("hosts.py", "from jax._src.distributed import global_state")]
