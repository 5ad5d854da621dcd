"""The loss on a split's references, in its scores and in the log of a run."""

import jax
import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import capera_jax
from capera_jax.annotations.records import Event
from capera_jax.evaluation import loss
from capera_jax.inference.opening import open_model
from capera_jax.inference.predictor import Predictor
from capera_jax.metrics import meteor
from capera_jax.text.vocabulary import Vocabulary
from tests.evaluation.test_pages import parse
from tests.support.commands import logged, read, succeed
from tests.support.opened import opened


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


def stepwise_loss(workdir):
    """Feeds each reference to the search's own step, a token at a time."""
    loaded, model, terms = open_model(workdir), opened(workdir), []
    step = jax.jit(lambda *inputs: loaded.model.apply(model.variables, *inputs, method="step"))
    for item in model.layout.items:
        context, _ = loaded.predictor.encode(model.variables, model.layout.read(item)[None])
        for tokens in loaded.vocabulary.stream(item.events[0].captions[:5]):
            state = loaded.model.apply(model.variables, context, 1, 32, method="start")
            for position, target in enumerate(tokens[1:]):
                logits, state = step(state, np.array([[tokens[position]]]), position)
                terms.append(-jax.nn.log_softmax(logits[0, 0])[target])
    return np.mean(terms)


def test_the_loss_is_the_mean_over_tokens_without_dropout(workdir, tmp_path, monkeypatch):
    expected = pytest.approx(stepwise_loss(workdir), rel=1e-4)
    assert read(workdir / "scores/test.json")["loss"] == expected
    monkeypatch.setattr(loss, "TOKENS_PER_SHARD", 1)
    assert capera_jax.evaluate(workdir, output=tmp_path)["loss"] == expected


def test_each_validation_logs_its_loss_and_the_report_draws_it(workdir):
    scores, losses = read(workdir / "scores/val.json"), logged(workdir, "val_loss")
    assert len(set(losses)) == len(logged(workdir, "val_cider")) == 2
    assert losses[scores["settings"]["step"] // 2 - 1] == pytest.approx(scores["loss"])
    curves = parse((workdir / "report.html").read_text()).one(id="curves")
    assert f"Validation loss last {losses[-1]:.2f}" in curves.text


def test_a_loss_that_fails_ends_no_run(toy, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(Predictor, "logprobs", fail)
    assert "loss is left out" in succeed(*toy, f"--workdir={tmp_path}").err
    assert (logged(tmp_path, "val_loss"), len(logged(tmp_path, "val_cider"))) == ([], 2)
    assert read(tmp_path / "scores/test.json")["loss"] is None


def test_pieces_that_a_trimmed_vocabulary_lacks_are_left_out_and_long_captions_cut():
    pieces = ["[UNK]", "[CLS]", "[SEP]", "a", "ship", "boat"]
    tokenizer = Tokenizer(models.WordPiece({p: n for n, p in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trimmed = Vocabulary(tokenizer).trim(["a boat"])
    events = [Event(0, 1, ("a ship", "a boat a boat"))]
    [tokens] = loss.reference_tokens(trimmed, events, 3)
    assert [[trimmed.spellings[id] for id in caption] for caption in tokens] == [
        ["[CLS]", "a", "[SEP]"],
        ["[CLS]", "a", "boat", "a"],
    ]
