import pytest

from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def load(source, tmp_path):
    return lambda name, **fields: prepare(DataSpec(name, str(source), **fields), tmp_path / "cache")
