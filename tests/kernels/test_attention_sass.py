"""The machine code of attention's loops, on which the speed of an 8-bit cache depends."""

import re
from collections import namedtuple

import pytest
from harness import slow
from sass import AWAIT_INPUTS, SPILL, count, kernels_of

CACHES = {2: "float16", 3: "bfloat16", 4: "int8", 5: "fp8"}  # as pl_dtype numbers them
HEAD_SIZES = (16, 32, 64, 80, 96, 128, 192, 256, 512)
DECODE_SLICES = {512: 4}  # the warps that share a page
Instance = namedtuple("Instance", "size cache values loop")


def instances(phase, card=90, caches=("int8", "fp8")):
    found = []
    for kernel in kernels_of(f"kernels/attention_{phase}.cu", card):
        tiling = re.search(r"tiling<(\d+)u, (\d+)u, \w+, \(pl_dtype\)(\d)>", kernel.name)
        size, values, cache = map(int, tiling.groups())
        if CACHES[cache] in caches:
            found.append(Instance(size, CACHES[cache], values, kernel.hot_loop("HMMA")))
    assert sorted((i.size, i.cache) for i in found) == sorted((s, c) for s in HEAD_SIZES for c in caches)
    return found


def pending_at_waits(loop):
    """How many groups of copies each wait of the loop leaves in flight."""
    return [int(i.operands.split(",")[1], 16) for i in loop if i.opcode == "DEPBAR.LE"]


@pytest.mark.parametrize("card", [slow(80), 90])
@pytest.mark.parametrize("phase", ["decode", "prefill"])
def test_8_bit_pages_come_by_asynchronous_copies_alone(phase, card):
    for size, cache, _, loop in instances(phase, card):
        assert count(loop, r"LDGSTS\S*\.128") == count(loop, "LDGSTS") >= 4, (size, cache)
        # The one load is of the next page's number.
        assert [i.opcode for i in loop if re.match(r"LDG?(\.|$)", i.opcode)] == ["LDG.E"], (size, cache)
        assert count(loop, "STS") == (2 if size == 512 else 0), (size, cache)  # a slice's partial scores


@pytest.mark.parametrize("card", [slow(80), 90])
def test_decode_waits_with_every_slab_in_flight_and_only_for_warps_that_share_its_page(card):
    for size, cache, _, loop in instances("decode", card, CACHES.values()):
        assert pending_at_waits(loop) == ([1, 1] if "16" in cache else [3, 3]), (size, cache)
        assert count(loop, "BAR") == (4 if size in DECODE_SLICES else 0), (size, cache)


def test_codes_are_widened_in_pairs_and_never_through_fp32():
    for size, cache, values, loop in instances("decode"):
        pairs = 16 * (size + values) // 2 // (32 * DECODE_SLICES.get(size, 1))  # of a page, for each lane
        assert count(loop, "F2FP.F16.E4M3" if cache == "fp8" else r"H(ADD|FMA)2") == pairs, (size, cache)
        assert count(loop, "I2F") <= 1, (size, cache)  # of a scale's exponent


def test_decode_needs_fewer_instructions_than_a_page_leaves_time_for():
    """At an H100's bandwidth, a multiprocessor can issue 600 while a page of 64 dimensions arrives, and 1,160
    for 128. The count includes some 200 that most trips skip: the cap, the mask and the rescaling."""
    for size, cache, values, loop in instances("decode"):
        warps = DECODE_SLICES.get(size, 1)
        assert warps * len(loop) <= warps * 380 + 2.3 * (size + values) / 2, (size, cache, len(loop))


def test_prefill_widens_each_code_once_for_all_of_a_warps_queries():
    for size, cache, _, loop in instances("prefill"):
        query_tiles = 1 if size > 128 else 2
        widenings = count(loop, "F2FP.F16.E4M3" if cache == "fp8" else r"H(ADD|FMA)2")
        assert widenings * query_tiles == 2 * count(loop, "HMMA"), (size, cache)
        assert size < 96 or len(loop) <= 14 * count(loop, "HMMA"), (size, cache, len(loop))


def test_slices_of_a_large_head_multiply_nothing_twice():
    """In a round, 16 queries by 16 keys take a product for each 8 dimensions of a key and of a value."""
    for phase, slices in (("decode", 4), ("prefill", 2)):
        for size, cache, values, loop in instances(phase, caches=CACHES.values()):
            assert size < 512 or slices * count(loop, "HMMA") == (size + values) // 8, (phase, cache)


@pytest.mark.parametrize("card", [slow(75), slow(80), 90])
@pytest.mark.parametrize("source", ["attention", "attention_decode", "attention_prefill", "heads"])
def test_nothing_spills(source, card):
    for kernel in kernels_of(f"kernels/{source}.cu", card):
        assert count(kernel.code, SPILL) == 0, kernel.name


@pytest.mark.parametrize("source", ["attention", "attention_decode", "attention_prefill", "heads"])
def test_an_early_launch_reads_nothing_before_it_waits(source):
    for kernel in kernels_of(f"kernels/{source}.cu"):
        wait = [i.opcode for i in kernel.code].index(AWAIT_INPUTS)
        assert count(kernel.code[:wait], r"LDG|LD\.") == 0, kernel.name
