import json
from pathlib import Path

import pytest

from capera_jax.errors import InputError, MediaError
from capera_jax.inference.segments import SegmentsFile
from capera_jax.media.spans import windows


def test_windows_cover_a_video_evenly():
    assert windows(16.5, 5) == [(0, 5.5), (5.5, 11), (11, 16.5)]
    assert windows(1, 5) == [(0, 1)]
    assert windows(90, 0) == [(0, 90)]
    assert windows(0, 5) == [(0, 0)]


@pytest.mark.parametrize(
    "content",
    [
        [[4, 9], [0, 4]],
        [{"start": 0, "end": 4}, {"start": "4", "end": "9.0"}],
        {"timestamps": [[0, 4], [9, 4]]},
        {"clip.mp4": [[0, 4], [4, 9]]},
        {"v_clip": {"timestamps": [[0, 4], [4, 9]], "sentences": ["a", "b"]}},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_segments_are_read_in_each_form(content, encoding, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(content), encoding=encoding)
    segments = SegmentsFile(tmp_path / "s.json").of(Path("videos/clip.mp4"))
    assert segments.within(8.5, Path("clip.mp4")) == [(0, 4), (4, 8.5)]


@pytest.mark.parametrize(
    "content", [[], [0, 4], [[0, 1, 2]], [[-1, 2]], ["04"], [["0:10", "0:20"]], None]
)
def test_unclear_segments_are_refused(content):
    with pytest.raises(InputError, match="in seconds"):
        SegmentsFile(content).of(Path("clip.mp4"))


def test_segments_that_miss_the_video_fail_only_that_file():
    with pytest.raises(MediaError, match="lists no segments"):
        SegmentsFile({"other": [[0, 1]]}).of(Path("clip.mp4"))
    with pytest.raises(MediaError, match="starts at 20 s"):
        SegmentsFile([[20, 30]]).of(Path("clip.mp4")).within(9, Path("clip.mp4"))


def test_a_feature_file_finds_its_videos_segments_despite_a_suffix():
    segments = SegmentsFile({"v_a": [[0, 1]], "v_a_2": [[0, 2]]})
    assert segments.of(Path("v_a_rgb.npy")).spans == [(0, 1)]
    assert segments.of(Path("v_a_2.mp4.npz")).spans == [(0, 2)]
    for other in ("v_a_3.npy", "v_a_3_rgb.npy", "v_a_rgb.mp4"):
        with pytest.raises(MediaError, match="lists no segments"):
            segments.of(Path(other))
