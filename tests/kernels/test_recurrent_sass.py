"""The machine code of the delta rule and Mamba 2, for compute capability 9.0."""

import itertools

import pytest
from sass import AWAIT_INPUTS, count, kernels_of

WIDE_LOAD, WIDE_STORE = r"LDG\.E\S*\.128", r"STG\.E\S*\.128"
SOURCES = [f"kernels/recurrent_{part}.cu" for part in ("decode", "chunks", "scan")]


def named(part, stem, instances=2):
    kernels = [kernel for kernel in kernels_of(f"kernels/recurrent_{part}.cu") if f"::{stem}" in kernel.name]
    assert len(kernels) == instances
    return kernels


def longest_flight(code):
    """The most loads of 16 bytes that are asked for before any of them is awaited."""
    most, boards = 0, []
    for instruction in code:
        boards = [board for board in boards if board not in instruction.waits_for]
        boards += [instruction.sets] * count([instruction], WIDE_LOAD)
        most = max(most, len(boards))
    return most


def test_decode_moves_the_state_16_bytes_at_a_time_with_a_trip_in_flight():
    for kernel in named("decode", "recurrent_decode_kernel"):
        loop = min(
            (
                loop
                for loop in kernel.loops()
                if count(loop, WIDE_LOAD) and count(loop, "SHFL") and count(loop, WIDE_STORE) > 1
            ),
            key=len,
        )
        assert count(loop, "LDG") == count(loop, WIDE_LOAD) == longest_flight(loop) == 8
        # Two columns go to two slots at most, and each has one result.
        assert (count(loop, WIDE_STORE), count(loop, "STG")) == (16, 18)
        assert count(loop, "BAR") == 0


def test_decode_asks_for_its_state_and_its_inputs_before_it_waits_for_either():
    for kernel in named("decode", "recurrent_decode_kernel"):
        start = list(itertools.takewhile(lambda i: not i.opcode.startswith("BAR"), kernel.code))
        assert longest_flight(start) >= 8 + 4 + 8  # the state, the inputs and the taps


def test_the_convolution_has_all_of_its_rows_in_flight():
    for kernel in named("chunks", "convolve_kernel"):
        assert longest_flight(kernel.code) >= 11
        assert count(kernel.code, WIDE_STORE) == 8


def test_a_chunks_dot_products_are_on_tensor_cores():
    (kernel,) = named("chunks", "chunk_matrices_kernel", 1)
    loop = kernel.hot_loop("HMMA")
    assert (count(loop, "HMMA"), count(loop, WIDE_LOAD), count(loop, "LDG|LDS|FFMA")) == (24, 8, 8)


@pytest.mark.parametrize(("delta", "products", "most"), [("true", 108, 800), ("false", 70, 650)])
def test_the_scan_keeps_its_state_in_registers_and_its_chunks_come_by_copies(delta, products, most):
    (kernel,) = named("scan", f"scan_kernel<{delta}>", 1)
    loop = kernel.hot_loop("HMMA")
    assert count(loop, r"HMMA\.16816\.F32") == products
    assert count(loop, "LDGSTS") > 0
    assert (count(loop, r"LDG\.|STS"), count(loop, "BAR")) == (0, 1)
    assert len(loop) <= most


@pytest.mark.parametrize("source", SOURCES)
def test_nothing_is_read_before_the_kernel_before_has_ended(source):
    """The compilers may move a load that is not coherent across the wait."""
    for kernel in kernels_of(source):
        assert count(kernel.code, r"LDG\S*\.CONSTANT") == 0, kernel.name
        wait = next(i for i, instruction in enumerate(kernel.code) if instruction.opcode == AWAIT_INPUTS)
        assert count(kernel.code[:wait], "LDG|STG|ATOMG|RED|EXIT") == 0, kernel.name
