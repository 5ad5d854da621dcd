"""Makes captions by back-translation and paraphrase, as CapERA did (Bashmal et al., section 2)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capera_jax.decoding.chat import Chat
from capera_jax.metrics.overlap import bleu
from capera_jax.text.cider import Sentence
from capera_jax.text.paraphrases import is_well_formed, keeps_facts, with_synonyms, wording

PARAPHRASE, SYNONYMS = "paraphrase", "synonyms"
MOST_ADDED = 4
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
# A language is used only if one of these comes back from it with its facts.
PROBES = (
    "Two men push a yellow boat under a wooden bridge.",
    "A girl throws a green ball to three white goats.",
)

# Asked for any paraphrase, a small model invents details. So each request names one change of
# form, and shows it on these examples. The first request makes a full sentence of a terse caption.
TERSE = (
    "crowd of guests seated at an old table in a kitchen with a stove",
    "two women sitting on a bench in a park covered with snow",
    "brown dog runs after a ball on a beach lined with boats and huts",
    "stone tower with a flag at the end of a valley",
)
WRITE_IN_FULL = "Write this as a full sentence."
FULL = (
    "A crowd of guests is seated at an old table in a kitchen with a stove.",
    "Two women are sitting on a bench in a park covered with snow.",
    "A brown dog is running after a ball on a beach lined with boats and huts.",
    "A stone tower with a flag at the end of a valley.",
)
FORMS = {
    'Begin this with "There".': (
        "There is a crowd of guests seated at an old table in a kitchen with a stove.",
        "There are two women sitting on a bench in a park covered with snow.",
        "There is a brown dog running after a ball on a beach lined with boats and huts.",
        "There is a stone tower with a flag at the end of a valley.",
    ),
    "Put the place first.": (
        "In a kitchen with a stove, a crowd of guests is seated at an old table.",
        "In a park covered with snow, two women sit on a bench.",
        "On a beach lined with boats and huts, a brown dog runs after a ball.",
        "At the end of a valley, there is a stone tower with a flag.",
    ),
    'Reword this with "can be seen".': (
        "A crowd of guests can be seen seated at an old table in a kitchen with a stove.",
        "Two women can be seen sitting on a bench in a park covered with snow.",
        "A brown dog can be seen running after a ball on a beach lined with boats and huts.",
        "A stone tower with a flag at the end of a valley can be seen.",
    ),
}


class Candidate(NamedTuple):
    """A rewording that may become a new caption."""

    kind: str  # The language that it went through, PARAPHRASE or SYNONYMS.
    text: str


def usable_languages(chat: Chat) -> list[str]:
    """Returns the languages through which the model can make a round trip."""
    trips = [(language, probe) for language in TRANSLATIONS for probe in PROBES]
    returned = zip(trips, _round_trips(chat, trips), strict=True)
    passed = {language for (language, probe), back in returned if keeps_facts(probe, back)}
    return [language for language in TRANSLATIONS if language in passed]


def propose(chat: Chat, captions: Sequence[str], languages: Sequence[str]) -> list[list[Candidate]]:
    """Returns, for each caption, a paraphrase in each form and a round trip in each language."""
    in_full = _paraphrases(chat, captions, WRITE_IN_FULL, zip(TERSE, FULL, strict=True))
    pairs = zip(captions, in_full, strict=True)
    sentences = [full if keeps_facts(caption, full) else caption for caption, full in pairs]
    replies = [(PARAPHRASE, in_full)]
    for request, answers in FORMS.items():
        examples = zip(FULL, answers, strict=True)
        replies.append((PARAPHRASE, _paraphrases(chat, sentences, request, examples)))
    for language in languages:
        replies.append((language, _round_trips(chat, [(language, text) for text in captions])))
    return [[Candidate(kind, texts[i]) for kind, texts in replies] for i in range(len(captions))]


def _paraphrases(
    chat: Chat, captions: Sequence[str], request: str, examples: Iterable[tuple[str, str]]
) -> list[str]:
    ask = f"{request} Keep every detail:\n"
    shown = [turn for plain, reworded in examples for turn in (ask + plain, reworded)]
    conversations = [[*shown, ask + caption] for caption in captions]
    return chat.reply(conversations, _reply_length(chat, captions, EXAMPLE))


def _round_trips(chat: Chat, trips: Sequence[tuple[str, str]]) -> list[str]:
    """Translates each text into the language that it is paired with, and back into English."""

    def request(into: str, example: str, answer: str, text: str) -> list[str]:
        return [f"Translate into {into}:\n{example}", answer, f"Translate into {into}:\n{text}"]

    languages, texts = zip(*trips, strict=True)
    foreign = chat.reply(
        [request(language, EXAMPLE, TRANSLATIONS[language], text) for language, text in trips],
        max(_reply_length(chat, texts, TRANSLATIONS[language]) for language in languages),
    )
    back = [
        request("English", TRANSLATIONS[language], EXAMPLE, text)
        for language, text in zip(languages, foreign, strict=True)
    ]
    return chat.reply(back, _reply_length(chat, texts, EXAMPLE))


def _reply_length(chat: Chat, captions: Sequence[str], example: str) -> int:
    """Returns the tokens to allow for the captions in the language of `example`.

    A word takes one token in English, and ten in some scripts.
    """
    tokens_per_word = len(chat.tokenizer.encode(example).ids) / len(EXAMPLE.split())
    return round(SLACK * tokens_per_word * max(len(caption.split()) for caption in captions))


def faithful(original: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the well-formed candidates that state the original's facts."""
    passed = [c for c in candidates if keeps_facts(original, c.text) and is_well_formed(c.text)]
    # "A man rides can be seen" is no sentence. Only a noun phrase may come before those words,
    # and the sign of one is that the model also wrote it, unchanged, after "there is".
    wordings = {candidate: wording(candidate.text) for candidate in passed}
    noun_phrases = {words[2:] for words in wordings.values() if words[:2] == ("there", "be")}
    return [
        candidate
        for candidate in passed
        if wordings[candidate][-3:] != ("can", "be", "seen")
        or wordings[candidate][:-3] in noun_phrases
    ]


def by_synonyms(original: str, candidates: Sequence[Candidate]) -> Candidate:
    """Puts synonyms into the first faithful candidate, or into the original if there is none."""
    texts = [candidate.text for candidate in faithful(original, candidates)]
    return Candidate(SYNONYMS, with_synonyms(texts[0] if texts else original))


def without_repeats(existing: Sequence[str], candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drops each candidate with the wording of an existing caption or of an earlier candidate."""
    seen, fresh = {(), *map(wording, existing)}, []
    for candidate in candidates:
        if (words := wording(candidate.text)) not in seen:
            seen.add(words)
            fresh.append(candidate)
    return fresh


def most_different(original: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the four with the lowest BLEU-4 against the other candidates and the original."""
    sentences = {text: Sentence(text) for text in (original, *(c.text for c in candidates))}

    def score(candidate: Candidate) -> float:
        others = [sentence for text, sentence in sentences.items() if text != candidate.text]
        return bleu([(sentences[candidate.text], others)])[-1]

    return sorted(candidates, key=score)[:MOST_ADDED]
