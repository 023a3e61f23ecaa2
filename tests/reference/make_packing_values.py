#!/usr/bin/env python3
"""Writes values/packing.json and values/saved-by-torch.bin, with the tools that make real checkpoints.

pip install -r tests/reference/requirements.txt && pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.7.post3
python3 tests/reference/make_packing_values.py
"""

import importlib
import importlib.util
import json
import sys
import tempfile
import types
from pathlib import Path

import tools_path

import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from packing import CT, SCHEMES, digest, quantization_config, sample
from reference import SMALLEST, VALUES

from tools.models.make_model import make_model


def import_alone(name: str) -> types.ModuleType:
    """Imports a module without its packages' __init__.py, which need a GPU or an older transformers."""
    parts = name.split(".")
    root = Path(
        sys.modules[parts[0]].__path__[0]
        if parts[0] in sys.modules
        else importlib.util.find_spec(parts[0]).submodule_search_locations[0]
    )
    for depth in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType("package"))
        package.__path__ = [str(root.joinpath(*parts[1:depth]))]
    return importlib.import_module(name)


def packed_by_its_tool(scheme) -> dict[str, torch.Tensor]:
    quantised = sample(scheme)
    values, scales, zeros, groups = (
        torch.from_numpy(a) for a in (quantised.values, quantised.scales, quantised.zeros, quantised.groups)
    )
    rows, cols = values.shape
    linear = torch.nn.Linear(cols, rows, bias=False)
    linear.weight.data = values
    if scheme.method == "gptq":
        layer = import_alone("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(
            scheme.bits, scheme.group or -1, cols, rows, False
        )
        layer.pack(linear, scales.float(), zeros.float(), groups.int())
        return layer.state_dict() | {"scales": layer.scales.half()}
    if scheme.method == "awq":
        kind = import_alone("awq.modules.linear.gemm").WQLinear_GEMM
        return kind.from_linear(linear, 4, scheme.group, scales=scales.T.float(), zeros=zeros.T).state_dict()
    if scheme.method != CT:
        scale = scales.repeat_interleave(scheme.rows or rows, 0)[:rows, groups]
        return {"weight": (values / scale).to(torch.float8_e4m3fn)}
    if scheme.reordered:
        return {}  # its older versions wrote these, packed as the others are
    settings = quantization_config(scheme)["config_groups"]["group_0"]
    state = {
        "weight": values,
        "weight_scale": scales.float(),
        "weight_zero_point": (zeros - 2 ** (scheme.bits - 1)).to(torch.int8),
    }
    arrays = BaseCompressor.get_value_from_registry(scheme.format).compress(
        state, QuantizationScheme(**settings)
    )
    return arrays | {"weight_scale": scales}


def as_numpy(tensor: torch.Tensor):
    return (tensor.view(torch.uint8) if tensor.dtype == torch.float8_e4m3fn else tensor).numpy()


def main() -> None:
    packed = {name: packed_by_its_tool(scheme) for name, scheme in SCHEMES.items()}
    digests = {
        name: digest({key: as_numpy(t) for key, t in arrays.items()})
        for name, arrays in packed.items()
        if arrays
    }
    (VALUES / "packing.json").write_text(json.dumps(digests, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as folder:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            make_model(SMALLEST, Path(folder)), dtype="auto"
        )
        torch.save(model.state_dict(), VALUES / "saved-by-torch.bin")


if __name__ == "__main__":
    main()
