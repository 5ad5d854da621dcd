"""The project's three goals for one H100, beside the figures of a run."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

COMPARISONS = {"at least": operator.ge, "at most": operator.le}
GOALS = (
    ("fine_tuning", "utilisation", "at least", 0.4),
    ("frozen", "minutes_for_50_epochs", "at most", 3),
    ("frames_to_text", "ratio", "at least", 2),
)


def verdicts(lines: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    for part, figure, bound, goal in GOALS:
        if (found := lines.get(part, {}).get(figure)) is None:
            outcome = "was not measured"
        else:
            verb = "meets" if COMPARISONS[bound](found, goal) else "misses"
            outcome = f"is {found}, which {verb} it"
        yield f"The goal for {part} on an H100 is {figure} {bound} {goal}. The figure {outcome}."
