import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer, models

from capera_jax.errors import InputError
from capera_jax.text.vocabulary import Vocabulary, read_vocabulary, word_vocabulary


def wordpiece():
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        *"a'-[]s",
        "##s",
        "man",
        "car",
        "park",
        "red",
        "sep",
    ]
    bert = BertWordPieceTokenizer({piece: id for id, piece in enumerate(pieces)})
    return Vocabulary(Tokenizer.from_str(bert.to_str()))


def byte_level():
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        ["a red car"] * 3, special_tokens=["<|endoftext|>"], show_progress=False
    )
    return Vocabulary(Tokenizer.from_str(bpe.to_str()))


BYTES = byte_level()


def round_trip(vocabulary, text):
    ids = vocabulary.encode([text])[text]
    assert (ids[0], ids[-1]) == (vocabulary.start, vocabulary.end)
    assert vocabulary.end not in ids[1:-1]
    return vocabulary.decode(ids)


@settings(derandomize=True, deadline=None)
@given(st.text() | st.just("a <|endoftext|> b"))
def test_any_text_survives_a_byte_level_tokenizer(text):
    assert round_trip(BYTES, text) == " ".join(text.split())


sentences = st.lists(st.text("abcé", min_size=1), min_size=1).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(sentences, min_size=1, max_size=4), st.text())
def test_a_word_vocabulary_spells_its_captions_and_has_ids_for_any_text(captions, text):
    vocabulary = word_vocabulary(captions)
    assert [round_trip(vocabulary, caption) for caption in captions] == captions
    start, *words, end = vocabulary.encode([text])[text]
    assert {start, end}.isdisjoint(words) and all(0 <= id < len(vocabulary) for id in words)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text(), min_size=1, max_size=4))
def test_trimming_keeps_the_pieces_of_its_captions_and_no_others(captions):
    trimmed = BYTES.trim(captions)
    used = {id for ids in trimmed.encode(captions).values() for id in ids}
    assert used == set(range(len(trimmed)))
    assert all(round_trip(trimmed, text) == " ".join(text.split()) for text in captions)


def test_wordpiece_rejoins_what_it_cut():
    assert round_trip(wordpiece(), " A man's red\ncar-parks") == "a man's red car-parks"
    assert round_trip(wordpiece(), "a [SEP] car") == "a [ sep ] car"


def test_words_come_from_training_and_rare_ones_are_never_spoken():
    vocabulary = word_vocabulary(["The man's car.", "the man's bus, the car"], min_count=2)
    assert round_trip(vocabulary, "THE man's car!") == "the man's car"
    assert vocabulary.encode(["bus"])["bus"][1] in vocabulary.suppressed_tokens
    assert vocabulary.end not in vocabulary.suppressed_tokens


def test_a_trimmed_vocabulary_is_stored_and_read_back(tmp_path):
    wordpiece().trim(["a red car", "a car"]).save(tmp_path / "vocabulary.json")
    trimmed = Vocabulary.load(tmp_path / "vocabulary.json")
    assert len(trimmed) == 5
    assert trimmed.encode(["red car"]) == {"red car": [0, 4, 3, 1]}
    assert round_trip(trimmed, "a red car") == "a red car"


def test_unusable_tokenizers_are_refused(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match="not a Hugging Face tokenizer"):
        read_vocabulary(tmp_path / "tokenizer.json")
    with pytest.raises(InputError, match="no start and end tokens"):
        Vocabulary(Tokenizer(models.WordLevel({"a": 0}, "a")))
