"""What XLA's GPU compiler makes of each distinct program at full size, for one H100 and for eight.

The budgets are about a fifth over what the compiler gives, so that they catch a change of ours.
"""

import functools
import re
from collections import Counter
from typing import NamedTuple

import jax
import pytest

from capera_jax.parallel.sharding import nbytes, nbytes_on_one_device
from capera_jax.training.hlo import traffic
from tests.support.programs import Programs, Target

ONE, DATA, FSDP, MIXED = (1, 1, 1), (8, 1, 1), (1, 8, 1), (2, 2, 2)
GB = 1e9


class Attention(NamedTuple):
    """Counts the runs of each cuDNN kernel in a call. For a search, only the prompt counts."""

    forward: int = 0
    backward: int = 0
    masked_forward: int = 0
    masked_backward: int = 0


class Case(NamedTuple):
    recipe: str
    part: str
    mesh: tuple[int, int, int]
    budget: float  # In GB on one device: the arguments, the temporaries and the results.
    attention: Attention

    def __str__(self):
        return f"{self.recipe}-{self.part}-{'x'.join(map(str, self.mesh))}"


def cases(recipe, part, budgets, attention=()):
    return [Case(recipe, part, mesh, gb, Attention(*attention)) for mesh, gb in budgets.items()]


# A rematerialised layer runs forward twice. MaxViT's attention has a bias, and is not fused.
CASES = [
    *cases("timesformer", "step", {ONE: 1.3, DATA: 1.1}, (0, 0, 4, 4)),
    *cases("timesformer_pod", "step", {ONE: 42, FSDP: 5.7}, (24, 12, 4, 4)),
    *cases("maxvit", "step", {ONE: 1.3, FSDP: 0.5}, (0, 0, 4, 4)),
    *cases("text_only", "step", {ONE: 1.1, DATA: 0.3}, (0, 0, 2, 2)),
    *cases("siglip_tuned", "step", {MIXED: 4.6}, (24, 24, 4, 4)),
    *cases("self_critical", "step", {FSDP: 0.6}),
    *cases("smolvlm", "step", {ONE: 1.1, DATA: 0.6}, (0, 0, 60, 30)),
    *cases("smolvlm_pod", "step", {FSDP: 20}, (54, 27, 48, 24)),
    *cases("smolvlm_pod_accumulated", "step", {ONE: 63}, (432, 216, 384, 192)),
    *cases("dense", "step", {ONE: 6.4, MIXED: 1.7}),
    *cases("timesformer", "backbone", {ONE: 1.5, DATA: 1.5}, (12,)),
    *cases("maxvit", "backbone", {ONE: 6.5, DATA: 6.5}),
    *cases("siglip", "backbone", {ONE: 1.2, DATA: 1.2}, (12,)),
    *cases("dnc", "backbone", {ONE: 1.7, DATA: 1.7}),
    *cases("untrained", "backbone", {ONE: 1.2, DATA: 1.2}, (12,)),
    *cases("smolvlm_pod", "encoder", {FSDP: 2.3}, (27,)),
    *cases("dense", "encoder", {DATA: 0.5}),
    *cases("dense", "localiser", {ONE: 0.9, DATA: 0.2}),
    *cases("self_critical", "search", {ONE: 0.5, FSDP: 0.4}),  # Four beams.
    *cases("siglip", "search", {ONE: 0.3, DATA: 0.2}),  # Samples.
    *cases("dnc", "search", {ONE: 0.2, DATA: 0.2}),
    *cases("untrained", "search", {ONE: 2.2, DATA: 1.2}, (0, 0, 32)),
    *cases("smolvlm_pod", "search", {FSDP: 18}, (0, 0, 24)),
    *cases("untrained", "chat", {ONE: 1.5}, (0, 0, 32)),
]
KERNELS = {
    "Softmax": "forward",
    "SoftmaxBackward": "backward",
    "ScaleBiasSoftmax": "masked_forward",
    "ScaleBiasSoftmaxBackward": "masked_backward",
}
# Any other call might go back to the host.
ON_THE_DEVICE = re.compile(r"\w*__cudnn\$.+|__cublas\$.+|__gpu\$TopK|.*cub.*", re.IGNORECASE)
# The augmentation's resampling, and the text-only model's nearest captions.
FLOAT32_BY_DESIGN = re.compile(r'op_name="[^"]*(\(augment\)|/encoder/dot_general)')


@functools.cache
def programs_of(recipe, mesh):
    if recipe == "untrained":  # As `caption` and `index` run by default.
        return Programs("smolvlm_500m", Target("h100", mesh), trained=False)
    return Programs(recipe, Target("h100", mesh))


def program_of(case):
    return getattr(programs_of(case.recipe, case.mesh), case.part)


def state_of(case):
    return programs_of(case.recipe, case.mesh).state


def memory(program):
    sizes = program.compiled.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


def called(instruction):
    target = re.search(r'custom_call_target="([^"]+)"', instruction.text)
    return target[1] if target else ""


def each(cases):
    """Keeps the tests of one recipe and mesh in one process, which then compiles them once."""
    group = pytest.mark.xdist_group
    marked = [pytest.param(case, marks=group(f"{case.recipe}{case.mesh}")) for case in cases]
    return pytest.mark.parametrize("case", marked, ids=str)


STEPS = [case for case in CASES if case.part == "step"]


@each(CASES)
def test_memory_is_within_the_budget(case):
    assert memory(program_of(case)) <= case.budget * GB


