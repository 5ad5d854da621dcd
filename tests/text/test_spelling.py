"""Captions in any script come back from a run's vocabulary as they were written."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.config.settings import DecoderSettings
from capera_jax.errors import InputError
from capera_jax.families import vocabularies
from capera_jax.families.vocabularies import BERT, VocabularySpec
from capera_jax.text.vocabulary import Vocabulary, word_vocabulary
from tests.text.test_scripts import UNSPACED, WORDS
from tests.text.test_vocabulary import BYTES, round_trip, wordpiece

SYMBOLS = [
    "un café près de la forêt",
    "una señal en el río",
    "thuyền chạy trên sông",
    "قایق می\u200cرود",
    "a boat 🚤 and a fire 🔥",
    "a crew 👩🏽\u200d🚒 under a flag 🇳🇴 ❤\ufe0f 1\ufe0f\u20e3",
    "a sign says £ 5 or € 6 for ½ a day",
    "a car [red] (parked)",
]
CAPTIONS = [*SYMBOLS, *WORDS.values(), *UNSPACED, "a man’s car, 3.5 m - or so", "x" * 150]


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """Stands a small uncased WordPiece tokenizer in for BERT's and for any other but "bytes"."""
    folder = tmp_path_factory.mktemp("tokenizers")
    wordpiece().tokenizer.save(str(folder / "other"))
    BYTES.tokenizer.save(str(folder / "bytes"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            vocabularies, "locate", lambda n, _: folder / (n if n == "bytes" else "other")
        )
        yield


pytestmark = pytest.mark.usefixtures("tokenizers")


def stored(vocabulary):
    return Vocabulary.from_dict(vocabulary.to_dict())


@pytest.mark.parametrize("trim", [False, True])
def test_the_default_tokenizer_gives_back_captions_in_any_script(trim):
    spec = VocabularySpec(f"{DecoderSettings().tokenizer}@a-commit", trim=trim)
    for captions in [CAPTIONS, *([caption] for caption in CAPTIONS)]:
        vocabulary = stored(spec.make(iter(captions)))
        for caption in captions:
            assert round_trip(vocabulary, caption) == unicodedata.normalize("NFC", caption).lower()


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text(st.characters(categories=("Ll", "Lo", "Mn", "N", "P", "S", "Zs"))))
def test_the_default_tokenizer_loses_no_character(text):
    caption = f"é {unicodedata.normalize('NFC', text).lower()}".replace("##", "#")
    assert round_trip(VocabularySpec(BERT).make([caption]), caption) == " ".join(caption.split())


def test_english_keeps_berts_vocabulary_and_other_text_keeps_its_pieces():
    bert = wordpiece()
    assert VocabularySpec(BERT).make(["A man's red car-parks"]).digest == bert.digest
    extended = VocabularySpec(BERT).make(["a red car", "लाल गाड़ी", "लाल नाव"])
    assert (
        extended.spellings[: len(bert)] == bert.spellings
        and extended.suppressed_tokens == bert.suppressed_tokens
    )
    assert len(extended.encode(["लाल car"])["लाल car"]) == 2 + 2  # A frequent word is one piece.


@pytest.mark.parametrize("caption", ["a red cár", "a red car 🚗", "लाल गाड़ी"])
def test_a_chosen_tokenizer_that_cannot_spell_one_caption_is_refused(caption):
    captions = ["A red car"] * 300 + [caption]
    with pytest.raises(InputError, match=rf"cannot spell.*{caption.split()[-1]}.*tokenizer=words"):
        VocabularySpec("other").make(captions)
    assert VocabularySpec("other").make(captions[:-1]).digest == wordpiece().digest
    assert VocabularySpec("bytes").make(captions).digest == BYTES.digest


@pytest.mark.parametrize("caption", SYMBOLS)
def test_a_word_vocabulary_keeps_accents_emoji_and_signs(caption):
    assert round_trip(stored(word_vocabulary([caption])), caption) == caption


def test_a_stored_word_vocabulary_cuts_captions_as_it_did():
    earlier = word_vocabulary(["a # 5 boat"]).to_dict()
    del earlier["symbols"]
    assert round_trip(stored(Vocabulary.from_dict(earlier)), "a £5 boat 🚤") == "a # 5 boat"
