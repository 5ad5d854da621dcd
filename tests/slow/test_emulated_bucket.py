"""Real gcsfs, Orbax and TensorStore against an emulated bucket, with TensorFlow installed."""

import json
import os
import signal
import socket
import subprocess
import sys
from http import HTTPStatus
from urllib.request import ProxyHandler, build_opener

import pytest
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from gcp_storage_emulator.storage import Storage

from capera_jax.storage import files
from tests.support.commands import (
    CLIPS,
    ROOT,
    assert_identical,
    finish,
    flags,
    logged,
    parameters,
    read,
    succeed,
)

RUN = ["--config=timesformer", *flags(CLIPS | {"train.steps": 6})]
IN_BUCKET = ["--workdir=gs://bucket/run", "--config.cache_dir=gs://bucket/cache"]
# What decides the last bits of a result.
ARITHMETIC = ("JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS", "PJRT_NPROC")

# As in a notebook, etils has looked for TensorFlow before we are imported.
CAPERA = """
import sys
from etils import epath
epath.Path(".").exists()

from capera_jax import main
from capera_jax.storage import locks
locks.BEAT_SECONDS = 1
main.run()
"""


class Bucket:
    """Only processes that it starts may use it: they alone are kept away from Google."""

    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        (folder / "installed/tensorflow").mkdir(parents=True)
        (folder / "installed/tensorflow/__init__.py").write_text("raise SystemExit('TensorFlow!')")

    def start(self, host, *arguments):
        """Little is inherited, and the home is empty, so there are no credentials to find."""
        environment = {
            "PATH": os.defpath,
            "HOME": str(self.folder / host),
            "PYTHONPATH": str(self.folder / "installed"),
            "JAX_PLATFORMS": "cpu",
            **{name: os.environ[name] for name in ARITHMETIC if name in os.environ},
            "HF_HUB_OFFLINE": "1",
            "STORAGE_EMULATOR_HOST": self.url,  # For gcsfs and google-cloud-storage.
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            # Without any one of these three, a client would ask the metadata server.
            "NO_GCE_CHECK": "true",  # google-auth, which Orbax calls for the kind of bucket.
            "GCSFS_NO_TELEMETRY": "1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",  # TensorStore.
        }
        return subprocess.Popen(
            [sys.executable, "-c", CAPERA, *map(str, arguments)],
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def download(self, folder):
        get = build_opener(ProxyHandler({})).open
        for item in json.load(get(f"{self.url}/storage/v1/b/bucket/o"))["items"]:
            files.write_bytes(folder / item["name"], get(item["mediaLink"]).read())
        return folder


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    def download_with_generation(request, response, storage):
        """Cloud Storage sends this header, and TensorStore needs it. The emulator leaves it out."""
        download(request, response, storage)
        if response.status != HTTPStatus.NOT_FOUND:
            found = storage.get_file_obj("bucket", request.params["object_id"])
            response["x-goog-generation"] = found["generation"]

    download = objects.download
    monkeypatch.setattr(objects, "download", download_with_generation)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address, port = probe.getsockname()
    with create_server(address, port, in_memory=True, default_bucket="bucket"):
        yield Bucket(f"http://{address}:{port}", tmp_path)


def test_a_run_killed_while_saving_resumes_on_a_new_host_and_ends_as_one_on_a_disk(
    bucket, tmp_path, monkeypatch
):
    def create_or_kill(storage, bucket_name, name, *content):
        if name == "run/checkpoints/4/commit_success.txt" and first.poll() is None:
            first.kill()
        else:
            create(storage, bucket_name, name, *content)

    create = Storage.create_file
    monkeypatch.setattr(Storage, "create_file", create_or_kill)
    first = bucket.start("first", *RUN, *IN_BUCKET)
    finish(first, -signal.SIGKILL)
    left = bucket.download(tmp_path / "left")
    assert files.names(left / "run/checkpoints") == {"2", "4"}
    assert (left / "run/.lock").exists() and files.names(left / "cache/compiled")

    said = finish(bucket.start("second", *RUN, *IN_BUCKET)).err
    assert "Resuming from step 2" in said
    assert "0 to compute" in said and "Preparing" not in said
    finish(bucket.start("third", "export", "--model=gs://bucket/run", "--output=gs://bucket/model"))

    disk, whole = tmp_path / "disk", bucket.download(tmp_path / "whole")
    succeed(*RUN, f"--workdir={disk}", f"--config.cache_dir={tmp_path / 'cache'}")
    run = whole / "run"
    assert logged(run) == logged(disk)
    assert_identical(parameters(run), parameters(disk))
    assert_identical(parameters(whole / "model", "best"), parameters(disk, "best"))
    assert read(run / "predictions/test.json") == read(disk / "predictions/test.json")
    assert files.names(run) == files.names(disk) - {".lock"}
    assert files.names(run / "checkpoints") == files.names(disk / "checkpoints")
    assert len(files.names(run / "tensorboard")) == 2