@each(CASES)
def test_long_attention_goes_through_cudnn(case):
    runs = Counter()
    for instruction in program_of(case).instructions:
        if kernel := called(instruction).partition("__cudnn$fmha")[2]:
            runs[KERNELS[kernel]] += instruction.runs
    assert Attention(**runs) == case.attention


@each(CASES)
def test_the_products_are_bfloat16(case):
    """The DNC's memory asks for exact products, and gets them."""
    hlo = program_of(case).hlo
    dtypes = dict(re.findall(r"(%[\w.-]+) = (\w+)\[", hlo))
    product = r" (?:dot|convolution|custom-call(?=.*__cublas))\((%[\w.-]+), (%[\w.-]+)(.*)"
    products = re.findall(product, hlo)
    wide = [
        re.findall(r'op_name="[^"]*', rest)
        for left, right, rest in products
        if (dtypes[left], dtypes[right]) != ("bf16", "bf16")
        and not ("highest" in rest.lower() and case.recipe == "dense")
        and not FLOAT32_BY_DESIGN.search(rest)
    ]
    assert products
    assert not wide


@each(CASES)
def test_nothing_goes_back_to_the_host_but_a_searchs_question_whether_to_go_on(case):
    program = program_of(case)
    run = program.instructions
    assert not {"send", "recv", "infeed", "outfeed"} & {x.opcode for x in run}
    assert not {name for name in map(called, run) if name and not ON_THE_DEVICE.fullmatch(name)}
    assert program.compiled.memory_analysis().host_temp_size_in_bytes == 0
    open_ended = {loop for x in run for loop in x.loops if loop.trips is None}
    searches = case.part in ("search", "chat") or case[:2] == ("self_critical", "step")
    assert len(open_ended) == searches


@each(STEPS)
def test_the_state_is_updated_in_place(case):
    sizes = program_of(case).compiled.memory_analysis()
    assert sizes.output_size_in_bytes - sizes.alias_size_in_bytes < 20_000  # What is logged.


@each([case for case in CASES if case.mesh == DATA and case.part not in ("step", "search")])
def test_devices_encode_their_own_rows_and_exchange_nothing(case):
    assert not traffic(program_of(case).instructions)


@each([case for case in STEPS if case.mesh == DATA])
def test_data_parallelism_sums_the_gradients_and_moves_little_else(case):
    trained, moved = state_of(case).variables["params"], traffic(program_of(case).instructions)
    parameters, table = nbytes(trained), nbytes(trained["decoder"].get("embedding"))
    # Some gradients are summed in bfloat16. A tied table's is summed for its input and its output.
    assert parameters / 2 <= moved.pop("all-reduce") <= 1.05 * parameters + table
    assert sum(moved.values()) < 0.25 * parameters


@each([case for case in STEPS if case.mesh == FSDP])
def test_fsdp_scatters_the_gradients(case):
    parameters = nbytes(state_of(case).variables["params"])
    moved = traffic(program_of(case).instructions)
    assert moved.get("reduce-scatter", 0) >= 0.95 * parameters / 2 / 8
    assert moved["all-reduce"] <= 0.02 * parameters  # Norms and biases are not sharded.


@each([case for case in STEPS if case.recipe.endswith("_pod") and case.mesh == FSDP])
def test_fsdp_gathers_a_stack_one_layer_at_a_time_in_bfloat16(case):
    variables = jax.tree.leaves_with_path(state_of(case).variables)
    stacks = [
        x
        for path, x in variables
        if re.search(r"'(layers|blocks)'", jax.tree_util.keystr(path)) and "fsdp" in x.sharding.spec
    ]
    gathers = [x for x in program_of(case).instructions if x.collective == "all-gather"]
    in_loops = sum(x.runs * result.nbytes for x in gathers if x.loops for result in x.results)
    # Half the bytes, once in each direction.
    assert in_loops == nbytes(stacks)
    outside = {result.nbytes for x in gathers if not x.loops for result in x.results}
    assert not outside & {nbytes(stack) // narrowed for stack in stacks for narrowed in (1, 2)}


@each([case for case in CASES if case.part == "search" or case[:2] == ("self_critical", "step")])
def test_for_each_word_devices_agree_only_on_whether_to_go_on(case):
    run = program_of(case).instructions
    for_each_word = [x for x in run if any(loop.trips is None for loop in x.loops)]
    assert for_each_word
    assert sum(traffic(for_each_word).values()) <= 8


@each([case for case in STEPS if case.recipe == "timesformer_pod"])
def test_timesformers_tokens_are_never_transposed_in_its_layers(case):
    """XLA prints a shape in the order of its memory."""
    in_layers = [x for x in program_of(case).instructions if x.loops and x.opcode == "fusion"]
    shapes = {result.shape for x in in_layers for result in x.results}
    tokens = [shape for shape in shapes if {8, 197, 768} <= set(shape)]
    assert {shape[-1] for shape in tokens} == {768}


@each([case for case in STEPS if case.recipe == "dense" and case.mesh == MIXED])
def test_no_collective_lies_in_the_dncs_loops(case):
    in_loops = [x for x in program_of(case).instructions if x.loops and "/encoder/" in x.text]
    assert in_loops
    assert not [x.name for x in in_loops if x.collective]


@each([case for case in CASES if case.recipe == "smolvlm_pod" and case.part != "step"])
def test_smolvlm_pod_also_validates_in_20_gb_beside_its_optimizer(case):
    held = nbytes_on_one_device(state_of(case))
    assert held + program_of(case).compiled.memory_analysis().temp_size_in_bytes <= 20 * GB
