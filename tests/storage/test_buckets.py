"""Our own I/O against a fake store that can neither append nor rename. Orbax is kept off it."""

import io
import shutil

import fsspec
import pytest
from etils.epath import backend

import capera_jax
from capera_jax.errors import InputError
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.storage import files, locks
from tests.support.commands import CLIPS, flags, logged, read, render, succeed


class Upload(io.BytesIO):
    """The object appears when it is closed."""

    closed = False

    def __init__(self, store, path):
        self.store, self.path = store, path

    def discard(self):
        self.truncate(0)

    def close(self):
        if not self.closed:
            self.store.objects[self.path], self.closed = self.getvalue(), True
            self.store.written.append(self.path)


class Store(fsspec.AbstractFileSystem):
    protocol, cachable = ("gs", "gcs"), False

    def __init__(self, **options):
        super().__init__(**options)
        self.objects, self.written = {}, []

    def ls(self, path, detail=True, **_):
        path, found = self._strip_protocol(path), {}
        for name in list(self.objects):
            if name == path or name.startswith(f"{path}/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                found[child] = {
                    "name": child,
                    "size": 0,
                    "type": "file" if child == name else "directory",
                }
        if not found:
            raise FileNotFoundError(path)
        return list(found.values() if detail else found)

    def _open(self, path, mode="rb", **_):
        assert mode in ("rb", "wb"), "a bucket cannot append"
        if mode == "wb":
            return Upload(self, path)
        if path not in self.objects:
            raise FileNotFoundError(path)
        return io.BytesIO(self.objects[path])

    def _rm(self, path):
        self.objects.pop(self._strip_protocol(path), None)

    def mv(self, *_, **__):
        pytest.fail("a bucket cannot rename")


@pytest.fixture
def store(monkeypatch, tmp_path):
    fake = Store()
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: fake)
    monkeypatch.setattr(files, "MIRROR", tmp_path / "mirror")
    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.1)
    return fake


@pytest.fixture
def toy(store):
    return ["--config=timesformer", *flags(CLIPS | {"cache_dir": "gs://bucket/cache"})]


def test_a_second_host_takes_the_data_and_features_from_the_bucket(store, toy, tmp_path):
    assert "12 to compute" in succeed("prepare", *toy).err
    assert not Store().dircache.use_listings_cache  # Or what other hosts write would not show.
    assert [name for name in store.written if "/datasets/" in name][-1].endswith("/index.json")
    shutil.rmtree(tmp_path / "mirror")
    second = succeed("prepare", *toy).err
    assert "12 cached, 0 to compute" in second
    assert "Preparing" not in second

    # An upload that was cut off has no marker, and so is not used.
    del store.objects[next(name for name in store.objects if name.endswith("/index.json"))]
    shutil.rmtree(tmp_path / "mirror")
    assert "Preparing" in succeed("prepare", *toy).err


def test_a_run_in_a_bucket_resumes_and_exports_as_one_on_a_disk(store, toy, tmp_path, monkeypatch):
    succeed(*toy, f"--workdir={tmp_path / 'disk'}")
    original = ModelFolder.__init__

    def with_checkpoints_on_disk(self, path):
        original(self, path)
        if str(path) == "gs://bucket/run":
            self.checkpoints = tmp_path / "checkpoints"

    monkeypatch.setattr(ModelFolder, "__init__", with_checkpoints_on_disk)
    succeed(*toy, "--workdir=gs://bucket/run", "--config.train.steps=3")
    shutil.rmtree(tmp_path / "mirror")  # As on the new host after a preemption.
    assert "Resuming from step 3" in succeed(*toy, "--workdir=gs://bucket/run").err
    succeed("evaluate", "--model=gs://bucket/run")
    succeed("export", "--model=gs://bucket/run", "--output=gs://bucket/model")

    files.copy(files.location("gs://bucket/run"), fetched := tmp_path / "fetched")
    assert logged(fetched) == logged(tmp_path / "disk")
    assert len(list(fetched.glob("tensorboard/*"))) == 2
    (again,) = fetched.glob("evaluations/*/predictions/test.json")
    assert read(again) == read(tmp_path / "disk/predictions/test.json")
    video = render(tmp_path / "clip.mp4", "red")
    models = [capera_jax.load(path) for path in ("gs://bucket/model", tmp_path / "disk")]
    assert models[0].caption(video) == models[1].caption(video)


def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(store):
    folder = files.location("gs://bucket/run")
    with locks.lock(folder), pytest.raises(InputError, match="Another run"), locks.lock(folder):
        pass
    assert not store.objects
    store.objects["bucket/run/.lock"] = b"a run that crashed"
    with locks.lock(folder):
        assert store.objects["bucket/run/.lock"] != b"a run that crashed"


def test_a_damaged_checkpoint_moves_without_a_rename(store):
    store.objects |= {"b/c/2/commit_success.txt": b"", "b/c/2/x/y": b"1", "b/c/4/x/y": b"2"}
    files.move(files.location("gs://b/c/4"), files.location("gs://b/damaged/4-1"))
    assert [name for name, content in store.objects.items() if content == b"2"] == [
        "b/damaged/4-1/x/y"
    ]


def test_a_failed_upload_leaves_the_old_object(store, tmp_path, monkeypatch):
    def interrupted(old, new, size):
        new.write(b"ha")
        raise KeyboardInterrupt

    store.objects["b/file"] = b"old"
    (tmp_path / "file").write_text("half")
    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    with pytest.raises(KeyboardInterrupt):
        files.copy(tmp_path / "file", files.location("gs://b/file"))
    assert store.objects == {"b/file": b"old"}
