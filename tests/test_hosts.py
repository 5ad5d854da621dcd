"""Which machines start a job of several processes. JAX's start and the metadata are mocks."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest
from jax._src import cloud_tpu_init
from jax._src.clusters import cloud_tpu_cluster

from capera_jax import hosts

POD = {"TPU_WORKER_HOSTNAMES": "pod-0.pod,pod-1.pod"}


@pytest.fixture
def joins(monkeypatch):
    def joins(environment, metadata=None, tpu=True, platforms="tpu,cpu"):
        def ask(key):
            assert metadata is not None, "this machine has no metadata server"
            return (metadata[key], 200) if key in metadata else ("Not Found", 404)

        jax = mock.Mock(config=SimpleNamespace(values={"jax_platforms": platforms}))
        monkeypatch.setattr(hosts, "jax", jax)
        monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", ask)
        for module in (cloud_tpu_init, cloud_tpu_cluster):
            monkeypatch.setattr(module, "running_in_cloud_tpu_vm", tpu)
        with mock.patch.dict(os.environ, environment, clear=True):
            hosts.join(None, None, None)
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
    "no TPU": {"environment": POD, "tpu": False},
    "one Slurm task": {"environment": {"SLURM_STEP_NUM_TASKS": "1"}, "tpu": False},
}
TOGETHER = {
    "a pod of TPU VMs": {"environment": {}, "metadata": tpu_vm(4)},
    "slices of one TPU VM": {"environment": {}, "metadata": tpu_vm(1, slices=2)},
    "a pod in GKE": {"environment": POD},
    "a pod by addresses": {"environment": {"TPU_PROCESS_ADDRESSES": "pod-0:8471,pod-1:8471"}},
    "slices of one host in GKE": {
        "environment": {"TPU_WORKER_HOSTNAMES": "pod-0.pod", "MEGASCALE_NUM_SLICES": "2"}
    },
    "two Slurm tasks": {"environment": {"SLURM_STEP_NUM_TASKS": "2"}, "tpu": False},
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
