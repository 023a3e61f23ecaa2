#!/usr/bin/env python3
"""Writes values/packing.json and values/saved-by-torch.bin, with the tools that make real checkpoints.

pip install -r tests/reference/requirements.txt && pip install --no-deps auto-gptq==0.7.1 autoawq==0.2.7.post3
pip install auto-round==0.16.1 nvidia-modelopt==0.49.0
python3 tests/reference/make_packing_values.py [SCHEME...]

With schemes named, it renews only those.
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
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationScheme, dequantize
from packing import CT, EXPERT_SCHEMES, SCHEMES, digest, pack, quantization_config, sample
from reference import SMALLEST, VALUES
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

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


def as_torch(array) -> torch.Tensor:
    types_of_bytes = {"U8": torch.uint8, "I8": torch.int8, "F8_E8M0": torch.float8_e8m0fnu}
    if array.itemsize > 1:
        return torch.from_numpy(array)
    tag = array.dtype.names[0] if array.dtype.names else "F8_E4M3"
    return torch.from_numpy(array.view("uint8")).view(types_of_bytes.get(tag, torch.float8_e4m3fn))


def unpacked_by_modelopt(scheme, arrays, shape) -> torch.Tensor:
    qtensor = importlib.import_module("modelopt.torch.quantization.qtensor")
    packed = getattr(qtensor, f"{scheme.format}QTensor")(shape, torch.float32, arrays["weight"])
    scales = arrays["weight_scale"]
    return packed.dequantize(
        scale=scales.reshape(-1, 1) if scheme.format == "MXFP4" else scales,
        double_scale=arrays.get("weight_scale_2"),
        block_sizes={-1: scheme.group} if scheme.group else None,
    ).reshape(shape)


def unpacked_by_its_tool(scheme) -> torch.Tensor:
    quantised = sample(scheme)
    shape = quantised.values.shape
    arrays = {suffix: as_torch(array) for suffix, array in pack(scheme, quantised).items()}
    if scheme.method == "modelopt":
        return unpacked_by_modelopt(scheme, arrays, shape)
    if scheme.method == "mxfp4":
        return convert_moe_packed_tensors(
            arrays["blocks"][None], arrays["scales"][None], dtype=torch.float32
        )[0].T
    if scheme.method == "fp8":
        return Fp8Dequantize(None)._dequantize_one(
            arrays["weight"], arrays["weight_scale_inv"], torch.float32
        )
    settings = QuantizationScheme(**quantization_config(scheme)["config_groups"]["group_0"])
    unpacked = BaseCompressor.get_value_from_registry(scheme.format).decompress(arrays, settings)
    if scheme.scales == "e8m0":
        return unpacked["weight"].float()
    # That rounds to bfloat16, which only a power of two leaves exact.
    return dequantize(
        unpack_fp4_from_uint8(arrays["weight_packed"], *shape, dtype=torch.float32),
        arrays["weight_scale"].float(),
        args=settings.weights,
        global_scale=arrays["weight_global_scale"],
    )


def packed_by_auto_round(scheme, linear, scales, zeros) -> dict[str, torch.Tensor]:
    export = importlib.import_module("auto_round.export.export_to_autoround.export")
    kind = export.dynamic_import_quant_linear_for_packing(
        scheme.format, scheme.bits, scheme.group, scheme.symmetric
    )
    if scheme.qweight == "awq":
        return kind.from_linear(
            linear, 4, scheme.group, scales=scales.T, zeros=zeros.T, device="cpu"
        ).state_dict()
    layer = kind(scheme.bits, scheme.group, linear.in_features, linear.out_features, bias=False)
    layer.device = "cpu"
    layer.pack(linear, scales, zeros, None, device="cpu")
    return layer.state_dict()


def packed_by_its_tool(scheme) -> dict[str, torch.Tensor]:
    if scheme.scales or scheme.method == "modelopt":
        return {"values": unpacked_by_its_tool(scheme) + 0}  # which takes the sign off a zero
    quantised = sample(scheme)
    values, scales, zeros, groups = (
        torch.from_numpy(a) for a in (quantised.values, quantised.scales, quantised.zeros, quantised.groups)
    )
    rows, cols = values.shape
    linear = torch.nn.Linear(cols, rows, bias=False)
    linear.weight.data = values
    if scheme.method == "auto-round":
        return packed_by_auto_round(scheme, linear, scales.float(), zeros.float())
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
    schemes, path, named = SCHEMES | EXPERT_SCHEMES, VALUES / "packing.json", sys.argv[1:]
    digests = json.loads(path.read_text()) if named else {}
    for name in named or schemes:
        if arrays := packed_by_its_tool(schemes[name]):
            digests[name] = digest({key: as_numpy(t) for key, t in arrays.items()})
    path.write_text(json.dumps(digests, indent=1) + "\n")
    if named:
        return
    with tempfile.TemporaryDirectory() as folder:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            make_model(SMALLEST, Path(folder)), dtype="auto"
        )
        torch.save(model.state_dict(), VALUES / "saved-by-torch.bin")


if __name__ == "__main__":
    main()
