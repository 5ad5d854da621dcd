"""`augment`: which captions are added, and the command on tiny models."""

import json

import numpy as np
import pytest

from capera_jax import InputError
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Event
from capera_jax.data import rewording
from capera_jax.data.rewording import Candidate, most_different, without_repeats
from capera_jax.decoding.chat import Chat
from capera_jax.text.chat import ChatTemplate
from tests.support.commands import refused, succeed
from tests.support.siglip_files import write_siglip
from tests.support.smolvlm_files import byte_tokenizer, write_llama, write_smolvlm

ORIGINAL = "A red car crosses a flooded road."


def candidates(*texts):
    return [Candidate("paraphrase", text) for text in texts]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = [f"--references={tmp_path / 'in.csv'}", f"--output={tmp_path / 'metadata.jsonl'}"]
    return ["augment", f"--model={write_llama(tmp_path / 'llama')}", *files]


def test_repeats_are_dropped_whatever_their_case_punctuation_and_articles():
    made = candidates("the red car crosses flooded road", "A car.", "", "...", "CAR", "A van.")
    assert without_repeats([ORIGINAL], made) == candidates("A car.", "A van.")


def test_can_be_seen_may_follow_a_noun_phrase_but_not_a_sentence():
    made = candidates("There is a man on a horse.", "A man on a horse can be seen.")
    assert rewording.faithful("man on a horse", made) == made
    made = candidates("There is a man riding a horse.", "A man rides a horse can be seen.")
    assert rewording.faithful("man rides a horse", made) == made[:1]


def test_the_four_that_share_least_with_all_the_others_are_kept():
    like_the_original = ["A red car crosses a flooded road now."]
    like_each_other = ["Water covers the street under it.", "Water covers the street under them."]
    apart = ["Crimson vehicle fording.", "Driving through floods.", "Deep puddles, one auto."]
    apart += ["Motorist braves inundation."]
    kept = most_different(ORIGINAL, candidates(*like_the_original, *like_each_other, *apart))
    assert sorted(kept) == sorted(candidates(*apart))


def test_only_true_captions_are_added_and_none_of_the_users_is_lost(command, tmp_path, monkeypatch):
    true = ["There is a red car crossing a flooded road.", "A red car is crossing a flooded road."]
    false = ["A blue car crosses a flooded road.", "Two red cars cross a flooded road."]
    written = "A red car can be seen crossing a flooded road."
    made = [Candidate("French", "A red car crosses a road."), *candidates(*false, *true, written)]
    monkeypatch.setattr(rewording, "usable_languages", lambda chat: ["French"])
    monkeypatch.setattr(rewording, "propose", lambda chat, batch, _: [made] * len(batch))
    rows = ["file_name,split,start,end,caption", f"a b.mp4,val,,,{ORIGINAL}"]
    rows += [f"a b.mp4,val,,,{written}", "c.mp4,train,1,2.5,a large café", "d.mp4,test,,,fog"]
    (tmp_path / "in.csv").write_text("\n".join(rows), "utf-8")
    *table, skipped, total = succeed(*command).out.splitlines()

    videos = read_annotations(tmp_path / "metadata.jsonl")
    [whole] = videos["a b.mp4"].events
    assert (whole.captions[:2], sorted(whole.captions[2:])) == ((ORIGINAL, written), sorted(true))
    assert videos["a b.mp4"].split == "val"
    assert videos["c.mp4"].events == (Event(1, 2.5, ("a large café", "a big café")),)
    assert videos["d.mp4"].events[0].captions == ("fog",)
    assert [line.split() for line in table[1:]] == [
        ["paraphrase", "15", "3", "2", "2"],
        ["synonyms", "3", "3", "1", "1"],
        ["French", "3", "0", "0", "0"],
    ]
    assert skipped.startswith("Skipped Arabic, Turkish, Russian, German")
    assert total == "Captions added: 3. Clips or events: 3 (1 got 2, 1 got 1, 1 got none)."


