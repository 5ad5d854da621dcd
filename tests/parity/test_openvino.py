"""The races against OpenVINO, on toy models. OpenVINO's side is checked against ours."""

import sys
from functools import partial

import numpy as np
import pytest

from benchmarks import openvino, openvino_encoder, vlm
from benchmarks.openvino_peer import graphs, tuning
from benchmarks.openvino_peer.race import verdict
from benchmarks.openvino_peer.runtime import Setting
from benchmarks.workload import random_clips
from capera_jax.config.reading import read_settings
from capera_jax.inference.opening import open_model
from tests.support.smolvlm_files import VISION, write_smolvlm


def test_openvino_gives_our_tokens_and_captions_and_a_rerun_converts_nothing(tmp_path, monkeypatch):
    fields = {"encoder.weights": write_smolvlm(tmp_path / "toy"), "cache_dir": tmp_path}
    loaded = open_model("smolvlm", fields | {"dtype": "float32", "decode.max_length": 12})
    others, clips = np.split(random_clips(7, 2, VISION["image_size"]), [2])
    make_peer = partial(openvino.Peer, loaded, clips, lambda: others[:, 0])
    peer = make_peer()
    captions, _ = vlm.ours(loaded)(clips)
    assert peer.exact_captions == captions
    assert len(set(map(len, captions))) > 1, captions

    monkeypatch.setattr(graphs.Graph, "_converted", None)
    figures = openvino.compare(loaded, clips, make_peer(), rounds=1)
    assert figures["cosine"] == pytest.approx(1, abs=1e-5)
    assert figures["same_as_float32"] == len(clips)
    assert figures["lossy_cosine"] < 1 - 1e-5
    assert not any(module for name, module in sys.modules.items() if "openvino_telemetry" in name)


def test_openvino_gives_our_timesformers_tokens(tmp_path):
    ours = {"width": 48, "layers": 2, "heads": 3, "hidden": 80, "image_size": 32}
    theirs = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3}
    theirs |= {"intermediate_size": 80, "image_size": 32}
    fields = {f"encoder.sizes.{name}": size for name, size in ours.items()}
    settings = read_settings("timesformer", fields | {"cache_dir": tmp_path, "dtype": "float32"})
    figures = openvino_encoder.compare(settings, count=2, rounds=1, **theirs)
    assert figures["cosine"] == pytest.approx(1, abs=1e-5)
    assert figures["lossy_cosine"] < 1 - 1e-5


@pytest.mark.parametrize(("latency", "mode"), [(1.5, "LATENCY"), (2.5, "THROUGHPUT")])
def test_the_fastest_setting_within_the_bound_is_chosen(latency, mode):
    trials = {
        Setting("float"): tuning.Trial(3, 1),
        Setting("int8"): tuning.Trial(1, 0.99),
        Setting("partly_int8"): tuning.Trial(2, 0.996),
    }
    measure = (trials | {Setting("partly_int8", mode="LATENCY"): tuning.Trial(latency, 0.996)}).get
    assert tuning.choose(measure, list(trials), 0.995) == Setting("partly_int8", mode=mode)


def test_a_processor_with_bfloat16_and_vnni_tries_both(monkeypatch):
    monkeypatch.setattr(tuning, "has_vnni", lambda: True)
    monkeypatch.setattr(tuning.ov.Core, "get_property", lambda *_: ["FP32", "BF16"])
    wanted = {Setting(), Setting("float", "bf16"), Setting("int8_weights", "f32", 32)}
    assert wanted | {Setting("int8", "bf16")} <= set(tuning.candidates(["int8"]))


def test_agreement_counts_tokens_up_to_the_first_difference():
    assert tuning.agreement([[1, 2, 3], [4, 9, 6, 7]], [[1, 2, 3], [4, 5, 6]]) == 4 / 5


@pytest.mark.parametrize(
    ("figures", "is_met"),
    [((1, 0.995, 1), True), ((0.99, 1, 1), False), ((2, 0.9949, 1), False), ((2, 1, 0.99), False)],
)
def test_the_target_needs_the_ratio_and_both_cosines(figures, is_met):
    assert verdict(*figures)["target_met"] is is_met
