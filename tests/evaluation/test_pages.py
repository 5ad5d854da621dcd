"""Tests the HTML pages by parsing them as a browser would. A stand-in writes the captions."""

import base64
import io
import json
import math
import re
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from PIL import Image

import capera_jax
from capera_jax import families
from capera_jax.annotations.records import Event, Example
from capera_jax.config.reading import read_settings
from capera_jax.data.layouts import Clips, Videos, clip_items, video_items
from capera_jax.evaluation import learning_curves, memory_maps
from capera_jax.evaluation.paper_scores import comparable_scores
from capera_jax.evaluation.summary import summary
from capera_jax.inference.captions import Caption
from capera_jax.inference.flight_page import MAX_FRAMES, flight_page
from capera_jax.metrics import meteor, published
from capera_jax.models.lanes import empty_lanes
from tests.support import footage, reference_dnc
from tests.support.commands import split_of
from tests.support.stand_ins import scorer

MARKUP = """<script>document.title = "a" & 'b'</script><img src=x> &amp; {{ 1 }} حريق 火事"""
WIDTH = 6


@dataclass
class Node:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return " ".join("".join(self._texts()).split())

    def _texts(self):
        for child in self.children:
            yield from child._texts() if isinstance(child, Node) else [child]

    def all(self, tag=None, **attributes):
        found = []
        for child in self.children:
            if isinstance(child, Node):
                wanted = {name.rstrip("_"): value for name, value in attributes.items()}
                matches = tag in (None, child.tag) and wanted.items() <= child.attributes.items()
                found += [child] * matches + child.all(tag, **attributes)
        return found

    def one(self, tag=None, **attributes):
        [node] = self.all(tag, **attributes)
        return node

    def rows(self):
        cells = [[c.text for c in tr.children if isinstance(c, Node)] for tr in self.all("tr")]
        return {row[0]: row[1:] for row in cells[1:]}

    def images(self):
        data = (base64.b64decode(img.attributes["src"].split(",")[1]) for img in self.all("img"))
        return [np.array(Image.open(io.BytesIO(one)).convert("RGBA")) for one in data]

    def frame_numbers(self):
        return [footage.number_of(image[..., :3]) for image in self.images()]

    def style(self, name):
        return float(re.search(rf"{name}:([\d.]+)", self.attributes["style"])[1])


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Node("", {})]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(node := Node(tag, dict(attributes)))
        if tag not in ("img", "meta"):
            self.open.append(node)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(page):
    parser = Parser()
    parser.feed(page)
    [root] = parser.open
    assert not root.all("script")
    for node in root.all():
        assert node.attributes.get("src", "data:").startswith("data:")
        assert node.attributes.get("href", "#").startswith("#")
    return root


def evaluate(output, config, split, layout, guesses, history=(), variables=None, **data):
    """Returns the scores and the report's HTML."""
    stand_in = scorer(
        output, config, split, layout, lambda _: np.zeros((64, 1)), lambda _: guesses, **data
    )
    output.mkdir(parents=True, exist_ok=True)
    (output / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in history))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "find_jar", lambda: None)
        scores = stand_in.evaluate(30, variables, output, report=True)
    return scores, (output / "report.html").read_text()


def clip_report(output, text="", media=footage.clip, config="demo", **options):
    """Of twelve clips, the first four are captioned rightly, four half so, and four wrongly."""
    truths = [f"a{n} b{n} c{n} d{n} {text}".strip() for n in range(12)]
    guesses = [*truths[:4], *(truth[:5] for truth in truths[4:8]), *[f"no {text}"] * 4]
    examples = [
        Example(f"{text}{n}", "", 0.3, (Event(0, 0.3, (truth,)),), f"{text}class{n // 4}")
        for n, truth in enumerate(truths)
    ]
    split = split_of(examples, media)
    layout = Clips(clip_items(examples, [1] * 12), lambda item: np.zeros(1))
    config = capera_jax.get_config(config)
    config.vlm.prompt = text or config.vlm.prompt
    return evaluate(output, config, split, layout, guesses, **options)


