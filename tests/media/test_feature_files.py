import numpy as np
import pytest

from capera_jax.errors import MediaError
from capera_jax.media.feature_files import read_features


def test_feature_file_is_read_or_explained(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(6, dtype=np.float16).reshape(1, 2, 3))
    assert read_features(path).tolist() == [[0, 1, 2], [3, 4, 5]]
    spoilers = {
        "cut off": lambda: path.write_bytes(path.read_bytes()[:-3]),
        r"shape \(2, 3, 4\)": lambda: np.save(path, np.ones((2, 3, 4))),
        r"shape \(1, 0\)": lambda: np.save(path, np.ones(0)),
        "not a plain array": lambda: np.save(path, np.array([{}])),
        "not a .npy file": lambda: path.write_text("1,2,3"),
        "No such file": path.unlink,
    }
    for cause, spoil in spoilers.items():
        spoil()
        with pytest.raises(MediaError, match=f"a.npy: .*{cause}"):
            read_features(path)
