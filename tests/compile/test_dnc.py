"""What one H100 launches for each time step of the DNC, whose small kernels leave it waiting."""

import functools
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from capera_jax.training.gpus import COMPILER_OPTIONS
from capera_jax.training.hlo import Instruction, instructions
from tests.support.programs import Programs, Target

# Each recipe's budget of temporary memory, in GB. Only the last has to replay its states.
GIGABYTES = {"dnc": 0.7, "dnc_packed": 4.0, "dnc_packed_rows": 4.0}
NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while"}


class Step(NamedTuple):
    hlo: str
    instructions: list[Instruction]
    thunks: str  # XLA's listing of what the host issues to the GPU.
    time: int
    temporary_bytes: int

    def loops(self, module):
        """Returns the names of the loops that a module of the model made."""
        loops = [i for i in self.instructions if i.opcode == "while"]
        return {loop.name for loop in loops if re.search(f'op_name="[^"]*/{module}/', loop.text)}

    def launches(self, module):
        """Returns every kernel, library call and copy inside those loops."""
        names = self.loops(module)
        inside = [i for i in self.instructions if i.loops and i.loops[-1].name in names]
        return [i for i in inside if i.opcode not in NO_LAUNCH and not i.opcode.endswith("-done")]

    def issued(self):
        """Returns, by the name of each loop, the kinds of thunk that the host issues in a turn."""
        names = [i.name for i in self.instructions if i.opcode == "while"]
        bodies = re.findall(r"^( *)body:\n(?=((?:(?:\1 .*|condition:)\n)+))", self.thunks, re.M)
        kinds = [re.findall(rf"^{indent}  \d+: (\w+)", body, re.M) for indent, body in bodies]
        return dict(zip(names, kinds, strict=True))


@functools.cache
def compiled_step(recipe):
    programs = Programs(recipe, Target("h100"))
    with tempfile.TemporaryDirectory() as folder:
        compiled = programs.step.lowered.compile(COMPILER_OPTIONS | {"xla_dump_to": folder})
        [listing] = Path(folder).glob("*.thunk_sequence_after_thunk_passes.txt")
        thunks = listing.read_text()
    time = programs.batch.inputs.valid.shape[-1]
    memory = compiled.memory_analysis().temp_size_in_bytes
    hlo = compiled.as_text()
    return Step(hlo, instructions(hlo), thunks, time, memory)


@pytest.mark.parametrize("recipe", GIGABYTES)
def test_a_time_step_takes_at_most_75_kernels_forward_and_backward(recipe):
    step = compiled_step(recipe)
    kernels = sum(launch.runs for launch in step.launches("encoder")) / step.time
    assert 20 < kernels <= 75


@pytest.mark.parametrize("recipe", GIGABYTES)
def test_each_loop_over_time_steps_launches_one_command_buffer_in_a_turn(recipe):
    step = compiled_step(recipe)
    launches = step.launches("encoder")
    assert all(loop.trips for launch in launches for loop in launch.loops)
    over_chunks = {loop.name for launch in launches for loop in launch.loops[:-1]}
    issued = [step.issued()[name] for name in step.loops("encoder") - over_chunks]
    passes = 3 if recipe == "dnc_packed_rows" else 2  # Forward, backward and perhaps a replay.
    assert issued == [["kCommandBuffer"]] * passes


@pytest.mark.parametrize("recipe", GIGABYTES)
def test_the_allocations_product_is_computed_only_in_the_forward_pass(recipe):
    """For all steps at once, it is a kernel that Triton does not finish compiling."""
    products = re.findall(r' reduce\(.*op_name="([^"]*)/reduce_prod"', compiled_step(recipe).hlo)
    assert products
    assert not [scope for scope in products if "transpose(" in scope]


@pytest.mark.parametrize("recipe", GIGABYTES)
def test_the_step_stays_within_its_memory(recipe):
    assert compiled_step(recipe).temporary_bytes <= GIGABYTES[recipe] * 1e9


def test_the_lstm_takes_at_most_20_kernels_for_a_word():
    assert 4 < len(compiled_step("dnc").launches("decoder")) <= 20
