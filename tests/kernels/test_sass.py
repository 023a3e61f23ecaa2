"""What nvcc and ptxas make of the products' kernels. The emulated GPU runs the source, so it cannot see an
instruction that the compilers add, move, fuse or leave out."""

import re
from itertools import pairwise

import pytest
from sass import AWAIT_INPUTS, SPILL, count, cuobjdump, kernels_of

WEIGHT_LOAD = r"LDG\.E\.NA\S*\.128"
RING_SOURCES = ["ring.cu", "ring_integers.cu", "ring_tables.cu"]
FORMATS = 13  # in those, with the ragged one
TYPES = 2


def ring_kernels(rows, dense=None):
    """Those of one tile, but for the ragged format's, which is the slow way for codings that fit no other."""
    kernels = [
        kernel
        for source in RING_SOURCES
        for kernel in kernels_of(f"kernels/{source}")
        if f", {rows}u>(" in kernel.name
    ]
    assert len(kernels) == FORMATS * TYPES
    return [
        kernel
        for kernel in kernels
        if "pl_decoded_rows" not in kernel.name and dense in (None, "pl_16_bit_format" in kernel.name)
    ]


@pytest.mark.parametrize(("dense", "most"), [(True, 4), (False, 6)])
def test_a_tile_issues_few_instructions_beside_the_tensor_cores(dense, most):
    kernels = ring_kernels(64, dense)
    assert len(kernels) == TYPES * (1 if dense else FORMATS - 2)
    for kernel in kernels:
        loop = kernel.hot_loop("HMMA")
        print(f"{len(loop) / count(loop, 'HMMA'):.2f} for each HMMA in {kernel.name}")
        assert len(loop) <= most * count(loop, "HMMA"), kernel.name


def test_few_rows_leave_time_to_read_the_weights():
    """With one row, a weight's decoding serves one product, so the bound is on instructions for each byte.
    An H100 issues 0.31 of them in the time that it reads one, at 1.755 GHz and 3 TB/s. IQ4's look-ups come
    nearer to that, and codes of 2 or 3 bits cost as much to decode as those."""
    for kernel in ring_kernels(16):
        loop = kernel.hot_loop("HMMA")
        weights = count(loop, "HMMA") // 2 * 16 * 16
        if re.search("pl_iq4_codes|pl_narrow_factors", kernel.name):
            assert len(loop) / weights <= 0.15, kernel.name
            continue
        found = re.search(r"pl_integer_codes<\w+, (\d)u>", kernel.name)
        bits = int(found[1]) if found else 4 if "e2m1" in kernel.name else 8 if "fp8" in kernel.name else 16
        assert len(loop) / (weights * bits / 8) <= 0.25, kernel.name


@pytest.mark.parametrize("source", [*RING_SOURCES, "stream.cu", "slab.cu"])
def test_products_spill_nothing(source):
    for kernel in kernels_of(f"kernels/{source}"):
        assert count(kernel.code, SPILL) == 0, kernel.name


def test_the_ring_never_waits_for_the_weights_that_it_has_just_asked_for():
    for kernel in ring_kernels(16) + ring_kernels(64):
        loop = kernel.hot_loop("HMMA")
        assert count(loop, r"LDG\.|LD\.") == 0, f"{kernel.name} loads to registers"
        assert count(loop, "LDGSTS") >= 4
        (wait,) = (i for i in loop if i.opcode.startswith("DEPBAR"))
        (commit,) = (i for i in loop if i.opcode == "LDGDEPBAR")
        assert int(wait.operands.split(", ")[1], 16) >= 1, f"{kernel.name} leaves no stage in flight"
        assert not [i for i in loop if commit.sets in i.waits_for], f"{kernel.name} drains its ring"


def test_a_trip_of_the_streamed_product_has_all_its_weights_in_flight():
    for kernel in kernels_of("kernels/stream.cu"):
        loop = kernel.hot_loop("HMMA")
        loads = [n for n, i in enumerate(loop) if re.match(WEIGHT_LOAD, i.opcode)]
        assert len(loads) >= 8
        pending = set()
        for load, following in pairwise(loads):
            pending.add(loop[load].sets)
            assert not [i for i in loop[load + 1 : following + 1] if pending & i.waits_for], kernel.name


def test_products_ask_for_their_first_weights_before_they_await_their_inputs():
    streamed = [(kernel, WEIGHT_LOAD, 8) for kernel in kernels_of("kernels/stream.cu")]
    rings = [
        (kernel, r"LDGSTS\S*\.128", 2 if "pl_narrow_factors" in kernel.name else 3)  # all that its stage has
        for kernel in ring_kernels(16) + ring_kernels(64)
    ]
    for kernel, load, least in streamed + rings:
        last_wait = max(n for n, i in enumerate(kernel.code) if i.opcode == AWAIT_INPUTS)
        early = kernel.code[:last_wait]
        assert count(early, load) >= least, kernel.name
        assert count(early, r"LDG\S*CONSTANT") == 0, f"ptxas is free to delay a load in {kernel.name}"


@pytest.mark.parametrize("card", [pytest.param(89, marks=pytest.mark.slow), 90])
def test_cards_with_fp8_round_to_it_in_hardware(card):
    narrowing = [kernel for kernel in kernels_of("kernels/fp8.cu", card) if "narrow_kernel" in kernel.name]
    assert narrowing
    assert all(count(kernel.code, r"F2FP\.\S*E4M3") for kernel in narrowing)


def test_quantising_rounds_each_product_as_the_cpu_does():
    """In PTX, only an operation that names its rounding is safe from being fused later."""
    entries = cuobjdump("kernels/convert.cu", "--dump-ptx").split(".entry ")[1:]
    if not entries:
        pytest.skip("CMAKE_CUDA_ARCHITECTURES asks for no PTX")
    recoding = "".join(text for text in entries if "recode_kernel" in text.partition("(")[0])
    operations = set(re.findall(r"\b(?:fma|mad|mul|add|sub)\.(?:\w+\.)*f32", recoding))
    assert {"mul.rn.f32", "add.rn.f32"} <= operations <= {"mul.rn.f32", "add.rn.f32", "sub.rn.f32"}
