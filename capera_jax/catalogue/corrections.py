"""Applies what people wrote to a video's moments, even if its events have since been cut anew."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from capera_jax.catalogue.records import MARKS, Correction, Moment
from capera_jax.errors import refuse_if
from capera_jax.media.spans import Span

LONGEST_CAPTION, LONGEST_NOTE = 1000, 10_000  # They are in characters.
_DENIED = re.compile(
    r"""
    [^,.;:!?\n]+ [:?] \s* (no | none | nothing) \s* (?= [,.;!\n] | $)  # Smoke? No.
    | \b (no (?! \.?\ ?\d) | not | nor | never | without | \w+n['\u2019]t) \b  # But not Gate No. 5
      (\ + (?! (and | but) \b) [\w'\u2019-]+){,5}  # What it denies is a few words of its clause.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def checked_correction(caption: str | None, note: str | None, mark: str | None) -> Correction:
    """Returns what a person wrote as it is stored, but with no span yet. A caption is one line."""
    refuse_if((caption, note, mark) == (None,) * 3, "Give a caption, a note or a mark to record.")
    refuse_if(
        mark not in (None, "", *MARKS),
        f'A mark is "confirmed" or "rejected", or "" for none, not {mark!r}.',
    )
    for name, text, longest in (
        ("caption", caption, LONGEST_CAPTION),
        ("note", note, LONGEST_NOTE),
    ):
        refuse_if(len(text or "") > longest, f"A {name} has at most {longest:,} characters.")
        refuse_if(
            re.search(r"[\0\ud800-\udfff]", text or ""),
            f"The {name} holds bytes that are not text.",
        )
    line = caption and " ".join(caption.split())
    return Correction(0, 0, line, note and "\n".join(note.strip().splitlines()), mark)


def moment_for(span: Span, moments: Sequence[Moment]) -> Moment:
    """Returns the moment that stands for a span: the one around its middle, or else the nearest."""
    start, end = span
    middle = (start + end) / 2

    def unlikeness(moment: Moment) -> tuple[float, float]:
        gap = max(moment.start - middle, middle - moment.end, 0)
        return gap, abs(moment.start - start) + abs(moment.end - end)

    return min(moments, key=unlikeness)


def corrected(moments: Sequence[Moment], corrections: Sequence[Correction]) -> list[Moment]:
    """Returns the moments with their corrections, which are given in the order they were made."""
    own = defaultdict[int, list[Correction]](list)
    for correction in corrections if moments else ():
        own[moment_for((correction.start, correction.end), moments).id].append(correction)
    return [_apply(own[moment.id], moment) if moment.id in own else moment for moment in moments]


def _apply(corrections: Sequence[Correction], moment: Moment) -> Moment:
    """If several events have become one, it has what was written of each."""
    span = moment.start, moment.end
    captions, notes, marks = (_current(corrections, x, span) for x in ("caption", "note", "mark"))
    if captions:
        moment = replace(moment, caption=" ".join(captions), logprob=None, corrected=True)
    mark = next((mark for mark in MARKS if mark in marks), "")
    return replace(moment, note="\n".join(notes), mark=mark)


def _current(corrections: Sequence[Correction], field: str, span: Span) -> list[str]:
    """Returns a field's texts in order of time, without those that a later one has replaced."""
    kept: list[Correction] = []
    for later in (one for one in corrections if getattr(one, field) is not None):
        if (later.start, later.end) == span:  # It was written of this very moment.
            kept = []
        kept = [*(earlier for earlier in kept if not _covers(later, earlier)), later]
    texts = (getattr(one, field) for one in sorted(kept, key=lambda one: one.start))
    return list(dict.fromkeys(filter(None, texts)))


def _covers(later: Correction, earlier: Correction) -> bool:
    return later.start <= (earlier.start + earlier.end) / 2 <= later.end


def without_denials(text: str) -> str:
    """Leaves out what a text says is not there, so that "fog, no smoke" speaks only of fog."""
    return _DENIED.sub("", text)
