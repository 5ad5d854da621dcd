"""Slow work is done once, and again when it must be."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from capera_jax.data import index, tokens
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources import formats
from capera_jax.data.sources.formats import DataSpec
from capera_jax.evaluation import scorer
from capera_jax.storage import cache
from capera_jax.storage.cache import Cache
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training import self_critical
from tests.support.commands import CLIPS, ROOT, flags, logged, on_data, read, succeed
from tests.support.footage import clip


def forbid(monkeypatch, *places):
    for owner, name in places:
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} ran again"))


def never():
    pytest.fail("A stored result was made again.")


def test_a_result_is_kept_under_all_that_affects_it(tmp_path, monkeypatch):
    kept = Cache(tmp_path)
    assert kept.value("name", lambda: {"é\udc80": [0, 0.0]}, 1) == {"é\udc80": [0, 0.0]}
    assert json.dumps(kept.value("name", never, 1)["é\udc80"]) == "[0, 0.0]"
    assert kept.value("name", lambda: "other", 2) == "other"
    assert kept.scoped("a data set").value("name", lambda: "scoped", 1) == "scoped"
    monkeypatch.setattr(cache, "code_version", lambda *_: "edited")
    assert kept.value("name", lambda: "new code", 1) == "new code"
    monkeypatch.setattr(cache, "FORMAT", cache.FORMAT + 1)
    assert kept.value("name", lambda: "new format", 1) == "new format"


def test_a_result_with_any_damage_is_made_again(tmp_path):
    Cache(tmp_path).value("name", lambda: "right")
    (path,) = tmp_path.glob("derived/*")
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *(whole[:i] for i in range(len(whole))), whole + b"more"]:
        path.write_bytes(damaged)
        assert Cache(tmp_path).value("name", lambda: "again") == "again"
    assert Cache(tmp_path).value("name", never) == "again"


def test_mapped_arrays_are_aligned_checked_and_replaced_by_newer_code(tmp_path, monkeypatch):
    arrays = {"odd": np.arange(5, dtype=np.int8), "wide": np.ones((3, 7), np.float32)}
    for weights in ("these", "those"):
        Cache(tmp_path).mapped("weights", arrays.copy, [], weights)
    mapped = Cache(tmp_path).mapped("weights", never, [], "these")
    np.testing.assert_equal(mapped, arrays)
    assert [array.ctypes.data % 64 for array in mapped.values()] == [0, 0]
    del mapped

    for path in tmp_path.glob("weights/*"):
        path.write_bytes(path.read_bytes().replace(bytes(range(5)), bytes(5)))
    np.testing.assert_equal(Cache(tmp_path).mapped("weights", arrays.copy, [], "these"), arrays)
    before = set(tmp_path.glob("weights/*"))
    monkeypatch.setattr(cache, "code_version", lambda *_: "edited")
    Cache(tmp_path).mapped("weights", arrays.copy, [], "these")
    after = set(tmp_path.glob("weights/*"))
    assert len(after) == 2 and len(after & before) == 1


def test_a_folder_that_cannot_be_written_in_still_gives_results(tmp_path):
    (tmp_path / "file").touch()
    assert Cache(tmp_path / "file").value("name", lambda: 3) == 3


def test_the_cache_imports_none_of_the_training_libraries():
    code = "import sys, capera_jax.storage.cache; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"pyarrow", "tensorflow_datasets", "grain", "array_record", "h5py"} & {*imported}


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    splits = ["train"] * 4 + ["val", "test"]
    rows = [f"{n}.mp4,{split},clip {'of ' * n}number {n}" for n, split in enumerate(splits)]
    (folder / "metadata.csv").write_text("\n".join(["file_name,split,caption", *rows]))
    for n in range(len(splits)):
        (folder / f"{n}.mp4").write_bytes(clip(n))
    return folder


def test_a_second_run_lists_parses_tokenizes_and_counts_nothing(source, tmp_path, monkeypatch):
    fields = on_data(CLIPS, source) | {"cache_dir": tmp_path / "cache"}
    fields |= {"train.steps": 2, "self_critical.steps": 1, "decode.consensus": 2}
    command = ["--config=timesformer", *flags(fields)]
    succeed(*command, f"--workdir={tmp_path / 'cold'}")
    forbid(
        monkeypatch,
        *((formats, "list_folder"), (index.Index, "read"), (Vocabulary, "stream")),
        *((tokens.VocabularySpec, "make"), (scorer, "blind_caption"), (self_critical.Reward, "of")),
    )
    monkeypatch.delattr("capera_jax.decoding.consensus.document_frequencies")
    succeed(*command, f"--workdir={tmp_path / 'warm'}")
    assert logged(tmp_path / "warm") == logged(tmp_path / "cold")
    cold, warm = (read(tmp_path / run / "scores/test.json") for run in ("cold", "warm"))
    assert warm | {"seconds": 0} == cold | {"seconds": 0}
    assert read(tmp_path / "warm/training_captions.json")[1] == ["clip of number 1"]


def test_a_folder_is_listed_again_whenever_it_has_changed(source, tmp_path):
    def train():
        spec = DataSpec("folder", str(source), skip_bad=True)
        return list(prepare(spec, tmp_path / "cache").splits["train"].examples)

    first, metadata = train(), source / "metadata.csv"
    dates = metadata.stat()
    metadata.write_text(metadata.read_text().replace("clip number", "film number"))
    os.utime(metadata, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert train()[0].events[0].captions == ("film number 0",)
    (source / "0.mp4").unlink()
    assert train() == first[1:]
    (source / "0.mp4").write_bytes(clip(3))
    assert train()[0].digest == first[3].digest


def test_the_table_gives_each_caption_its_own_tokens(source, tmp_path, caplog):
    dataset = prepare(DataSpec("folder", str(source)), tmp_path / "cache")
    vocabulary = tokens.vocabulary_for(tokens.VocabularySpec("words"), dataset)
    table = tokens.tokenize(dataset, vocabulary, 5)
    for caption, ids in vocabulary.encode(dataset.splits["train"].captions()).items():
        assert table[caption] == ids[:6]
    assert "Captions of 2.mp4, 3.mp4 are" in caplog.text
    assert "max_tokens=7" in caplog.text
    frequent = tokens.vocabulary_for(tokens.VocabularySpec("words", min_word_count=2), dataset)
    assert len(frequent) == len(vocabulary) - 4
