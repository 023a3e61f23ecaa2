"""Reads the machine code that nvcc and ptxas made of the kernels, with NVIDIA's cuobjdump.

for kernel in kernels_of("kernels/ring.cu"):
    loop = kernel.hot_loop("HMMA")
    assert len(loop) <= 4 * count(loop, "HMMA")
"""

import functools
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import output_of

from tools.paths import BUILD

AWAIT_INPUTS = "ACQBULK"  # griddepcontrol.wait
SPILL = r"(LDL|STL)\b"
# The listing has the first half of an instruction's bits after its text, and the second on the next line.
LINE = re.compile(
    r"/\*([0-9a-f]{4,})\*/\s+(?:(@!?U?P\w+)\s+)?([A-Z][\w.]*)\s*(.*?)\s*;.*\n\s*/\* (0x\w+) \*/"
)
SCOREBOARDS = 6


@dataclass(frozen=True)
class Instruction:
    address: int
    guard: str
    opcode: str  # with its modifiers, as in LDG.E.128
    operands: str
    control: int  # its bits from 64 on, which have what the scheduler is told

    @property
    def sets(self):
        """The scoreboard that counts its result, or 7 if there is none."""
        return self.control >> 46 & 7

    @property
    def waits_for(self):
        return {board for board in range(SCOREBOARDS) if self.control >> (52 + board) & 1}


def count(instructions, opcode):
    """How many have an opcode that starts with this pattern."""
    return sum(bool(re.match(opcode, i.opcode)) for i in instructions)


@dataclass(frozen=True)
class Kernel:
    name: str
    code: list[Instruction]

    def loops(self):
        """The instructions from the target of each backward branch up to that branch."""
        for branch in self.code:
            target = re.search(r"0x([0-9a-f]+)$", branch.operands)
            if branch.opcode.startswith("BRA") and target and int(target[1], 16) < branch.address:
                yield [i for i in self.code if int(target[1], 16) <= i.address <= branch.address]

    def hot_loop(self, opcode):
        """The shortest of the loops that have the most of that opcode. It includes both sides of every
        branch within it, so its length is an upper bound on what one trip issues."""
        loop = min(self.loops(), key=lambda loop: (-count(loop, opcode), len(loop)), default=[])
        assert count(loop, opcode), f"{self.name} has no loop with {opcode}"
        return loop


def cuobjdump(source, *flags):
    """`source` is a path from kernels/cuda."""
    objects = list((BUILD / "kernels/cuda").glob(f"**/CMakeFiles/*.dir/**/{Path(source).name}.o"))
    objects = [path for path in objects if set(Path(source).parent.parts) <= set(path.parts)]
    if not objects:
        pytest.skip(f"{BUILD} has not compiled {source}")
    packaged = [str(folder) for packages in sys.path for folder in Path(packages).glob("nvidia/*/bin")]
    program = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=":".join(packaged))
    if not program:
        pytest.skip("cuobjdump is neither on PATH nor among Python's packages; ./dev test installs it")
    newest = max(objects, key=lambda path: path.stat().st_mtime)
    return output_of(program, *flags, newest, env={"PATH": str(Path(program).parent)})


@functools.cache
def kernels_of(source, card=90):
    """The kernels of one source file, under their C++ names. `card` may also be "90a"."""
    functions = cuobjdump(source, "--dump-sass", "--gpu-architecture", f"sm_{card}").split("Function : ")[1:]
    if not functions:
        pytest.skip(f"CMAKE_CUDA_ARCHITECTURES leaves out {card}")
    names = output_of("c++filt", *(function.split()[0] for function in functions)).splitlines()
    return [
        Kernel(
            name,
            [
                Instruction(int(address, 16), *text, int(bits, 16))
                for address, *text, bits in LINE.findall(function)
            ],
        )
        for name, function in zip(names, functions, strict=True)
    ]
