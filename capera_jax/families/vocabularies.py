"""Makes a model's vocabulary from its tokenizer and its training captions."""

from collections.abc import Iterable
from dataclasses import dataclass

from capera_jax.errors import InputError, first_few
from capera_jax.text import spelling
from capera_jax.text.vocabulary import WORDS, Vocabulary, read_vocabulary, word_vocabulary
from capera_jax.weights.tensors import TOKENIZER, locate

BERT = "google-bert/bert-base-uncased"  # The default, as in the CapERA paper.


@dataclass(frozen=True)
class VocabularySpec:
    """The tokenizer and the options from which a run makes its vocabulary."""

    tokenizer: str  # A hub id, a path or "words".
    min_word_count: int = 1
    trim: bool = False

    def make(self, training_captions: Iterable[str]) -> Vocabulary:
        """Extends the default tokenizer if it cannot spell the captions, and refuses any other."""
        if self.tokenizer == WORDS:
            return word_vocabulary(training_captions, self.min_word_count)
        whole = read_vocabulary(locate(self.tokenizer, TOKENIZER))
        # Only trimming reads the captions again, so only then are they all held.
        captions = list(training_captions) if self.trim else training_captions
        words = spelling.count_words(captions)
        if self.tokenizer.partition("@")[0] == BERT:  # It may be pinned to a commit.
            whole = spelling.extend_if_needed(whole, words)
        elif lost := spelling.misspelt(whole, words):
            examples = first_few([f"{word!r} becomes {back!r}" for word, back in lost], 3)
            raise InputError(
                f"The tokenizer {self.tokenizer} cannot spell the training captions: {examples}. "
                f"Use one for their language, or --config.decoder.tokenizer={BERT}, which gains "
                f"the pieces that it lacks, or --config.decoder.tokenizer={WORDS}."
            )
        return whole.trim(captions) if self.trim else whole
