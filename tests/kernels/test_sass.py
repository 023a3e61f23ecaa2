"""What nvcc and ptxas make of the kernels, read with NVIDIA's cuobjdump. The emulated GPU runs the source, so
it cannot see an instruction that the compilers move, fuse or leave out."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import output_of

from tools.paths import BUILD

OBJECTS = BUILD / "kernels/cuda/CMakeFiles/pl_cuda.dir/kernels"
AWAIT_INPUTS = "ACQBULK"  # griddepcontrol.wait
WEIGHT_LOAD = r"LDG\.E\.NA\S*\.128"


def cuobjdump(source: str, *flags: str) -> str:
    if not (OBJECTS / f"{source}.o").exists():
        pytest.skip(f"{BUILD} has no CUDA worker")
    packaged = [str(folder) for packages in sys.path for folder in Path(packages).glob("nvidia/*/bin")]
    program = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=":".join(packaged))
    if not program:
        pytest.skip("cuobjdump is neither on PATH nor among Python's packages; ./dev test installs it")
    return output_of(program, *flags, OBJECTS / f"{source}.o", env={"PATH": str(Path(program).parent)})


def kernels_of(source: str, card: int) -> dict[str, str]:
    """Each kernel's machine code, by its mangled name."""
    functions = cuobjdump(source, "--dump-sass", "--gpu-architecture", f"sm_{card}").split("Function : ")[1:]
    if not functions:
        pytest.skip(f"CMAKE_CUDA_ARCHITECTURES leaves out {card}")
    return dict(function.split("\n", 1) for function in functions)


@pytest.mark.parametrize("source", ["stream.cu", "tile.cu"])
def test_products_ask_for_their_first_weights_before_they_await_their_inputs(source):
    for name, code in kernels_of(source, 90).items():
        early, wait, _ = code.rpartition(AWAIT_INPUTS)
        assert wait, name
        assert len(re.findall(WEIGHT_LOAD, early)) >= (8 if "pl_dense_reader" in name else 4), name
        assert not re.search(r"LDG\S*CONSTANT", early), f"ptxas is free to delay a load in {name}"


@pytest.mark.parametrize("card", [pytest.param(89, marks=pytest.mark.slow), 90])
def test_cards_with_fp8_round_to_it_in_hardware(card):
    narrowing = [code for name, code in kernels_of("fp8.cu", card).items() if "narrow_kernel" in name]
    assert narrowing
    assert all(re.search(r"F2FP\.\S*E4M3", code) for code in narrowing)


def test_quantising_rounds_each_product_as_the_cpu_does():
    """In PTX, only an operation that names its rounding is safe from being fused later."""
    entries = cuobjdump("convert.cu", "--dump-ptx").split(".entry ")[1:]
    if not entries:
        pytest.skip("CMAKE_CUDA_ARCHITECTURES asks for no PTX")
    recoding = "".join(text for text in entries if "recode_kernel" in text.partition("(")[0])
    operations = set(re.findall(r"\b(?:fma|mad|mul|add|sub)\.(?:\w+\.)*f32", recoding))
    assert {"mul.rn.f32", "add.rn.f32"} <= operations <= {"mul.rn.f32", "add.rn.f32", "sub.rn.f32"}
