"""Reads and writes the files that hold a split's predictions, scores and report."""

import json
from pathlib import Path
from typing import Any

from capera_jax.errors import damaged, first_few, refuse_if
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
        self._unscored = folder / "predictions" / f".{split}.unscored"

    def check(self) -> None:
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
        foreign = [path for path, ours in is_ours.items() if path.exists() and not ours]
        refuse_if(
            foreign,
            f"These are damaged, or `evaluate` did not write them: {first_few(foreign)}. {way_out}",
        )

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

    def keep_unscored(self, predictions: Any) -> None:
        """Saves the predictions in case a metric fails, unless earlier results would be lost."""
        if not self.scores.exists():
            files.write_together(
                {self._unscored: b"", self.predictions: files.as_json(predictions)}
            )

    def write(self, predictions: Any, found: Any, scores: Any, report: str | None) -> None:
        """Writes all the results together. `found` is None for a model without a localiser."""
        contents = {
            self.predictions: files.as_json(predictions),
            self.scores: files.as_json(scores),
        }
        if found:
            contents[self.found] = files.as_json(found)
        files.write_together(contents | ({self.report: report.encode()} if report else {}))
        if not found:
            self.found.unlink(missing_ok=True)  # An earlier model may have left it.
        self._unscored.unlink(missing_ok=True)
