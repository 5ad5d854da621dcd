"""`recall` against plain NumPy, and against `index` with `search`."""

import json
import statistics
from unittest import mock

import numpy as np
import pytest

import capera_jax
from capera_jax.catalogue.embedder_choice import open_embedder
from capera_jax.catalogue.records import CloseUp, Pictures
from capera_jax.data import event_embeddings
from capera_jax.errors import MediaError
from capera_jax.media.video import Video
from capera_jax.models.frozen import FrozenBackbone
from tests.support.cards import film
from tests.support.commands import finish, refused, render, searched_rows, start_hosts, succeed
from tests.support.search_sets import (
    SENTENCES,
    frame_vectors,
    unit,
    write_metadata,
    write_noise_photos,
)
from tests.support.siglip_files import write_siglip


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr("capera_jax.evaluation.retrieval.CLIPS_AT_ONCE", 3)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("retrieval")
    write_siglip(home / "siglip")
    return home


@pytest.fixture(scope="module")
def embedder(home):
    return open_embedder(str(home / "siglip"), str(home / "cache"))


@pytest.fixture(scope="module")
def photos(home):
    return write_metadata(home / "photos", write_noise_photos(home / "photos", 24))


def command(home, source, *more):
    data = "--config.data.name=folder", f"--config.data.source={source}"
    return "recall", f"--embedder={home}/siglip", f"--config.cache_dir={home}/cache", *data, *more


def recalled(*arguments):
    return json.loads(succeed(*command(*arguments), "--format=json").out)


def summarised(ranks):
    recalls = {f"recall_at_{k}": 100 * sum(r <= k for r in ranks) / len(ranks) for k in (1, 5, 10)}
    return pytest.approx(
        recalls | {"median_rank": statistics.median(ranks), "mean_rank": statistics.mean(ranks)}
    )


def by_sorting(similarity, owners):
    """The usual calculation, from a row of similarities to the clips for each caption."""
    to_video = [
        list(np.argsort(-row)).index(own) + 1 for row, own in zip(similarity, owners, strict=True)
    ]
    to_text = [
        [owners[caption] for caption in np.argsort(-column)].index(clip) + 1
        for clip, column in enumerate(similarity.T)
    ]
    return {"text_to_video": summarised(to_video), "video_to_text": summarised(to_text)}


def directions(scores):
    return {key: scores[key] for key in ("text_to_video", "video_to_text")}


def test_recall_on_photos_is_that_of_sorting_their_cosines(home, photos, embedder):
    images = np.concatenate(
        [frame_vectors(embedder, home / "photos" / r["file_name"]) for r in photos]
    )
    owners = [number for number, row in enumerate(photos) for _ in row["captions"]]
    texts = np.array([embedder.text(caption) for row in photos for caption in row["captions"]])
    scores = recalled(home, home / "photos")
    assert directions(scores) == by_sorting(texts @ images.T, owners)
    assert 0 < scores["text_to_video"]["recall_at_10"] < 100
    assert (scores["clips"], scores["queries"], scores["shared_queries"]) == (24, 48, 0)
    assert str(home) not in json.dumps(scores)


def test_a_second_call_from_python_runs_no_model(home, photos):
    first = recalled(home, home / "photos")
    fields = {"data.name": "folder", "data.source": home / "photos", "cache_dir": home / "cache"}
    with mock.patch.object(FrozenBackbone, "__call__", side_effect=AssertionError):
        assert capera_jax.recall(embedder=home / "siglip", overrides=fields) == first
    table = succeed(*command(home, home / "photos")).out.splitlines()
    assert table[3].split()[3:6] == [
        f"{first['text_to_video'][f'recall_at_{k}']:.1f}" for k in (1, 5, 10)
    ]


