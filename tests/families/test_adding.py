"""The family in the manual works when its file is put beside the others."""

import functools
import re

import pytest

import capera_jax
from capera_jax import families
from capera_jax.runs import config
from tests.commands import CLIPS, ROOT, flags, refused, render, succeed


@pytest.fixture
def added(tmp_path, monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "pooled.py").write_text(re.findall(r"(?s)```python\n(.*?)```", manual)[-1])
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    for owner, name in ((families, "by_group"), (config, "_schema")):
        monkeypatch.setattr(owner, name, functools.cache(getattr(owner, name).__wrapped__))


def test_one_file_adds_a_family(added, tmp_path):
    fields = CLIPS | {"cache_dir": tmp_path / "cache", "pooled.enabled": True, "pooled.width": 5}
    command = ["--config=timesformer", *flags(fields), f"--workdir={tmp_path / 'run'}"]
    assert "pooled.width is 0" in refused(*command, "--config.pooled.width=0")
    succeed(*command)
    video = render(tmp_path / "a.mp4", "red")
    assert capera_jax.load(tmp_path / "run").features(video).shape == (1, 1, 5)
