"""A trained toy model captions files and arrays, from its workdir or from an export."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import capera_jax
from tests.support.commands import (
    capera,
    flags,
    read,
    refused,
    render,
    succeed,
    write_vit,
)
from tests.support.opened import opened


def test_caption_sees_a_file_as_training_saw_it(workdir, tmp_path):
    model = opened(workdir)
    cached = np.stack([model.layout.read(item) for item in model.layout.items])
    for i in range(2):
        (tmp_path / f"{i}.mp4").write_bytes(model.split.media(i))
    captioner = capera_jax.load(workdir)
    np.testing.assert_allclose(captioner.features(tmp_path), cached, atol=1e-5, strict=True)
    captions, (texts, logprobs, _) = (
        captioner.caption(tmp_path),
        zip(*model.say(cached), strict=True),
    )
    assert tuple(caption.caption for caption in captions) == texts
    assert [caption.logprob for caption in captions] == pytest.approx(logprobs, abs=1e-5)
    assert abs(logprobs[0] - logprobs[1]) > 1e-4


def test_caption_goes_on_past_a_bad_file(workdir, tmp_path):
    video = render(tmp_path / "flight 1.MP4", "red", "blue")
    (tmp_path / "empty").mkdir()
    assert "no video or photo" in refused("caption", f"--model={workdir}", tmp_path / "empty")
    (tmp_path / "broken.mp4").touch()
    result = capera("caption", f"--model={workdir}", tmp_path, "--format=jsonl", "--window=2")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 3
    assert "broken.mp4" in result.err
    assert list(rows[0]) == ["file", "start", "end", "caption", "logprob", "camera", "movers"]
    assert (rows[0]["file"], rows[0]["start"], rows[-1]["end"]) == (str(video), 0, 4)


@pytest.mark.parametrize("search", [{"decode.beam_size": 3}, {"decode.consensus": 6}], ids=str)
def test_candidates_begin_with_the_caption_and_differ(workdir, search, tmp_path):
    video = render(tmp_path / "a.mp4", "red", "blue")
    captioner, spans = capera_jax.load(workdir, overrides=search), [(0, 2), (2, 4)]
    ranked = captioner.candidates(video, count=3, segments=spans)
    assert [first for first, *_ in ranked] == captioner.caption(video, segments=spans)
    assert [len({candidate.caption for candidate in span}) for span in ranked] == [3, 3]
    with pytest.raises(capera_jax.InputError, match="width is part of the trained model"):
        capera_jax.load(workdir, overrides={"decoder.width": 32})


def test_an_export_works_alone_after_it_is_moved(toy, tmp_path):
    (home := tmp_path / "home").mkdir()
    fields = {"cache_dir": home / "cache", "encoder.weights": write_vit(home / "vit.safetensors")}
    succeed(*toy, *flags(fields | {"decode.consensus": 3}), f"--workdir={home / 'run'}")
    video = render(tmp_path / "clip.mp4", "red")
    before, scores = (
        capera_jax.load(home / "run").caption(video),
        read(home / "run/scores/test.json"),
    )
    succeed("export", f"--model={home / 'run'}", f"--output={home / 'model'}")
    assert "not an empty folder" in refused("export", f"--model={home / 'run'}", f"--output={home}")
    model = (home / "model").rename(tmp_path / "moved")
    shutil.rmtree(home)

    assert capera_jax.load(model).caption(video) == before
    output = tmp_path / "scores"
    succeed("evaluate", f"--model={model}", f"--output={output}", f"--config.cache_dir={home}")
    assert read(output / "scores/test.json") | {"seconds": 0} == scores | {"seconds": 0}
    assert "train.start_from" in refused(*toy, f"--workdir={model}")
    (model / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(capera_jax.InputError, match="cut off or damaged"):
        capera_jax.load(model)
    (model / "vocabulary.json").unlink()
    with pytest.raises(capera_jax.InputError, match=r"vocabulary\.json"):
        capera_jax.load(model)


def test_arrays_are_captioned_as_the_files_that_hold_them(workdir, tmp_path):
    captioner = capera_jax.load(workdir)
    frames = np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    photos = captioner.caption(tmp_path)
    assert photos[0].logprob != photos[1].logprob
    assert captioner.caption([frames[0], tmp_path / "1.png"]) == [
        replace(photos[0], file="array 0"),
        photos[1],
    ]
    halves = captioner.caption(frames.repeat(10, axis=0), fps=5, segments=[(0, 2), (2, 9)])
    assert [caption.end for caption in halves] == [2, 4]
    assert [c.logprob for c in halves] == pytest.approx([c.logprob for c in photos], abs=1e-6)
    for wrong in (
        frames / 255,
        frames.transpose(0, 3, 1, 2),
        frames[:0],
        7,
        [None],
        b"x",
        "no.mp4",
    ):
        with pytest.raises(capera_jax.InputError):
            captioner.caption(wrong)
