"""Scores a finished run under an ablation for a sweep, and keeps the results in its workdir."""

import json
from dataclasses import dataclass, replace

from capera_jax.data.datasets import Dataset
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.evaluation.scorer import Scorer
from capera_jax.families.family import Family
from capera_jax.inference.model import LoadedModel
from capera_jax.parallel import hosts
from capera_jax.storage import checksums, files
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.run_folder import RunFolder
from capera_jax.weights.checkpoints import saved_steps


@dataclass(frozen=True)
class AblatedRun:
    """The results of one ablation of a run on one split, which lie in `ablations/<name>/`."""

    workdir: RunFolder
    name: str
    split: str

    @property
    def results(self) -> ResultFiles:
        """The files of the scores and the predictions."""
        return ResultFiles(self.workdir.path / "ablations" / self.name, self.split)

    def is_done(self) -> bool:
        """Returns whether the results are whole, and belong to the run's present scores."""

        def check() -> bool:
            try:
                marked = json.loads((self.results.folder / "finished").read_bytes())
            except (FileNotFoundError, ValueError):
                return False
            return marked == self._checksums()

        return hosts.on_leader(check)

    def lacks_checkpoint(self) -> bool:
        """Returns whether the checkpoint that the run was scored with has been deleted."""
        checkpoints = self.workdir.checkpoints
        return hosts.on_leader(lambda: self._scored_step() not in saved_steps(checkpoints))

    def score(self, family: Family, dataset: Dataset) -> None:
        """Scores the checkpoint that gave the run's own scores, under the ablation."""
        with self.workdir.lock():
            hosts.on_leader(self.workdir.check_files)
            loaded = LoadedModel(family, Vocabulary.load(self.workdir.vocabulary), self.workdir)
            step, variables = loaded.restore(hosts.on_leader(self._scored_step))
            scorer = replace(Scorer.of(loaded, dataset, self.split), ablation=self.name)
            scorer.evaluate(step, variables, self.results.folder, report=False)
            mark = self.results.folder / "finished"
            hosts.on_leader(lambda: files.write_json(mark, self._checksums()))

    def _scored_step(self) -> int | None:
        scores = ResultFiles(self.workdir.path, self.split).read_scores()
        return scores["settings"]["step"] if scores else None

    def _checksums(self) -> dict[str, str]:
        """Covers the run's own scores too, since those change whenever it is scored again."""
        own = [f"ablations/{self.name}/{kind}" for kind in ("scores", "predictions")]
        names = [f"{folder}/{self.split}.json" for folder in ("scores", *own)]
        return checksums.of_files(self.workdir.path, names)
