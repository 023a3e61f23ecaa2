"""The machine code of the kernels that use Hopper's own instructions. ptxas decides whether their products
overlap anything, and the emulated GPU sees none of that."""

import re

import pytest
from sass import AWAIT_INPUTS, SPILL, count, cuobjdump, kernels_of

GROUPED, PREFILL = "hopper/grouped.cu", "hopper/prefill.cu"
PRODUCT = r"[HQ]GMMA"
AWAIT_PRODUCTS = r"WARPGROUP\.DEPBAR"
PROXY_FENCE = r"FENCE\.VIEW\.ASYNC"


def places(code, opcode):
    return [n for n, i in enumerate(code) if re.match(opcode, i.opcode)]


def multiplying_loop(kernel):
    """The innermost loop that has products."""
    return min((loop for loop in kernel.loops() if count(loop, PRODUCT) and loop[-1].guard), key=len)


def usual_path(loop):
    """Leaves out the long stretches that a branch may skip: the cap on scores, and the mask."""
    skipped = set()
    for branch in loop[:-1]:
        if branch.opcode == "BRA" and (target := int(branch.operands.split()[-1], 16)) <= loop[-1].address:
            stretch = {i for i in loop if branch.address < i.address < target}
            skipped |= stretch if len(stretch) > 50 else set()
    return [i for i in loop if i not in skipped]


@pytest.mark.parametrize(("source", "kernels"), [(GROUPED, 4), (PREFILL, 6)])
def test_there_is_code_for_hopper_alone_and_none_spills(source, kernels):
    assert re.findall(r"sm_\w+", cuobjdump(source, "--list-elf")) == ["sm_90a"]
    assert ".entry" not in cuobjdump(source, "--dump-ptx")
    assert [count(kernel.code, SPILL) for kernel in kernels_of(source, "90a")] == [0] * kernels


@pytest.mark.parametrize(("source", "consumers"), [(GROUPED, 3), (PREFILL, 2)])
def test_consumers_ask_for_no_more_registers_than_their_block_has(source, consumers):
    """They would wait for ever."""
    (at_launch,) = {int(n) for n in re.findall(r"REG:(\d+)", cuobjdump(source, "--dump-resource-usage"))}
    for kernel in kernels_of(source, "90a"):
        asked = [int(i.operands.split()[-1], 16) for i in kernel.code if i.opcode.startswith("USETMAXREG")]
        lowered, raised = sorted(asked)
        assert lowered < at_launch < raised
        assert lowered + consumers * raised <= (1 + consumers) * at_launch


@pytest.mark.parametrize("source", [GROUPED, PREFILL])
def test_nothing_is_read_before_the_previous_kernel_has_ended(source):
    for kernel in kernels_of(source, "90a"):
        (wait,) = places(kernel.code, AWAIT_INPUTS)
        assert wait < min(places(kernel.code, "LDG|ATOMG")), kernel.name


def test_a_stage_of_a_grouped_product_is_one_unbroken_batch():
    """Where ptxas serialises products, it waits after each."""
    for kernel in kernels_of(GROUPED, "90a"):
        loop, fp8 = multiplying_loop(kernel), "fp8" in kernel.name
        products, (wait,) = places(loop, "QGMMA" if fp8 else "HGMMA"), places(loop, AWAIT_PRODUCTS)
        assert len(products) == (4 if fp8 else 8)
        assert places(loop, PROXY_FENCE)[0] < products[0] < products[-1] < wait
        # The products take 256 and 512 cycles. In fp8, 128 of the instructions scale the sums.
        assert len(loop) <= (230 if fp8 else 90), kernel.name


def test_attention_weighs_its_scores_while_the_last_rounds_values_are_summed():
    for kernel in kernels_of(PREFILL, "90a"):
        size = int(re.search(r"(\d+)u>", kernel.name)[1])
        keys = 64 if size == 256 else 128
        loop = usual_path(multiplying_loop(kernel))
        products, powers = places(loop, PRODUCT), places(loop, r"MUFU\.EX2")
        scores_ready, values_ready = places(loop, AWAIT_PRODUCTS)
        assert len(products) == (size + keys) // 16
        assert len(powers) == keys // 2 + 2
        assert places(loop, PROXY_FENCE)[0] < products[0]
        assert products[-1] < scores_ready < powers[0] < powers[-1] < values_ready, kernel.name
        # A score needs 4.5 instructions, and a result one. The rest is the cost of a round.
        assert len(loop) <= 4.5 * keys / 2 + size / 2 + 210, kernel.name
