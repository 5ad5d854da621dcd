import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.metrics.overlap import bleu, rouge_l
from capera_jax.text.cider import Cider, Sentence
from capera_jax.text.ptb import tokenize
from tests.support.ptb_cases import CASES

words = st.lists(st.sampled_from(["ant", "bee", "cow", "dog"]), min_size=1, max_size=80)


def sample(candidate, *references):
    return Sentence(candidate), [Sentence(text) for text in references]


@pytest.mark.parametrize(("text", "tokens"), CASES.items())
def test_tokens_are_the_java_tokenizers(text, tokens):
    assert " ".join(tokenize(text)) == tokens


@settings(deadline=None, database=None)
@given(st.text() | st.text("ab1|@:/.'-\n\r ()<>"))
def test_no_text_gives_a_token_with_a_line_break_or_meteors_separator(text):
    for token in tokenize(text):
        assert token.splitlines() == [token]
        assert "|||" not in token


def test_an_accent_gives_the_same_token_however_it_is_encoded():
    assert tokenize("cafe\u0301") == ["caf\xe9"]


def test_bleu_clips_repeats_to_the_most_in_any_one_reference():
    scores = bleu([sample("the the the the cat", "the cat sat on it", "the cat and the dog")])
    assert scores[:2] == pytest.approx([3 / 5, math.sqrt(3 / 5 * 1 / 4)])


def test_bleu_pools_counts_and_takes_the_shorter_of_two_equally_close_references():
    samples = [sample("ant bee cow", "ant bee", "ant bee cow dog"), sample("elk", "fox gnu hen")]
    assert bleu(samples)[0] == pytest.approx(3 / 4 * math.exp(1 - 5 / 4))


@settings(deadline=None, database=None)
@given(words, words)
def test_rouge_l_follows_the_longest_common_subsequence(ours, theirs):
    table = [[0] * (len(theirs) + 1) for _ in range(len(ours) + 1)]
    for i, a in enumerate(ours):
        for j, b in enumerate(theirs):
            table[i + 1][j + 1] = max(table[i][j] + (a == b), table[i][j + 1], table[i + 1][j])
    expected = 2.44 * table[-1][-1] / (len(ours) + 1.44 * len(theirs))
    assert rouge_l(*sample(" ".join(ours), " ".join(theirs))) == pytest.approx(expected)


def test_rouge_l_takes_precision_and_recall_from_different_references():
    assert rouge_l(*sample("ant bee", "ant", "ant bee cow")) == pytest.approx(1)


def test_cider_weighs_words_by_the_frequencies_of_another_corpus():
    cider = Cider.of([[Sentence(text)] for text in ("red car", "red bus", "red van", "blue car")])
    red, car, unseen = math.log(4 / 3), math.log(4 / 2), math.log(4)
    # Only "red" is shared, and saying it twice counts once.
    cosine = red * red / (math.hypot(2 * red, unseen) * math.hypot(red, car))
    expected = 10 * cosine / 4 * math.exp(-1 / 72)
    assert cider.score(*sample("red red tram", "red car")) == pytest.approx(expected)


def test_cider_is_ten_for_a_copy_and_averages_over_references():
    copy, other = "a boat crosses the lake", "two men dig"
    cider = Cider.of([[Sentence(copy)], [Sentence(other)]])
    assert cider.score(*sample(copy, copy)) == pytest.approx(10)
    assert cider.score(*sample(copy, copy, other)) == pytest.approx(5)


def test_an_empty_caption_scores_nothing():
    empty = sample("...", "a boat")
    assert bleu([empty]) == [0, 0, 0, 0]
    assert rouge_l(*empty) == 0
    assert Cider.of([empty[1], [Sentence("two men")]]).score(*empty) == 0
