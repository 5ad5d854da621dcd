"""Quantises OpenVINO's graphs to int8 with NNCF."""

import contextlib
import sys

import nncf
import numpy as np
import openvino as ov

# These lose most in int8: the first and the last layer, attention, and each MLP's second layer.
SENSITIVE = r".*(patch_embedding|connector|scaled_dot|aten::matmul|fc2|\d\.output\.dense).*"


def of_weights(graph: ov.Model) -> ov.Model:
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_SYM)


def static(graph: ov.Model, inputs: np.ndarray, partly: bool, has_vnni: bool) -> ov.Model:
    """Quantises weights and activations, with SmoothQuant and with scales from these inputs."""
    # Without VNNI, sums of products overflow unless the weights keep to seven bits.
    overflow_fix = nncf.OverflowFix.DISABLE if has_vnni else nncf.OverflowFix.ENABLE
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix)
    if partly:
        advanced.smooth_quant_alphas.matmul = 0.5
    with contextlib.redirect_stdout(sys.stderr):
        return nncf.quantize(
            graph,
            nncf.Dataset(list(inputs[:, None])),
            subset_size=len(inputs),
            model_type=nncf.ModelType.TRANSFORMER,
            ignored_scope=nncf.IgnoredScope(patterns=[SENSITIVE] if partly else []),
            advanced_parameters=advanced,
        )