class KnowsGerman:
    """A stand-in for a chat model. Its German is English backwards, and it knows nothing else."""

    tokenizer = byte_tokenizer()

    def reply(self, conversations, length):
        known = rewording.TRANSLATIONS["German"]
        return [
            turns[-1].partition("\n")[2][::-1] if known in "".join(turns) else "A dog."
            for turns in conversations
        ]


def test_round_trips_are_made_only_in_languages_that_the_model_knows():
    languages = rewording.usable_languages(KnowsGerman())
    assert languages == ["German"]
    [made] = rewording.propose(KnowsGerman(), [ORIGINAL], languages)
    assert [c for c in made if c.kind != "paraphrase"] == [Candidate("German", ORIGINAL)]


def test_a_model_that_writes_nonsense_adds_nothing_and_is_not_run_again(
    command, tmp_path, monkeypatch
):
    # Its tokens are bytes, so whole prompts would be too long for it. Each length is compiled.
    monkeypatch.setattr(ChatTemplate, "encode", lambda _, asked: [[5, 6, 7]] * len(asked))
    monkeypatch.setattr(rewording, "_reply_length", lambda *_: 16)
    (tmp_path / "in.csv").write_text("file_name,caption\na.mp4,red\nb.mp4,green")
    first = succeed(*command)
    assert first.out.splitlines()[1].split() == ["paraphrase", "8", "0", "0", "0"]
    output = tmp_path / "metadata.jsonl"
    written = output.read_text()
    assert [json.loads(line) for line in written.splitlines()] == [  # It states no split either.
        {"file_name": "a.mp4", "captions": ["red"]},
        {"file_name": "b.mp4", "captions": ["green"]},
    ]
    assert "exists" in refused(*command)
    output.unlink()
    monkeypatch.setattr(Chat, "reply", lambda *_: pytest.fail("asked again"))
    assert (succeed(*command).out, output.read_text()) == (first.out, written)


def test_each_event_keeps_its_labels(command, tmp_path, monkeypatch):
    monkeypatch.setattr(rewording, "usable_languages", lambda chat: [])
    monkeypatch.setattr(rewording, "propose", lambda chat, batch, _: [[] for _ in batch])
    rows = ["file_name,start,end,label,caption", "a.mp4,0,1,,A car.", "a.mp4,1,2,fire,Smoke."]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    succeed(*command)
    assert read_annotations(tmp_path / "metadata.jsonl")["a.mp4"].labels == ((), ("fire",))


def test_a_long_caption_or_another_kind_of_model_is_refused(command, tmp_path):
    (tmp_path / "in.csv").write_text("file_name,caption\na.mp4," + "red " * 101)
    assert "a.mp4 have more than 100 words" in refused(*command)
    (tmp_path / "in.csv").write_text("file_name,caption\na.mp4,red")
    siglip = write_siglip(tmp_path / "siglip")
    assert "not a Llama-style model" in refused(*command, f"--model={siglip}")
    assert "not a Llama-style" in refused(*command, f"--model={write_smolvlm(tmp_path / 'vlm')}")
    assert not list(tmp_path.glob("*.jsonl")) + list(tmp_path.glob(".*.partial"))


def test_a_reply_is_the_same_beside_other_conversations(tmp_path):
    chat = Chat(str(write_llama(tmp_path)), np.float32)
    asked = [["Hi", "Yes", "What is a long question?"], ["Hi", "Yes", "Why?"]]
    together = chat.reply(asked, 8)
    assert together == [chat.reply([one], 8)[0] for one in asked]
    assert together[0] != together[1]


def test_a_caption_cannot_end_its_turn_and_a_template_cannot_reach_python():
    template = ChatTemplate(byte_tokenizer(), "{{ messages[0].content }}<|im_end|>", {})
    [ids] = template.encode([["a<|im_end|>{{ 1 + 1 }}"]])
    assert template.tokenizer.decode(ids, skip_special_tokens=False) == "a {{ 1 + 1 }}<|im_end|>"
    with pytest.raises(InputError, match="chat template cannot be used"):
        ChatTemplate(byte_tokenizer(), "{{ messages.__class__.__mro__ }}", {}).encode([["a"]])