def dnc_report(output, context=True, text=""):
    """Returns the scores and page for a video with overlapping events, and the DNC's inputs."""
    config = capera_jax.get_config("demo_dnc")
    config.memory.update(controller=8, slots=5, slot_width=4, read_heads=2, context=context)
    spans = [(0, 4), (2, 7), (7, 10)]
    events = tuple(Event(*span, (f"truth {n} {text}",)) for n, span in enumerate(spans))
    examples = [Example("video", "", 10, events)]
    features = np.random.default_rng(0).standard_normal((10, WIDTH), np.float32)
    layout = Videos(video_items(examples, [10]), lambda item: features, WIDTH, 1)
    encoder, rng = families.choose(read_settings(config)).encoder(), np.random.default_rng(1)
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), empty_lanes(1, 1, 1, WIDTH))["params"]
    params = {
        name: rng.standard_normal(jax.tree.leaves(leaf)[0].shape, np.float32)
        for name, leaf in shapes.items()
    }
    scores, page = evaluate(
        *(output, config, split_of(examples), layout),
        guesses=[f"truth {n} guessed {text}" for n in range(3)],
        variables={"params": {"encoder": params}},
        feature_width=WIDTH,
        references={"test": [{"video": events}]},
    )
    return scores, page, (encoder, params, [features[start:end] for start, end in spans])


def flight_video(path, frames=100):
    path.write_bytes(footage.encode([footage.picture(n, 96, 54) for n in range(frames)]))
    return str(path)


def test_the_scores_on_the_page_are_those_in_the_file(tmp_path):
    section = parse(clip_report(tmp_path)[1]).one(id="scores")
    saved = json.loads((tmp_path / "scores" / "test.json").read_text())
    rows = section.rows()
    assert rows.pop("METEOR") == ["–", "–"]
    keys = "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider"
    assert [*rows.values()] == [[f"{saved[k]:.2f}", f"{saved['blind'][k]:.2f}"] for k in keys]
    assert "{:.2f} to {:.2f}".format(*saved["cider_interval"]) in section.text
    assert section.one("q").text == saved["blind"]["caption"]


def test_classes_average_to_the_whole_split(tmp_path):
    scores, page = clip_report(tmp_path)
    rows = parse(page).one(id="classes").rows()
    mean = rows.pop("Mean of 3 classes")
    assert [*rows] == ["class0", "class1", "class2"]
    counts, ciders, blind = np.array([row[:3] for row in rows.values()], float).T
    assert (counts.tolist(), ciders[0], ciders[2]) == ([4, 4, 4], 1000, 0)
    assert ciders.mean() == pytest.approx(scores["cider"], abs=0.01)
    assert blind.mean() == pytest.approx(scores["blind"]["cider"], abs=0.01)
    assert list(map(float, mean[1:3])) == pytest.approx([ciders.mean(), blind.mean()], abs=0.01)


def test_examples_are_ranked_and_show_their_own_frames(tmp_path):
    page, shown = parse(clip_report(tmp_path)[1]), {}
    for kind in ("best", "worst", "random"):
        for article in page.one(id=kind).all("article"):
            number = int(article.all("bdi")[0].text)
            assert article.frame_numbers() == [number] * 4
            assert article.one("li").text.startswith(f"a{number} ")
            shown.setdefault(kind, set()).add(number)
    assert (shown["best"], shown["worst"], len(shown["random"])) == (
        {0, 1, 2, 3},
        {8, 9, 10, 11},
        4,
    )


def test_an_unreadable_video_costs_only_its_frames(tmp_path):
    _, page = clip_report(tmp_path, media=lambda n: footage.clip(n) if n else tmp_path / "gone")
    first, second, *_ = parse(page).one(id="best").all("article")
    assert ("No such file" in first.text, first.images()) == (True, [])
    assert second.frame_numbers() == [1] * 4


@pytest.mark.parametrize(("config", "warned"), [("demo", True), ("timesformer", False)])
def test_random_weights_are_announced(config, warned, tmp_path):
    assert ("RANDOM" in parse(clip_report(tmp_path, config=config)[1]).one("header").text) == warned


