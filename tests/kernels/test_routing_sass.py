"""The machine code of routing and mixing, for compute capability 9.0."""

import pytest
from sass import AWAIT_INPUTS, count, kernels_of

WIDE_LOAD = r"LDG\.E\S*\.128"


def named(source, stem):
    kernels = [kernel for kernel in kernels_of(source) if f"::{stem}_kernel<" in kernel.name]
    assert len(kernels) == 2  # float16 and bfloat16
    return kernels


def test_the_router_of_many_rows_is_a_tensor_core_product():
    for kernel in named("kernels/route.cu", "router"):
        loop = kernel.hot_loop("HMMA")
        # The loop within it is for the lower parts of weights, which a published router does not have.
        (lower,) = (inner for inner in kernel.loops() if count(inner, "HMMA") and set(inner) < set(loop))
        usual = [instruction for instruction in loop if instruction not in lower]
        assert count(usual, "HMMA") == 12
        assert count(usual, "FFMA") == 0
        assert count(usual, "LDG") == count(usual, WIDE_LOAD) == 10
        assert len(usual) <= 180


@pytest.mark.parametrize(("stem", "loads"), [("route", 8), ("router", 4)])
def test_a_dense_router_is_asked_for_before_the_inputs_are_awaited(stem, loads):
    for kernel in named("kernels/route.cu", stem):
        # A quantised router has a path and a wait of its own, which may come first.
        early, pending = [], []
        for instruction in kernel.code:
            pending.append(instruction)
            if instruction.opcode == AWAIT_INPUTS:
                early.append(count(pending, WIDE_LOAD))
            if instruction.opcode.startswith((AWAIT_INPUTS, "HMMA")):
                pending = []
        assert sorted(early) == [0, loads]


def test_a_choice_takes_two_warp_wide_instructions():
    for kernel in named("kernels/route.cu", "route"):
        choice = min((loop for loop in kernel.loops() if count(loop, "REDUX")), key=len)
        assert (count(choice, "REDUX"), count(choice, "SHFL|LD|ST")) == (2, 0)


def test_the_logits_of_512_experts_come_in_one_trip():
    """A lane makes four loads from each of four splits. Biases must not crowd them out of the registers."""
    for kernel in named("kernels/route.cu", "route"):
        in_flight = most = 0
        for instruction in kernel.code:
            in_flight = 0 if instruction.opcode.startswith(("FADD", "HMMA", "BRA")) else in_flight
            in_flight += count([instruction], WIDE_LOAD)
            most = max(most, in_flight)
        assert most == 16, kernel.name


def test_mixing_asks_for_eight_results_before_it_uses_one():
    for kernel in named("kernels/mix.cu", "mix"):
        loop = kernel.hot_loop(WIDE_LOAD)
        first_use = next(i for i, instruction in enumerate(loop) if instruction.opcode.startswith("FFMA"))
        assert count(loop[:first_use], WIDE_LOAD) == 8


@pytest.mark.parametrize("source", ["kernels/route.cu", "kernels/mix.cu"])
def test_only_the_router_is_read_before_the_kernel_before_has_ended(source):
    """The compilers may move a load that is not coherent across the wait."""
    for kernel in kernels_of(source):
        assert count(kernel.code, r"LDG\S*\.CONSTANT") == 0, kernel.name
        wait = next(i for i, instruction in enumerate(kernel.code) if instruction.opcode == AWAIT_INPUTS)
        early = kernel.code[:wait]
        assert count(early, "LDG|STG|ATOMG|RED") == count(early, r"LDG\.E\.128$"), kernel.name
        assert count(early, "HMMA") == 0 and (count(kernel.code, "HMMA") or not count(early, "LDG"))
