"""A marker is planted in every path, and no byte of what is made to be shared may hold it."""

import contextlib
import shutil

import pytest
from huggingface_hub import constants as hub_constants
from tokenizers import Tokenizer, models, pre_tokenizers

import capera_jax
from capera_jax.config.privacy import WITHHELD, public_value
from capera_jax.storage.public_names import public_id
from tests.support.commands import (
    CLIPS,
    edited_record,
    flags,
    on_data,
    read,
    refused,
    render,
    succeed,
    write_vit,
)

MARKER = "acme"
COLOURS = ("red", "blue", "yellow")
TABLE = """from ml_collections import ConfigDict
def get_config():
    row = {"name": "one", "fields": {}, "paper": {"cider": 1.0}, "paper_weights": "K600"}
    return ConfigDict({"base": "timesformer", "rows": [row], "paper_data": ("custom data", 2)})"""


def leaking(*paths):
    files = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*"))]
    assert files
    return [file.name for file in files if file.is_file() and MARKER.encode() in file.read_bytes()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A sweep of one run, and its export. The metadata names each clip by its absolute path."""
    home = tmp_path_factory.mktemp(MARKER)
    (data := home / "acme_clips").mkdir()
    rows = ["file_name,caption,split"]
    for colour, split in zip(COLOURS, ("train", "test", "test"), strict=True):
        rows.append(f"{render(data / f'{colour}.mp4', colour)},a {colour} car,{split}")
    (data / "metadata.csv").write_text("\n".join(rows))
    words = ["[UNK]", "[CLS]", "[SEP]", "a", "car", *COLOURS]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (home / "acme/tokenizer").mkdir(parents=True)
    tokenizer.save(str(home / "acme/tokenizer/tokenizer.json"))
    (home / "table.py").write_text(TABLE)
    fields = toy(home) | {"decoder.tokenizer": "acme/tokenizer"}  # It looks like a hub id.
    write_vit(fields["encoder.weights"])
    with contextlib.chdir(home):
        succeed("sweep", "--config=table.py", "--workdir=sweep", *flags(fields))
    capera_jax.export(home / "sweep/one/seed0", home / "export")
    return home


def toy(home):
    fields = {"cache_dir": home / "acme_cache", "encoder.weights": home / "acme.safetensors"}
    return on_data(CLIPS, home / "acme_clips") | fields | {"train.steps": 1}


def test_a_runs_scores_report_tables_and_export_hold_no_path(home):
    run = home / "sweep/one/seed0"
    tables = list(home.glob("sweep/table.*"))
    assert not leaking(home / "export", run / "scores", run / "report.html", *tables)
    assert "ours has (private path)" in (home / "sweep/table.md").read_text()
    assert "blue.mp4" in (run / "report.html").read_text()
    assert read(run / "config.json")["config"]["data"]["source"] == str(home / "acme_clips")


def test_an_export_evaluates_once_it_is_told_where_the_data_lies(home, tmp_path):
    command = ["evaluate", f"--model={home / 'export'}", f"--output={tmp_path}"]
    command += flags({"cache_dir": home / "acme_cache"})
    assert "--config.data.source=DIR" in refused(*command)
    succeed(*command, f"--config.data.source={home / 'acme_clips'}")
    ours, theirs = (read(at / "scores/test.json") for at in (tmp_path, home / "sweep/one/seed0"))
    assert ours | {"seconds": 0} == theirs | {"seconds": 0}
    assert not leaking(tmp_path / "report.html")


def test_a_run_starts_from_an_export_and_does_not_say_where_it_lay(home, tmp_path):
    fields = toy(home) | {"train.start_from": home / "export"}
    capera_jax.train("timesformer", tmp_path / "run", overrides=fields)
    capera_jax.export(tmp_path / "run", tmp_path / "export")
    assert not leaking(tmp_path / "export", tmp_path / "run/report.html")
    assert "| Earlier run |" in (tmp_path / "export/README.md").read_text()


def test_exporting_an_export_of_an_earlier_release_cleans_it(home, tmp_path):
    old, run = shutil.copytree(home / "export", tmp_path / "old"), home / "sweep/one/seed0"
    shutil.copy(run / "training_captions.json", old)
    with edited_record(old) as stored:
        stored["config"] = read(run / "config.json")["config"]
    capera_jax.export(old, tmp_path / "new")
    assert leaking(old) and not leaking(tmp_path / "new")
    assert not (tmp_path / "new/training_captions.json").exists()


def test_an_export_without_its_backbone_asks_for_the_weights(home, tmp_path):
    model = shutil.copytree(home / "export", tmp_path / "model")
    (model / "backbone.safetensors").unlink()
    command = ["caption", f"--model={model}", home / "acme_clips/red.mp4"]
    assert "backbone.safetensors is missing" in refused(*command)
    succeed(*command, f"--config.encoder.weights={home / 'acme.safetensors'}")


def test_the_page_of_a_comparison_holds_no_path(home, tmp_path):
    ours = home / "sweep/one/seed0/predictions/test.json"
    perfect = home / "perfect.json"
    perfect.write_text(
        "{" + ", ".join(f'"{home}/acme_clips/{c}.mp4": "a {c} car"' for c in COLOURS[1:]) + "}"
    )
    command = ["compare", f"--predictions={ours}", f"--predictions={perfect}", "--split=test"]
    succeed(*command, f"--references={home / 'acme_clips'}", f"--output={tmp_path / 'page.html'}")
    assert not leaking(tmp_path) and "blue.mp4" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("field", "value", "shown"),
    [
        ("encoder.weights", "facebook/timesformer-hr-finetuned-k400", None),
        ("decoder.weights", "someone/downloaded", None),
        ("decoder.weights", "acme/gpt2", WITHHELD),
        ("decoder.tokenizer", "acme", WITHHELD),
        ("encoder.weights", "/acme/c3d.pickle", "c3d.pickle"),
        ("encoder.weights", "/data/c3d_acme.pickle", WITHHELD),
        ("train.start_from", "gs://acme/run", WITHHELD),
        ("vlm.prompt", "/ smoke and/or fire.Which", None),
        ("encoder.sizes.variant", "ViT-B/16", None),
        ("plugin.tables", ["acme/a.npy", "~/acme", r"C:\acme", 3], [*[WITHHELD] * 3, 3]),
    ],
)
def test_only_paths_are_withheld(field, value, shown, tmp_path, monkeypatch):
    (tmp_path / "models--someone--downloaded").mkdir()
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    assert public_value(field, value) == (shown or value)


def test_ids_keep_their_folders_within_the_data_and_stay_distinct_outside_it():
    assert public_id("test/a.mp4") == "test/a.mp4"
    outside = {public_id(f"{at}/a.mp4") for at in ("/acme/1", "/acme/2", "../acme", "C:/acme")}
    assert len(outside) == 4 and MARKER not in "".join(outside)