def test_clips_have_the_ranks_that_search_gives_them(home, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    film(clips / "cuts.mp4", "red", "blue", "green", seconds=4)
    film(clips / "plain.mp4", "yellow", seconds=7)
    film(clips / "two.mp4", "green", "yellow")
    render(clips / "cars.mp4", "red", "blue")
    render(clips / "car.mp4", "yellow")
    names = sorted(path.name for path in clips.iterdir())
    captions = {name: SENTENCES[number::5] for number, name in enumerate(names)}
    write_metadata(
        clips, [{"file_name": n, "split": "test", "captions": captions[n]} for n in names]
    )

    siglip = f"--embedder={home}/siglip", f"--config.cache_dir={home}/cache"
    succeed("index", clips, f"--output={tmp_path}/out", "--nocaptions", *siglip)
    hits = searched_rows(tmp_path / "out", "--top=100", *SENTENCES)
    assert len({hit["id"] for hit in hits}) > len(names)
    owners = [number for number, name in enumerate(names) for _ in captions[name]]
    similarity = [
        [
            max(h["score"] for h in hits if h["query"] == text and h["file"].endswith(f"/{name}"))
            for name in names
        ]
        for own in names
        for text in captions[own]
    ]
    assert directions(recalled(home, clips)) == by_sorting(np.array(similarity), owners)


def test_close_ups_come_back_from_the_cache_beside_their_own_frames():
    vectors = np.eye(7, dtype=np.float32)
    moments = [
        Pictures(np.array([1.0, 2.0]), vectors[:2], b"", [CloseUp(1.5, vectors[2])]),
        Pictures(np.array([4.0]), vectors[3:4], b"", []),
        Pictures(np.array([7.0]), vectors[4:5], b"", [*map(CloseUp, (6.5, 8.0), vectors[5:])]),
    ]
    np.testing.assert_equal(event_embeddings._unpack(event_embeddings._pack(moments)), moments)


def test_each_timed_event_is_a_clip_that_is_pooled_with_its_neighbours(home, embedder, tmp_path):
    video = film(tmp_path / "long.mp4", "red", "green", "blue", "yellow")
    spans = [(0, 2), (1, 5), (4, 4), (6, 8)]  # Two overlap, and one has no length.
    times = [[1], [2, 4], [4], [7]]
    rows = [
        {"file_name": video.name, "split": "val", "start": a, "end": b, "captions": SENTENCES[n::4]}
        for n, (a, b) in enumerate(spans)
    ]
    write_metadata(tmp_path, rows)
    frames = [frame_vectors(embedder, video, own) for own in times]
    context = unit(np.concatenate(frames).mean(axis=0))
    views = [unit(own + 2 * unit(unit(own.mean(axis=0)) + context)) for own in frames]
    texts = np.array([embedder.text(caption) for row in rows for caption in row["captions"]])
    similarity = np.array([(texts @ own.T).max(axis=1) for own in views]).T
    scores = recalled(home, tmp_path, "--split=val")
    assert directions(scores) == by_sorting(similarity, np.repeat(range(4), 16))


def test_a_file_of_queries_searches_only_the_videos_that_it_names(home, photos, embedder, tmp_path):
    named, texts = photos[3:15], SENTENCES[-12:]
    lines = [f"{row['file_name'][:-4]}\t{text}" for row, text in zip(named, texts, strict=True)]
    (path := tmp_path / "queries.tsv").write_text("\n".join(reversed(lines)))
    images = np.concatenate(
        [frame_vectors(embedder, home / "photos" / r["file_name"]) for r in named]
    )
    similarity = np.array([embedder.text(text) for text in texts]) @ images.T
    scores = recalled(home, home / "photos", f"--queries={path}")
    assert directions(scores) == by_sorting(similarity, range(12))
    assert (scores["clips"], scores["settings"]["queries"]) == (12, "file")
    path.write_text("test3.png\tred\nelsewhere.png\tblue")
    assert "elsewhere.png" in refused(*command(home, home / "photos", f"--queries={path}"))


def test_shared_and_long_captions_are_counted_and_never_flatter(home, tmp_path):
    rows = write_noise_photos(tmp_path, 4)
    write_metadata(tmp_path, [row | {"captions": ["red red red red red"]} for row in rows])
    scores = recalled(home, tmp_path)
    assert scores["text_to_video"] == summarised([1, 2, 3, 4])
    assert scores["video_to_text"] == summarised([4, 4, 4, 4])
    assert (scores["shared_queries"], scores["truncated_queries"]) == (4, 4)
    assert "cut short: 4" in succeed(*command(home, tmp_path)).out


def test_a_video_that_fails_late_is_left_out_only_if_asked(home, tmp_path):
    write_metadata(tmp_path, write_noise_photos(tmp_path, 5))
    read = Video.read

    def failing(video, *arguments):
        if video.name == "test1.png":
            raise MediaError("test1.png: damaged.")
        return read(video, *arguments)

    with mock.patch.object(Video, "read", failing):
        assert "cannot be read: test1.png: damaged." in refused(*command(home, tmp_path))
        scores = recalled(home, tmp_path, "--config.data.skip_bad")
    assert (scores["clips"], scores["queries"], scores["left_out"]) == (4, 7, 1)


def test_a_recipe_gives_its_data(home):
    flags = "--config=demo_dnc", "--config.data.examples=2", f"--config.cache_dir={home}/cache"
    scores = json.loads(succeed("recall", *flags, f"--embedder={home}/siglip", "--format=json").out)
    assert scores["settings"]["data"] == "synthetic"
    assert 6 <= scores["clips"] == scores["queries"] <= 10  # Two stories of three to five events.


def test_activitynets_format_gives_its_events_and_counts_the_missing_videos(home, tmp_path):
    events = {"duration": 4.5, "timestamps": [[2, 4.6], [0, 3]], "sentences": ["blue", "red"]}
    (tmp_path / "train.json").write_text(json.dumps({"v_a": events}))
    (tmp_path / "val_1.json").write_text(json.dumps(dict.fromkeys(["v_b", "v_c", "v_d"], events)))
    for name, colour in (("a", "green"), ("b", "red"), ("c", "yellow")):
        film(tmp_path / f"v_{name}.mp4", colour, "blue")
    (queries := tmp_path / "queries.tsv").write_text("v_b\tred\nv_c\tyellow\nv_d\tblue")
    for more, counts in (([], (4, 4, 1)), ([f"--queries={queries}"], (2, 2, 1))):
        scores = recalled(home, tmp_path, "--config.data.name=activitynet", *more)
        assert (scores["clips"], scores["queries"], scores["left_out"]) == counts


def test_supplied_features_are_refused_before_any_siglip_is_opened(home, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 3), np.float32))
    write_metadata(tmp_path, [{"file_name": "a.npy", "split": "test", "caption": "red"}])
    said = refused(*command(home, tmp_path), f"--embedder={tmp_path}/none")
    assert "needs videos or photos, and this data set supplies only features" in said


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--split=val", "no val split. Choose from test"),
        ("--split=all", "Choose train, val or test"),
        ("--config.encoder.weights=a/b", "takes its SigLIP from --embedder"),
        ("--config.data.examples=3", "only synthetic data is rendered"),
        ("--queries=none.tsv", "Cannot read none.tsv"),
    ],
)
def test_a_mistake_is_named(flag, said, home, photos):
    assert said in refused(*command(home, home / "photos", flag))


def test_two_hosts_share_the_work_and_agree_with_one(home, photos, tmp_path):
    arguments = *command(home, home / "photos"), f"--config.cache_dir={tmp_path}", "--format=json"
    leader, other = map(finish, start_hosts(*arguments))
    assert (json.loads(leader.out.splitlines()[-1]), "{" in other.out) == (
        recalled(home, home / "photos"),
        False,
    )
    assert len(list(tmp_path.glob("embeddings/*/*.shard"))) == 2
