import itertools
import random

from fandhe.compiler import ir
from fandhe.compiler.loop_passes.plan_memory import ALIGNMENT, plan_memory
from tests.compiler.building import buffers, loop, program


def overlap(planned, a, b):
    first, second = sorted((a, b), key=planned.offsets.get)
    return planned.offsets[first] + first.nbytes > planned.offsets[second]


def test_a_chain_needs_two_buffers_and_inputs_and_outputs_need_none():
    chain = buffers(64, "input", *["temporary"] * 9, "output")
    planned = plan_memory(program(*(ir.Copy(new, old) for old, new in itertools.pairwise(chain))))
    assert planned.arena_bytes == 2 * chain[1].nbytes
    assert set(planned.offsets) == set(chain[1:-1])


def test_what_a_loop_reads_from_outside_is_kept_for_its_next_step():
    x, before, early, late, out = buffers(64, "input", "temporary", "temporary", "temporary", "output")
    body = ir.Copy(early, before), ir.Copy(late, early), ir.Copy(out, late)
    assert overlap(plan_memory(program(ir.Copy(before, x), *body)), before, late)
    assert not overlap(plan_memory(program(ir.Copy(before, x), loop([], *body))), before, late)


def test_buffers_that_are_alive_together_never_overlap():
    rng = random.Random(0)
    for _ in range(50):
        made = [buffer for _ in range(20) for buffer in buffers(rng.randrange(1, 200), "temporary")]
        copies = [ir.Copy(made[i], rng.choice(made[:i])) for i in range(1, len(made))]
        planned = plan_memory(program(*copies))
        for i, copy in enumerate(copies, 1):
            alive = {copy.target, *(later.source for later in copies[i - 1 :] if later.source in made[:i])}
            assert not any(overlap(planned, *pair) for pair in itertools.combinations(alive, 2))
        for buffer, offset in planned.offsets.items():
            assert offset % ALIGNMENT == 0
            assert offset + buffer.nbytes <= planned.arena_bytes
