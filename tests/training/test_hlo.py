import jax
import jax.numpy as jnp

from capera_jax.training.hlo import instructions, traffic


def test_traffic_counts_a_loops_collectives_once_for_each_turn():
    hlo = """
%body (p: f32[4]) -> f32[4] {
  %s = ((bf16[1,4]{1,0}), bf16[8,4]{1,0}) all-gather-start(%p), dimensions={0}
  %g = bf16[8,4]{1,0} all-gather-done(%s)
}

ENTRY %main (p: f32[4]) -> f32[4] {
  %w = f32[4] while(%p), body=%body, backend_config={"known_trip_count":{"n":"12"}}
  %r = (f32[10]{0}, /*index=1*/s32[], pred[3]{0}) all-reduce(%w, %p), to_apply=%add
}
"""
    assert traffic(instructions(hlo)) == {"all-gather": 12 * 64, "all-reduce": 47}


def test_both_branches_are_followed_as_the_gpus_compiler_prints_them():
    hlo = """
%yes (p: f32[4]) -> f32[4] {
  ROOT %a = f32[4]{0} negate(%p)
}

%no (p: f32[4]) -> f32[4] {
  ROOT %b = f32[4]{0} sine(%p)
}

ENTRY %main (p: f32[4]) -> f32[4] {
  ROOT %c = f32[4]{0} conditional(%q, %p, %p), true_computation=%yes, false_computation=%no
}
"""
    assert [x.opcode for x in instructions(hlo)] == ["conditional", "negate", "sine"]


def test_a_real_programs_loops_and_branches_are_followed():
    def sort_if_positive(_, x):
        return jax.lax.cond(x[0] > 0, jnp.sort, jnp.negative, x)

    def program(x):
        def inner(x):
            return jax.lax.fori_loop(0, 7, sort_if_positive, x) + 1

        return jax.lax.while_loop(lambda x: x.sum() < 100, inner, x)

    compiled = jax.jit(program).lower(jnp.ones(5)).compile()
    [sort] = [x for x in instructions(compiled.as_text()) if x.opcode == "sort"]
    assert [loop.trips for loop in sort.loops] == [None, 7]
    assert (sort.runs, sort.results) == (7, (("f32", (5,)),))
