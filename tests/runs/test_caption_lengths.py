"""A recipe's limits on the length of captions follow the data, unless the user set them."""

import json

import numpy as np
import pytest

from capera_jax.runs.caption_lengths import LEARNT, WRITTEN, fit_lengths
from capera_jax.runs.config import dotted, read_settings
from capera_jax.runs.preparation import open_experiment
from capera_jax.runs.workdir import Workdir


def write_set(folder, lengths):
    """Returns the fields for a set whose captions have these numbers of words."""
    folder.mkdir()
    rows = []
    for number, length in enumerate(lengths):
        np.save(folder / f"{number}.npy", np.full(3, number, np.float32))
        rows.append({"file_name": f"{number}.npy", "split": "train", "text": "car " * length})
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"data.name": "folder", "data.source": folder, "cache_dir": folder.with_name("cache")}


@pytest.mark.parametrize(
    ("lengths", "chosen", "limits"),
    [
        ([9] * 19 + [80], {}, (60, 30)),
        ([9, 40], {}, (60, 41)),
        ([9, 80], {}, (81, 81)),
        ([9, 900], {}, (512, 512)),
        ([9, 80], {LEARNT: 50}, (50, 50)),
        ([9, 80], {WRITTEN: 20}, (81, 20)),
    ],
)
def test_limits_that_would_cut_many_captions_are_raised(lengths, chosen, limits, tmp_path):
    settings = read_settings("siglip", write_set(tmp_path / "set", lengths) | chosen)
    family = fit_lengths(*open_experiment(settings), chosen, Workdir(tmp_path / "run"))
    assert (dotted(family.settings)[LEARNT], dotted(family.settings)[WRITTEN]) == limits
