import functools
import http.server
import json
import shutil
import threading
import zipfile

import pytest

from capera_jax.data.sources import capera
from capera_jax.errors import InputError
from tests.support.footage import clip
from tests.support.prepared import ids, shown

ERA = {"train": ("Tra", 0, 10), "test": ("Test", 100, 2)}  # Folder, first number, clips a class.


def write_era(source, captions_in=None):
    with zipfile.ZipFile(source / "ERA_Dataset.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("SingleFrames/Tra/Fire/Fire_001.png", b"")
        for split, (folder, first, count) in ERA.items():
            entries = []
            for label, space in (("Fire", " "), ("Flood", "")):
                for n in range(1, count + 1):
                    number, name = first + len(entries), f"{label}_{n:03}"
                    archive.writestr(f"Videos/{folder}/{label}/{name}{space}.mp4", clip(number))
                    annotation = {"English_caption": [f"shows {number}"]}
                    entries.append({"video_id": f"{name}.mp4", "annotation": annotation})
            path = (captions_in or source) / f"CapERA_DATASET_{split}.json"
            path.write_text(json.dumps({"ERA_caption": entries}))


def assert_captions_fit(dataset):
    for split in dataset.splits.values():
        for i, example in enumerate(split.examples):
            assert example.events[0].captions == (f"shows {shown(split, i)}",)


def test_capera_reads_the_archive_or_its_unpacked_folder(source, load):
    write_era(source)
    archived = load("capera")
    assert_captions_fit(archived)
    assert [len(split) for split in archived.splits.values()] == [18, 2, 4]
    assert ids(archived.splits["val"]) == ["Fire_010.mp4", "Flood_010.mp4"]
    assert [example.label for example in archived.splits["val"].examples] == ["Fire", "Flood"]

    shutil.unpack_archive(source / "ERA_Dataset.zip", source)
    (source / "ERA_Dataset.zip").unlink()
    assert load("capera").digest == archived.digest


def test_without_validation_all_of_train_is_used_from_the_same_copy(source, load, tmp_path):
    write_era(source)
    carved, whole = load("capera"), load("capera", validation=False)
    assert_captions_fit(whole)
    assert [len(split) for split in whole.splits.values()] == [20, 0, 4]
    assert whole.digest != carved.digest
    assert len(list(tmp_path.glob("cache/**/index.json"))) == 1


def test_damaged_archive_is_explained(source, load):
    write_era(source)
    path = source / "ERA_Dataset.zip"
    content = bytearray(path.read_bytes())
    content[content.index(b"Fire_003 .mp4") + 200] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"Tra/Fire/Fire_003 \.mp4: damaged in ERA_Dataset"):
        load("capera")
    path.write_bytes(content[:5000])
    with pytest.raises(InputError, match=r"cut off.*download it again"):
        load("capera")


def test_capera_captions_are_downloaded_once(source, load, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    write_era(source, captions_in=site)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(capera, "CAPTIONS_URL", f"http://127.0.0.1:{server.server_port}")
        path = site / "CapERA_DATASET_test.json"
        good = path.read_text()
        for spoil in (lambda: path.write_text("<html>Log in to the Wi-Fi</html>"), path.unlink):
            spoil()
            with pytest.raises(InputError, match=f"Cannot download .*test.json.* in {source}"):
                load("capera")
        path.write_text(good)
        assert_captions_fit(load("capera"))
        kept, _ = tmp_path.glob("cache/derived/download-*")
        whole = kept.read_bytes()
        for damaged in (whole[:-9], whole.replace(b"English", b"english")):
            kept.write_bytes(damaged)
            assert_captions_fit(load("capera"))
            assert kept.read_bytes() == whole
        shutil.rmtree(site)
        assert len(load("capera").splits["test"]) == 4
        server.shutdown()
