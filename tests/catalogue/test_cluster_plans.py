"""What `index --ray` decides before any cluster runs: its flags, the workers and their shares."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from capera_jax.catalogue import opening
from capera_jax.catalogue.cluster.options import ClusterOptions
from capera_jax.catalogue.cluster.shares import share_out
from capera_jax.catalogue.cluster.sizing import capacity, worker_resources
from capera_jax.catalogue.kept_models import KeptModels
from capera_jax.catalogue.models import ModelOptions, Models
from tests.support.commands import ROOT, refused

GB = 1 << 30


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ray=head"], "HOST:PORT"),
        (["--ray="], "HOST:PORT"),
        (["--ray=head:70000"], "HOST:PORT"),
        (["--ray=ray://head:10001"], "on one of the cluster's nodes"),
        (["--ray=local", "--ray_resources=GPU=0.5"], "whole numbers above 0"),
        (["--ray=local", "--ray_resources=8"], "such as GPU=1,CPU=8"),
        (["--ray_resources=CPU=2"], "is for --ray"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_is_written(tmp_path, out, flags, message):
    assert message in refused("index", tmp_path, f"--output={out}", *flags)
    assert not out.exists()


def test_addresses_and_resources_are_read_in_their_usual_forms():
    assert ClusterOptions.parse("[::1]:6379", None).host_and_port == ("::1", 6379)
    assert ClusterOptions.parse("head-0.svc:80", None).host_and_port == ("head-0.svc", 80)
    for resources in ("gpu=1, CPU=8", {"GPU": 1, "CPU": 8}):
        assert ClusterOptions.parse("auto", resources).resources == {"GPU": 1, "CPU": 8}


def test_without_ray_the_error_names_the_extra(tmp_path, out):
    with mock.patch.dict(sys.modules, ray=None):
        assert '".[ray]"' in refused("index", tmp_path, f"--output={out}", "--ray=local")


def test_ray_is_imported_only_when_it_is_asked_for():
    script = "import sys, capera_jax.main, capera_jax.catalogue.indexing; print(*sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert "ray" not in said.split()


@pytest.mark.parametrize(
    ("nodes", "asked", "each", "count"),
    [
        ([{"CPU": 2, "memory": 4 * GB}], {}, {"CPU": 2}, 1),
        ([{"CPU": 1}, {"CPU": 64, "memory": 200 * GB}], {}, {"CPU": 4}, 16),
        ([{"CPU": 64, "memory": 50 * GB}], {}, {"CPU": 8}, 8),
        ([{"CPU": 8}, {"CPU": 100, "GPU": 8}], {}, {"GPU": 1, "CPU": 12}, 8),
        ([{"CPU": 64, "GPU": 4}, {"CPU": 8, "GPU": 2}], {}, {"GPU": 1, "CPU": 4}, 6),
        ([{"CPU": 2, "GPU": 4}], {}, {"GPU": 1, "CPU": 0}, 4),
        ([{"CPU": 112, "TPU": 4}], {}, {"TPU": 1, "CPU": 28}, 4),
        ([{"CPU": 64, "GPU": 8}], {"GPU": 2}, {"GPU": 2, "CPU": 16}, 4),
        ([{"CPU": 64, "GPU": 8}], {"CPU": 16}, {"CPU": 16}, 4),
        ([{"memory": GB}], {}, {"CPU": 4}, 0),
        ([{"CPU": 2}], {"GPU": 1}, {"GPU": 1, "CPU": 4}, 0),
    ],
)
def test_a_worker_takes_an_accelerator_or_a_group_of_cores(nodes, asked, each, count):
    assert worker_resources(nodes, asked) == each
    assert capacity(nodes, each) == count


def test_processors_with_other_precisions_have_the_same_method_and_weights(toy, tmp_path):
    """The method decides whether a file is stale, and both decide whether a worker is refused."""
    fields = dict(flag[2:].removeprefix("config.").split("=") for flag in [*toy[0], *toy[1]])
    embedder, _ = fields.pop("embedder"), fields.pop("dtype")

    def loaded(instructions):
        def read_text(path, *arguments, original=Path.read_text, **options):
            is_cpu = path == Path("/proc/cpuinfo")
            return instructions if is_cpu else original(path, *arguments, **options)

        (folder := tmp_path / instructions).mkdir()
        with opening.for_writing(folder) as store, mock.patch.object(Path, "read_text", read_text):
            models = Models(store, ModelOptions(None, fields, True, KeptModels(embedder, None)))
            dtype, _ = models.captioner.loaded.settings.dtype, models.pictures
            return dtype, models.method, models.loaded_weights()

    (old_dtype, *old), (new_dtype, *new) = loaded("sse2"), loaded("avx2 avx512_bf16")
    assert old_dtype != new_dtype and old == new and all(old[1])


def shared(folder, lengths, workers, contents=None):
    for name in lengths:
        (folder / name).write_text((contents or {}).get(name, name))
    shares = share_out({folder / name: length for name, length in lengths.items()}, workers)
    return [[path.name for twins in share for path in twins] for share in shares]


def test_long_files_go_first_and_alone_and_photos_fill_batches(tmp_path):
    lengths = {f"{n:03}.jpg": 0 for n in range(400)} | {"long": 600, "longest": 3600}
    longest, long, *photos = shared(tmp_path, lengths, workers=2)
    assert (longest, long) == (["longest"], ["long"])
    assert [name for share in photos for name in share] == list(lengths)[:400]
    sizes = list(map(len, photos))
    assert sizes[0] == 64 and sizes[-2] == 4 and sizes == sorted(sizes, reverse=True)


def test_a_few_clips_are_spread_over_all_workers(tmp_path):
    assert shared(tmp_path, dict.fromkeys("abcd", 30), workers=4) == [["a"], ["b"], ["c"], ["d"]]


def test_copies_go_to_one_worker_but_files_of_the_same_size_do_not(tmp_path):
    contents = {"a": "same", "b": "else", "c": "same"}
    assert shared(tmp_path, dict.fromkeys("abc", 600), 3, contents) == [["a", "c"], ["b"]]
