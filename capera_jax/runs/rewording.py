"""Other words for a caption, as CapERA's were made (Bashmal et al., section 2)."""

from collections.abc import Sequence
from typing import NamedTuple

from capera_jax.decoding.chat import Chat
from capera_jax.metrics.overlap import Sentence, bleu

PARAPHRASE, PARAPHRASES = "paraphrase", 8
SAMPLES, TEMPERATURE = 24, 0.8  # Samples repeat each other, so it takes more to find eight.
KEPT = 4
SLACK = 1.5  # A reply may be this much longer than its example leads one to expect.

# A small model needs an example to keep to the task, and to reply with the sentence alone.
EXAMPLE = "A dog runs on the beach."
TRANSLATIONS = {
    "Arabic": "كلب يركض على الشاطئ.",
    "French": "Un chien court sur la plage.",
    "Turkish": "Bir köpek sahilde koşuyor.",
    "Russian": "Собака бежит по пляжу.",
    "German": "Ein Hund läuft am Strand.",
    "Spanish": "Un perro corre por la playa.",
    "Chinese": "一只狗在海滩上奔跑。",
    "Hindi": "एक कुत्ता समुद्र तट पर दौड़ता है।",
}
PARAPHRASED = {
    "A dog runs along the beach at sunset.": "At sunset, a dog is running on the beach.",
    "Two women sit on a bench near a lake.": "There are two women seated on a bench by a lake.",
}
KINDS = (*TRANSLATIONS, PARAPHRASE)


class Candidate(NamedTuple):
    kind: str  # The language that it went through, or PARAPHRASE.
    text: str


def propose(chat: Chat, captions: Sequence[str]) -> list[list[Candidate]]:
    """For each caption, a round trip through each language, and the paraphrases."""
    longest = max(len(caption.split()) for caption in captions)

    def room(example: str) -> int:
        """In tokens. A word takes one in English, and in some scripts ten."""
        for_a_word = len(chat.tokenizer.encode(example).ids) / len(EXAMPLE.split())
        return round(SLACK * for_a_word * longest)

    def translate(texts: Sequence[str], into: str, example: str, answer: str) -> list[str]:
        ask = f"Translate into {into}:\n"
        return chat.reply([[ask + example, answer, ask + text] for text in texts], room(answer))

    proposed: list[list[Candidate]] = [[] for _ in captions]
    for language, example in TRANSLATIONS.items():
        there = translate(captions, language, EXAMPLE, example)
        back = translate(there, "English", example, EXAMPLE)
        for candidates, text in zip(proposed, back, strict=True):
            candidates.append(Candidate(language, text))

    ask = "Reword this sentence, and keep its meaning:\n"
    shown = [turn for plain, other in PARAPHRASED.items() for turn in (ask + plain, other)]
    conversations = [[*shown, ask + caption] for caption in captions]
    sampled = chat.sample(conversations, room(EXAMPLE), SAMPLES, TEMPERATURE)
    for caption, candidates, texts in zip(captions, proposed, sampled, strict=True):
        paraphrases = [Candidate(PARAPHRASE, text) for text in texts]
        candidates += without_repeats(caption, paraphrases)[:PARAPHRASES]
    return proposed


def without_repeats(original: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Case and punctuation make no difference, as they make none to the metrics."""
    seen, fresh = {"", Sentence(original).text}, []
    for candidate in candidates:
        if (words := Sentence(candidate.text).text) not in seen:
            seen.add(words)
            fresh.append(candidate)
    return fresh


def most_different(original: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those with the lowest BLEU-4 against all the others, the original among them."""
    sentences = {text: Sentence(text) for text in (original, *(c.text for c in candidates))}

    def score(candidate: Candidate) -> float:
        others = [sentence for text, sentence in sentences.items() if text != candidate.text]
        return bleu([(sentences[candidate.text], others)])[-1]

    return sorted(candidates, key=score)[:KEPT]
