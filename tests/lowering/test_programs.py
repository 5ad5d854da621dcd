"""What a TPU would be asked to run, for each structure of model at its full size.

tests/compile has the GPU's programs. The recipes that it leaves out are lowered for a GPU here.
"""

import functools
import re
from collections import Counter

import jax
import pytest

from capera_jax.nn.fused import MASKS_SINCE
from tests.support.programs import RECIPES, Programs, Target

TPU, TPUS, GPUS = Target("tpu"), Target("tpu", (2, 2, 2)), Target("cuda", (2, 2, 2))
# Another recipe has the structure of each of these, and sizes matter only to cuDNN and to a mesh.
RESIZED = ("base", "demo", "demo_dnc", "dnc_packed_rows", "timesformer_gpt2", "ucm_text_only")
RESIZED += ("smolvlm_500m", "uavic", "salads", "uca_dense", "msrvtt")
CASES = [(recipe, GPUS if recipe in RESIZED else TPU) for recipe in RECIPES]
CASES.remove(("smolvlm_pod_accumulated", TPU))
# Only attention asks about both the platform and the mesh, and this recipe has every kind of it.
CASES += [("timesformer_pod", TPUS)]
# The text-only model's nearest captions, and the augmentation's resampling.
FLOAT32_BY_DESIGN = {"models/text_only/model.py", "training/augment.py"}
# Kernels, and marks for the compiler. Any other call might go back to the host.
ON_THE_DEVICE = re.compile(
    r"__cudnn\$fmha\w+|cu_threefry2x32_ffi|mhlo\.(topk|erf)|Sharding|LayoutConstraint"
)
FORWARD, BACKWARD = "__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"
MASKED, MASKED_BACKWARD = "__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"

lowered = functools.cache(Programs)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "{}-{}".format(*case))
def programs(request):
    return lowered(*request.param)


def equations(jaxpr, looped=False):
    """Yields every primitive's name, and whether it is inside a loop."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        yield name, looped
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from equations(inner, looped or name in ("scan", "while"))


def kernels(program):
    return Counter(name for name, _ in program.calls if "cudnn" in name)


def test_the_large_products_are_bfloat16(programs):
    for program in programs.all:
        products = program.operations("stablehlo.dot_general", "stablehlo.convolution")
        assert products or program is programs.encoder  # Cached features may be the contexts.
        wide = [
            f"{source(product)}: {' x '.join(str(x.type) for x in product.operands)}"
            for product in products
            if {str(x.type.element_type) for x in product.operands} != {"bf16"}
            and source(product) not in FLOAT32_BY_DESIGN
            and not (programs.config.memory.enabled and is_exact(product))
        ]
        assert not wide


def is_exact(product):
    """Returns whether a product asks for full precision, as those of the DNC's memory do."""
    return "HIGHEST" in str(product.attributes["precision_config"])


def source(operation):
    """Returns the innermost file of the package in an operation's traceback."""
    return re.search(r'(?:capera_jax/)+([\w/]+\.py)"', str(operation.location))[1]


def test_nothing_calls_back_to_the_host(programs):
    for program in programs.all:
        assert not [name for name, _ in program.calls if not ON_THE_DEVICE.fullmatch(name)]
        transfers = (f"stablehlo.{name}" for name in ("send", "recv", "infeed", "outfeed"))
        assert not program.operations(*transfers)


def test_the_whole_state_is_donated(programs):
    donated = re.findall(r"tf\.aliasing_output|jax\.buffer_donor", programs.step.lowered.as_text())
    assert len(donated) == len(jax.tree.leaves(programs.state))


def test_a_gpu_fuses_long_attention_and_a_tpu_is_not_asked_to(programs):
    config, cuda = programs.config, programs.target.platform == "cuda"
    # The demos' frames have four patches; MaxViT has a bias, and C3D no attention.
    long = config.encoder.name in ("timesformer", "siglip") and not config.encoder.sizes
    backbone = cuda and (long or config.vlm.enabled)
    assert set(kernels(programs.backbone)) == ({FORWARD} if backbone else set())

    found, tuned = kernels(programs.step), backbone and not config.encoder.frozen
    assert (FORWARD in found, BACKWARD in found) == (tuned, tuned)
    # Self-critical training has one short caption in each row.
    packed = config.decoder.name == "transformer" and not config.self_critical.steps
    decoder = cuda and packed and jax.__version_info__ >= MASKS_SINCE
    # The Llama's one scanned layer is computed again in the backward pass.
    forward, backward = (2, 1) if config.vlm.enabled else (config.decoder.layers,) * 2
    assert (found[MASKED], found[MASKED_BACKWARD]) == (decoder * forward, decoder * backward)


def test_each_device_fuses_only_its_own_clips_and_heads():
    backbone = lowered("timesformer_gpt2", GPUS).backbone
    shapes = [call.operands[0].type.shape for name, call in backbone.calls if name == FORWARD]
    assert shapes == [[32 * 8, 197 + 1, 12 // 2, 64]]


def test_only_searching_loops_for_as_long_as_the_data_says(programs):
    """A `scan` has a static trip count. With a `while`, a GPU reports to the host at each turn."""

    def loops(program):
        return sum(name == "while" for name, _ in equations(program.jaxpr))

    assert loops(programs.step) == bool(programs.config.self_critical.steps)
    assert (loops(programs.backbone), loops(programs.search)) == (0, 1)


@pytest.mark.parametrize("target", [GPUS, TPU], ids=str)
def test_the_dnc_draws_its_dropout_outside_its_loops(target):
    found = set(equations(lowered("uca", target).step.jaxpr))
    assert ("random_bits", False) in found
    assert not {("random_bits", True), ("bitcast_convert_type", True)} & found
