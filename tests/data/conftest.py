import pytest

from capera_jax.data.datasets import DataSpec, prepare


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def load(source, tmp_path):
    return lambda name, **fields: prepare(DataSpec(name, str(source), **fields), tmp_path / "cache")