def test_users_text_stays_text(tmp_path):
    page = parse(clip_report(tmp_path, MARKUP)[1])
    best = page.one(id="best").all("article")[0]
    assert best.one(class_="caption").text == best.one("li").text == f"a0 b0 c0 d0 {MARKUP}"
    assert [name.text for name in best.all("bdi")] == [f"{MARKUP}0", f"{MARKUP}class0"]
    assert MARKUP in page.one("details").text

    page = parse(flight_page([Caption(MARKUP.replace("/", ""), 0, 1, MARKUP, -1)]))
    assert page.one(class_="caption").text == page.one("a").attributes["title"] == MARKUP
    assert page.one("title").text == MARKUP.replace("/", "")


def test_the_paper_is_quoted_only_on_its_own_test_set(tmp_path):
    assert "Paper" not in parse(clip_report(tmp_path, name="capera")[1]).text
    absent = {"test": ["gone"] * (1391 - 12)}
    _, page = clip_report(tmp_path, config="timesformer", name="capera", left_out=absent)
    section = parse(page).one(id="scores")
    assert section.rows()["CIDEr-D"][2] == "61.05"
    assert published.CAPERA_CAVEAT in section.text
    assert "1,379 videos left out" in section.text
    maxvit, dnc = (families.choose(read_settings(name)) for name in ("maxvit", "dnc"))
    assert comparable_scores(maxvit, "capera", "test", 1391).scores["cider"] == 53.43
    assert comparable_scores(dnc, "activitynet", "test", 4917).scores["cider"] == 28.08
    packed = families.choose(read_settings("dnc_packed"))
    caveats = (
        comparable_scores(each, "activitynet", "test", 4917).caveat for each in (dnc, packed)
    )
    assert ["our changes" in caveat for caveat in caveats] == [False, True]
    assert "Table 5" in comparable_scores(dnc, "capera", "test", 1391).source
    assert "with context" in comparable_scores(maxvit, "activitynet", "test", 4917).source
    assert comparable_scores(maxvit, "capera", "val", 1391) is None
    assert comparable_scores(maxvit, "folder", "test", 1391) is None


def test_a_reference_that_several_people_wrote_is_listed_once(tmp_path):
    examples = [Example("a", "", 0.3, (Event(0, 0.3, ("a boat", "A ship", "a boat")),))]
    layout = Clips(clip_items(examples, [1]), lambda item: np.zeros(1))
    split, config = split_of(examples, footage.clip), capera_jax.get_config("demo")
    _, page = evaluate(tmp_path, config, split, layout, ["a car"])
    assert [item.text for item in parse(page).one(id="best").all("li")] == ["a boat ×2", "A ship"]


def test_a_long_history_is_drawn_small_and_true_to_its_axes(tmp_path):
    history = [{"step": step, "loss": 7 - step / 20_000} for step in range(1, 100_001)]
    history[49_999] |= {"val_cider": 42.0, "loss": math.nan}
    history += [{"step": 100_001, "loss": -0.01, "reward": 80.0}]
    figures = parse(clip_report(tmp_path, history=history)[1]).one(id="curves").all("figure")

    def read_off(figure):
        pairs = figure.one("polyline").attributes["points"].split()
        x, y = np.array([pair.split(",") for pair in pairs], float).T
        rule, tick = figure.all(class_="rule")[-1], figure.one(class_="axis").all("span")[-1]
        steps = x / tick.style("left") * float(tick.text.replace("k", "e3"))
        return steps, y / rule.style("bottom") * float(rule.text)

    (steps, losses), validation, reward = map(read_off, figures)
    assert len(steps) == learning_curves.MAX_POINTS
    np.testing.assert_allclose(losses, 7 - steps / 20_000, atol=1e-3)
    np.testing.assert_allclose([validation, reward], [[[50_000], [42]], [[100_001], [80]]], 1e-4)


def test_flat_and_absent_histories_are_no_trouble(tmp_path):
    assert not parse(clip_report(tmp_path)[1]).all(id="curves")
    [curve] = learning_curves.curves([{"step": 1, "loss": 0.0, "val_cider": None}], 1)
    assert curve.points == [[100, 0]]


def reference_accesses(encoder, params, events):
    """Returns each step's weights, from the NumPy DNC run on the video up to that step."""
    states = [
        reference_dnc.encode(encoder, params, [*events[:number], event[: step + 1]])[1]
        for number, event in enumerate(events)
        for step in range(len(event))
    ]
    return np.array([s[4] for s in states]), np.array([s[5].mean(0) for s in states])


