"""Words in scripts other than Latin stay whole in the tokenizer and in the scores."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import capera_jax
from capera_jax.text.ptb import tokenize, tokenize_keeping_symbols
from capera_jax.text.vocabulary import Vocabulary, word_vocabulary

WORDS = {
    "Hindi": "नाव नदी में चलती है",
    "Tamil": "படகு ஆற்றில் செல்கிறது",
    "Bengali": "নৌকা নদীতে চলে",
    "Arabic": "قَارِب فِي النَّهْر",
    "Hebrew": "סִירָה בַּנָּהָר",
    "Russian": "ло́дка плывёт по реке",
    "Korean": "배가 강을 지나간다",
    "segmented Chinese": "小船 在 河上 行驶",
    "segmented Thai": "เรือ แล่น ใน แม่น้ำ",
}
UNSPACED = {
    "一艘DJI小船，在𠮷河。": "一 艘 dji 小 船 在 𠮷 河",
    "ボートが進む": "ボ ー ト が 進 む",
    "เรือแล่นในแม่น้ำ": "เ รื อ แ ล่ น ใ น แ ม่ น้ ำ",
    "红色的汽车 在路上行驶": "红 色 的 汽 车 在 路 上 行 驶",
}
any_text = st.text(st.characters(exclude_categories=())) | st.text(
    "".join([*WORDS.values(), *UNSPACED]) + "ab'.-1\u200c\u200d\x1b[m।"
)


@pytest.mark.parametrize("language", WORDS)
def test_words_stay_whole_in_tokens_and_in_a_vocabulary(language):
    text = unicodedata.normalize("NFC", WORDS[language])
    assert tokenize(f"{text}।") == tokenize(f"{text}؟") == text.split()
    vocabulary = word_vocabulary([text])
    assert vocabulary.decode(vocabulary.encode([text])[text]) == text


def test_joiners_do_not_part_a_word():
    assert tokenize("می\u200cرود ශ්\u200dරී") == ["میرود", "ශ්රී"]


@pytest.mark.parametrize("text", UNSPACED)
def test_text_without_spaces_is_cut_into_characters(text):
    assert tokenize(text) == UNSPACED[text].split()


def test_characters_are_spoken_without_spaces():
    vocabulary = word_vocabulary([text := "一艘小船在河上行驶"])
    assert len(vocabulary.encode([text])[text]) == 2 + 9
    assert vocabulary.decode(vocabulary.encode([text])[text]) == text


def test_a_stored_vocabulary_of_cut_words_still_cuts_them():
    """The words are those that release a9af83e made of this caption."""
    caption, words = "नाव में 小船।", ["न", "ा", "व", "म", "े", "ं", "小船", "।"]
    stored = word_vocabulary([]).to_dict()
    del stored["whole_words"]
    stored["tokenizer"]["model"]["vocab"] |= {word: id for id, word in enumerate(words, 3)}
    for vocabulary in (old := Vocabulary.from_dict(stored), Vocabulary.from_dict(old.to_dict())):
        assert vocabulary.encode([caption])[caption][1:-1] == [*range(3, 11)]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(any_text)
def test_any_text_gives_tokens_that_a_file_can_hold_in_either_normal_form(text):
    tokens = tokenize(text)
    assert all(token and " " not in token and token.encode() for token in tokens)
    assert not any(unicodedata.category(letter) == "Cc" for letter in "".join(tokens))
    assert tokenize(unicodedata.normalize("NFD", text)) == tokens


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text(st.characters(categories=("Lo", "Mn", "Mc", "Zs"), max_codepoint=0xFFFF)))
def test_no_letter_of_any_script_is_lost(text):
    def letters(text):
        return [c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) == "Lo"]

    assert letters("".join(tokenize(text))) == letters(text)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(any_text)
def test_a_word_vocabulary_knows_every_word_of_any_caption(text):
    vocabulary = word_vocabulary([text])
    words = vocabulary.encode([text])[text][1:-1]
    assert [vocabulary.spellings[id] for id in words] == tokenize_keeping_symbols(text)


def test_captions_with_no_word_in_common_score_nothing():
    predictions = {"a": "काली बिल्ली सोती थी।", "b": "लड़के गाना गाते थे।"}
    scores = capera_jax.score(predictions, {"a": "नाव नदी में चलती है।", "b": "खेत से धुआँ उठता है।"})
    assert [scores[key] for key in ("bleu_1", "rouge_l", "cider")] == pytest.approx([0] * 3)


def test_chinese_is_scored_by_characters_and_says_so(warnings):
    scores = capera_jax.score({"a": "一艘小船在湖上行驶"}, {"a": "一艘小船在河上行驶"})
    assert scores["bleu_1"] == pytest.approx(100 * 8 / 9)
    assert "scored by characters" in warnings.text


@pytest.mark.parametrize(
    "texts", [("红色的汽车 在路上", "红色的汽车在路上"), ("红色 的 汽车", "红色的汽车")], ids=str
)
def test_both_sides_are_cut_alike_wherever_either_has_spaces(texts, warnings):
    for ours, theirs in (texts, texts[::-1]):
        assert capera_jax.score({"a": ours}, {"a": theirs})["bleu_4"] == pytest.approx(100)
    assert "scored by characters" in warnings.text


def test_segmented_chinese_is_scored_by_words(warnings):
    scores = capera_jax.score({"a": "小船 在 湖上 行驶"}, {"a": "小船 在 河上 行驶"})
    assert scores["bleu_1"] == pytest.approx(75) and "by characters" not in warnings.text


def test_a_terminals_colour_codes_are_not_words():
    assert tokenize("\x1b[32ma bo\x1b[1;4mat\x1b[0m\x1b[K\x07") == ["a", "boat"]
