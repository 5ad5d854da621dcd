"""Reads and writes the files that hold a split's predictions, scores and report."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from capera_jax.errors import damaged, first_few, refuse_if
from capera_jax.evaluation.summary import ABLATIONS
from capera_jax.metrics.dense import without_detection
from capera_jax.storage import files

_IN_OUR_REPORTS = '<p class="note">Evaluation report</p>'


class ResultFiles:
    """The results of one split, in a workdir or in the output folder of `evaluate`."""

    def __init__(self, folder: Path, split: str) -> None:
        self.folder, self.split = folder, split
        self.predictions = folder / "predictions" / f"{split}.json"
        self.found = folder / "predictions" / f"{split}_dense.json"  # It has a localiser's events.
        self.scores = folder / "scores" / f"{split}.json"
        self.report = folder / "report.html"
        # Anyone's predictions look like ours, so this file marks ours until they have scores.
        # It lists the endings of any ablations' files, one to a line.
        self._unscored = folder / "predictions" / f".{split}.unscored"

    def ablated(self, ending: str) -> Path:
        """Returns the file of an ablation's predictions. `ending` is like "frozen_dense"."""
        return self.predictions.with_name(f"{self.split}_{ending}.json")

    def check(self, ablations: Iterable[str] = ()) -> None:
        """Refuses a folder in which someone else's file would be replaced."""
        way_out = "Choose another --output."
        refuse_if(self.folder.is_file(), f"{self.folder} is a file, not a folder. {way_out}")
        refuse_if(
            (self.folder / "checkpoints").exists(),
            f"Only `train` writes a workdir's own scores. {way_out}",
        )
        scores = self.read_scores() or {}
        is_ours = {
            self.predictions: bool(scores) or self._unscored.exists(),
            self.found: "dense" in scores,
            self.scores: bool(scores),
            self.report: not files.is_foreign(self.report, _IN_OUR_REPORTS),
        }
        own = self._own_endings()
        is_ours |= {self.ablated(e): e in own for name in ablations for e in _endings(name)}
        foreign = [path for path, ours in is_ours.items() if path.exists() and not ours]
        refuse_if(
            foreign,
            f"These are damaged, or `evaluate` did not write them: {first_few(foreign)}. {way_out}",
        )

    def _own_endings(self) -> set[str]:
        """Returns the endings of the ablations' files that an earlier evaluation wrote here."""
        scored = (self.read_scores() or {}).get("ablations", {})
        own = {e for name, row in scored.items() for e in _endings(name, "dense" in row)}
        if self._unscored.exists():
            own.update(self._unscored.read_bytes().decode(errors="replace").split())
        return own & {ending for name in ABLATIONS for ending in _endings(name)}

    def read_scores(self) -> dict[str, Any] | None:
        """Returns the stored scores, or None if there are none or they are not ours."""
        try:
            scores = json.loads(self.scores.read_bytes())
            if not scores["settings"].keys() >= {"protocol", "step"}:
                return None
            # Earlier releases stored a precision, a recall and an F1 for the true segments too.
            for row in (scores, scores.get("blind", {})):
                if "activitynet" in row:
                    row["activitynet"] = without_detection(row["activitynet"])
            return scores
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except (AttributeError, KeyError, TypeError, ValueError):  # The file is someone else's.
            return None

    def read_predictions(self) -> Any:
        """Returns the stored predictions, in COCO's format or in ActivityNet's."""
        try:
            return json.loads(self.predictions.read_bytes())
        except ValueError as error:
            raise damaged(self.predictions) from error

    def keep_unscored(self, predictions: Any, ablated: Mapping[str, Any] | None = None) -> None:
        """Saves the predictions in case a metric fails, unless earlier results would be lost."""
        if not self.scores.exists():
            endings = "\n".join(sorted(self._own_endings().union(ablated or ())))
            contents = self._contents(predictions, ablated)
            files.write_together({self._unscored: endings.encode()} | contents)

    def write(
        self,
        predictions: Any,
        found: Any,
        scores: Any,
        report: str | None,
        ablated: Mapping[str, Any] | None = None,
    ) -> None:
        """Writes all the results together.

        `found` is None for a model without a localiser. `ablated` holds the ablations'
        predictions, by the endings of their files.
        """
        outdated = self._own_endings().difference(ablated or ())
        contents = self._contents(predictions, ablated) | {self.scores: files.as_json(scores)}
        if found:
            contents[self.found] = files.as_json(found)
        files.write_together(contents | ({self.report: report.encode()} if report else {}))
        if not found:
            self.found.unlink(missing_ok=True)  # An earlier model may have left it.
        for ending in outdated:
            self.ablated(ending).unlink(missing_ok=True)
        self._unscored.unlink(missing_ok=True)

    def _contents(self, predictions: Any, ablated: Mapping[str, Any] | None) -> dict[Path, bytes]:
        others = {self.ablated(ending): own for ending, own in (ablated or {}).items()}
        by_path = {self.predictions: predictions} | others
        return {path: files.as_json(content) for path, content in by_path.items()}


def _endings(ablation: str, with_found_events: bool = True) -> list[str]:
    return [ablation, f"{ablation}_dense"] if with_found_events else [ablation]