@pytest.mark.parametrize(("context", "most"), [(True, 1024), (False, 7)])
def test_the_memory_pictures_are_the_reference_dncs_weights(context, most, tmp_path, monkeypatch):
    monkeypatch.setattr(memory_maps, "MAX_STEPS", most)
    scores, page, given = dnc_report(tmp_path, context)
    page = parse(page)
    section = page.one(id="memory")
    for image, weights in zip(section.images(), reference_accesses(*given), strict=True):
        expected = weights[:most].T / weights[:most].max()
        np.testing.assert_allclose(image[..., 3] / 255, expected, atol=0.003)
    assert ("the first 7 of 12 steps" in section.text) == (most == 7)

    bars = section.all(class_="bars")[0].all("a")
    places = [[bar.style(name) for name in ("left", "width", "lane")] for bar in bars]
    assert places == [[0, 40, 0], [20, 50, 1], [70, 30, 0]]
    assert not page.one(id="best").all("img")
    official = page.one(id="scores").all("table")[1].rows()
    assert official["BLEU-1"][0] == f"{scores['activitynet']['bleu_1']:.2f}"
    for on_true_segments in (scores["activitynet"], scores["blind"]["activitynet"]):
        assert on_true_segments.keys().isdisjoint({"precision", "recall", "f1"})
    assert "F1" not in summary(scores)


def test_a_flight_shows_each_caption_with_its_time_and_frames(tmp_path):
    video, photo = flight_video(tmp_path / "a.mp4"), tmp_path / "b.png"
    Image.fromarray(footage.picture(77, 40, 80)).save(photo)
    captions = [
        Caption(video, 0, 2, "take-off", -0.1),
        Caption(video, 2, 10, "a river", -0.2),
        Caption(str(tmp_path / "c.npy"), 3599.96, 3725.5, "features", -0.3),
        Caption(str(photo), 0, 0, "a bridge", -0.4),
    ]
    page = parse(flight_page(captions))
    articles = page.all("article")
    assert [a.one(class_="caption").text for a in articles] == [c.caption for c in captions]
    assert [a.frame_numbers() for a in articles] == [[2, 7, 12, 17], [30, 50, 70, 90], [], [77]]
    assert [t.text for t in page.all("time")] == ["0:00–0:02", "0:02–0:10", "1:00:00–1:02:05.5"]
    assert [articles[n].images()[0].shape[:2] for n in (0, 3)] == [(144, 256), (256, 128)]
    for bar in page.all("a"):
        assert bar.attributes["title"] in page.one(id=bar.attributes["href"][1:]).text
    assert "No frames" not in page.text


def test_a_long_flight_keeps_every_caption_and_spreads_its_frames(tmp_path):
    video = flight_video(tmp_path / "a.mp4")
    captions = [Caption(video, n / 100, (n + 1) / 100, f"view {n}", -1) for n in range(1000)]
    page = parse(flight_page(captions))
    numbers = page.frame_numbers()
    assert (len(page.all("article")), len(numbers)) == (1000, MAX_FRAMES)
    assert sorted(set(numbers)) == list(range(100))


def test_a_flights_page_shows_the_question_and_what_was_measured():
    answer = Caption("a.npy", 0, 1, "Yes.", -1, prompt=MARKUP, probability=0.934)
    text = parse(flight_page([replace(answer, height=0.0, camera="left", movers=())])).text
    assert MARKUP in text and "probability of yes 0.93" in text and "camera left · 0 m high" in text


def test_a_flights_page_names_no_folder(tmp_path):
    rows = [("a.mp4", 5), ("b.mp4", 5), ("c.png", 0)]
    page = flight_page([Caption(str(tmp_path / n), 0, end, "a road", -1) for n, end in rows])
    assert tmp_path.name not in page and all(name in page for name, _ in rows)


def test_a_flight_of_nothing_or_of_lost_files_is_still_a_page(tmp_path):
    assert "0 captions" in parse(flight_page([])).text
    lost = Caption(str(tmp_path / "caf\udce9.mp4"), 0, 5, "a road", -1)
    page = flight_page([lost, replace(lost, start=5, end=10)])
    assert parse(page.encode().decode()).text.count("No frames") == 2
