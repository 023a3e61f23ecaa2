"""Quantises matrices, and packs them as the checkpoints of each quantising tool have them.

make_packing_values.py has each format's own code pack or unpack the same sample, and records the digests to
match.
"""

import hashlib
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scheme:
    method: str
    bits: int
    group: int = 0  # columns that share a scale; 0 for all
    rows: int = 1  # rows that share a scale; 0 for all
    symmetric: bool = True
    reordered: bool = False
    format: str = ""
    scales: str = ""  # "e8m0" or "e4m3", if they are a byte each

    @property
    def is_float(self) -> bool:
        return bool(self.scales) or self.method in ("fp8", "modelopt") or self.format == "float-quantized"

    @property
    def qweight(self) -> str:
        """Its layout, if it has one."""
        if self.method == "auto-round":
            return "awq" if "awq" in self.format else "gptq"
        return self.method if self.method in ("gptq", "awq") else ""


CT = "compressed-tensors"
SCHEMES = {
    "gptq-4": Scheme("gptq", bits=4, group=32, symmetric=False),
    "gptq-4-act-order": Scheme("gptq", bits=4, group=32, symmetric=False, reordered=True),
    "gptq-8-per-row": Scheme("gptq", bits=8),
    "gptq-8-act-order": Scheme("gptq", bits=8, group=64, reordered=True),
    "awq": Scheme("awq", bits=4, group=64, symmetric=False),
    "fp8-per-tensor": Scheme("fp8", bits=8, rows=0),
    "fp8-blocks": Scheme("fp8", bits=8, group=48, rows=48),
    "ct-4": Scheme(CT, bits=4, group=32, format="pack-quantized"),
    "ct-4-zeros": Scheme(CT, bits=4, group=64, symmetric=False, format="pack-quantized"),
    "ct-4-act-order": Scheme(CT, bits=4, group=32, reordered=True, format="pack-quantized"),
    "ct-8-packed": Scheme(CT, bits=8, format="pack-quantized"),
    "ct-int8": Scheme(CT, bits=8, format="int-quantized"),
    "ct-fp8": Scheme(CT, bits=8, format="float-quantized"),
    "auto-round": Scheme("auto-round", bits=4, group=64, symmetric=False, format="auto_round"),
    "auto-round-gptq": Scheme("auto-round", bits=4, group=32, format="auto_round:auto_gptq"),
    "auto-round-awq": Scheme("auto-round", bits=4, group=32, symmetric=False, format="auto_round:auto_awq"),
    "fp8-byte-scales": Scheme("fp8", bits=8, group=32, rows=32, scales="e8m0"),
    "ct-mxfp4": Scheme(CT, bits=4, group=32, format="mxfp4-pack-quantized", scales="e8m0"),
    "ct-mxfp8": Scheme(CT, bits=8, group=32, format="mxfp8-quantized", scales="e8m0"),
    "ct-nvfp4": Scheme(CT, bits=4, group=16, format="nvfp4-pack-quantized", scales="e4m3"),
    "modelopt-fp8": Scheme("modelopt", bits=8, rows=0, format="FP8"),
    "modelopt-mxfp4": Scheme("modelopt", bits=4, group=32, format="MXFP4", scales="e8m0"),
    "modelopt-mxfp8": Scheme("modelopt", bits=8, group=32, format="MXFP8", scales="e8m0"),
    "modelopt-nvfp4": Scheme("modelopt", bits=4, group=16, format="NVFP4", scales="e4m3"),
}
# These are only ever for experts: gpt-oss's, and those of an fp8 checkpoint such as DeepSeek's.
EXPERT_SCHEMES = {
    "mxfp4": Scheme("mxfp4", bits=4, group=32, scales="e8m0"),
    "fp4": Scheme("fp8", bits=4, group=32, scales="e8m0"),
}


def _e4m3(code: int) -> float:
    exponent, fraction = code >> 3, (code & 7) / 8
    return (1 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction * 2.0**-6


E4M3 = np.array([_e4m3(code) for code in range(127)], np.float32)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)


def stored_as(tag: str, array: np.ndarray) -> np.ndarray:
    """Bytes under the name that safetensors has for their type. Plain uint8 stands for F8_E4M3."""
    return array.astype(np.uint8).view([(tag, np.uint8)])


@dataclass
class Quantised:
    codes: np.ndarray  # [rows, cols], from 0
    scales: np.ndarray  # [row blocks, groups]
    zeros: np.ndarray
    groups: np.ndarray  # [cols], the quantisation group of each column
    values: np.ndarray  # the dequantised matrix, in float32
    tensor_scale: np.ndarray | None = None  # NVFP4's, which compressed-tensors divides by


def _nearest(levels: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, magnitudes)


def _float_scales(scheme: Scheme, wanted: np.ndarray):
    """The scales as they are stored, their values, and any scale for the whole tensor."""
    if scheme.scales == "e8m0":
        exponents = np.frexp(wanted)[1]
        return exponents + 127, np.ldexp(np.float32(1), exponents), None
    if scheme.scales != "e4m3":
        return wanted, wanted, None
    unit = np.array(wanted.max() / 448, np.float32)
    codes = _nearest(E4M3, wanted / unit)
    if scheme.method == CT:
        return codes, E4M3[codes] / (1 / unit), np.array([1 / unit], np.float32)
    return codes, E4M3[codes] * unit, unit


def quantise(scheme: Scheme, weights: np.ndarray, order_seed: object = 0) -> Quantised:
    rows, cols = weights.shape
    groups, blocks = np.arange(cols) // (scheme.group or cols), np.arange(rows) // (scheme.rows or rows)
    if scheme.reordered:
        groups = groups[np.argsort(noise(f"order {order_seed}", cols), kind="stable")]
    peaks = np.zeros((blocks.max() + 1, groups.max() + 1), np.float32)
    np.maximum.at(peaks, np.ix_(blocks, groups), np.abs(weights))
    middle = 1 << (scheme.bits - 1)
    zero_offsets = noise("zeros", peaks.size).reshape(peaks.shape) % 5 - 2
    zeros = middle + (0 if scheme.symmetric else 1) * zero_offsets
    if scheme.is_float:
        levels = E4M3 if scheme.bits == 8 else E2M1
        stored, scales, tensor_scale = _float_scales(scheme, peaks / levels[-1])
        scale = scales[np.ix_(blocks, groups)]
        codes = _nearest(levels, np.abs(weights) / scale)
        return Quantised(
            codes=codes + middle * (weights < 0),
            scales=stored,
            zeros=zeros,
            groups=groups,
            values=np.copysign(levels[codes], weights) * scale,
            tensor_scale=tensor_scale,
        )
    scales = (peaks / middle).astype(np.float16)
    scale, zero = (each[np.ix_(blocks, groups)].astype(np.float32) for each in (scales, zeros))
    codes = np.clip(np.rint(weights / scale) + zero, 0, 2 * middle - 1)
    return Quantised(
        codes=codes.astype(np.int64), scales=scales, zeros=zeros, groups=groups, values=(codes - zero) * scale
    )


def noise(key: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(2 * count), "<i2").astype(np.int64)


def _words(fields: np.ndarray, bits: int, order=None) -> np.ndarray:
    """Packs each row into int32, from the low bits up."""
    by_word = fields.reshape(len(fields), -1, 32 // bits)[..., order or slice(None)]
    return (by_word << bits * np.arange(32 // bits)).sum(-1).astype(np.uint32).view(np.int32)


def _pack_with_byte_scales(scheme: Scheme, quantised: Quantised) -> dict[str, np.ndarray]:
    codes = quantised.codes.astype(np.uint8)
    if scheme.bits == 4:
        codes = stored_as("I8" if scheme.method == "fp8" else "U8", codes[:, 0::2] | codes[:, 1::2] << 4)
    if scheme.method == "fp8":
        return {"weight": codes, "weight_scale_inv": stored_as("F8_E8M0", quantised.scales)}
    scales = stored_as("U8" if scheme.scales == "e8m0" else "F8_E4M3", quantised.scales)
    if scheme.method == "mxfp4":
        return {"blocks": codes.reshape(len(codes), -1, 16), "scales": scales}
    arrays = {"weight_packed" if "pack" in scheme.format else "weight": codes, "weight_scale": scales}
    if quantised.tensor_scale is None:
        return arrays
    own, inputs = (
        ("weight_global_scale", "input_global_scale")
        if scheme.method == CT
        else ("weight_scale_2", "input_scale")
    )
    return arrays | {own: quantised.tensor_scale, inputs: np.ones_like(quantised.tensor_scale)}


def pack(scheme: Scheme, quantised: Quantised) -> dict[str, np.ndarray]:
    """The tensors that stand for one matrix, by the suffix of their names. FP8 codes are uint8."""
    ids = quantised.groups.astype(np.int32)
    if scheme.scales:
        return _pack_with_byte_scales(scheme, quantised)
    if scheme.qweight == "gptq":
        return {
            "qweight": _words(quantised.codes, scheme.bits).T,
            "qzeros": _words(quantised.zeros.T - (scheme.format != "auto_round"), scheme.bits),
            "scales": quantised.scales.T,
        } | ({"g_idx": ids} if scheme.method == "gptq" else {})
    if scheme.qweight == "awq":
        codes, zeros = (
            _words(each.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for each in (quantised.codes, quantised.zeros)
        )
        return {"qweight": codes, "qzeros": zeros, "scales": quantised.scales.T}
    if scheme.method in ("fp8", "modelopt"):
        scales = (
            {"weight_scale_inv": quantised.scales}
            if scheme.group
            else {"weight_scale": quantised.scales.reshape(()), "input_scale": np.ones((), np.float32)}
        )
        return {"weight": quantised.codes.astype(np.uint8), **scales}
    if scheme.format != "pack-quantized":
        codes = (
            quantised.codes.astype(np.uint8) if scheme.is_float else (quantised.codes - 128).astype(np.int8)
        )
        return {"weight": codes, "weight_scale": quantised.scales}
    arrays = {
        "weight_packed": _words(quantised.codes, scheme.bits),
        "weight_scale": quantised.scales,
        "weight_shape": np.array(quantised.codes.shape),
    }
    return (
        arrays
        | ({} if scheme.symmetric else {"weight_zero_point": _words(quantised.zeros.T, scheme.bits).T})
        | ({"weight_g_idx": ids} if scheme.reordered else {})
    )


def quantization_config(scheme: Scheme) -> dict:
    if scheme.method == "gptq":
        return {
            "quant_method": "gptq",
            "bits": scheme.bits,
            "group_size": scheme.group or -1,
            "desc_act": scheme.reordered,
            "sym": scheme.symmetric,
        }
    if scheme.method == "awq":
        return {
            "quant_method": "awq",
            "bits": 4,
            "group_size": scheme.group,
            "version": "gemm",
            "zero_point": True,
        }
    if scheme.method == "fp8":
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [scheme.rows, scheme.group] if scheme.group else None,
            "scale_fmt": "ue8m0" if scheme.scales else None,
        }
    if scheme.method == "auto-round":
        return {
            "quant_method": "auto-round",
            "packing_format": scheme.format,
            "bits": scheme.bits,
            "group_size": scheme.group,
            "data_type": "int",
            "sym": scheme.symmetric,
        }
    if scheme.method == "modelopt":
        return {"quant_method": "modelopt", "quant_algo": scheme.format, "ignore": ["lm_head"]}
    if scheme.method == "mxfp4":
        return {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}
    weights = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.is_float else "int",
        "symmetric": scheme.symmetric,
        "strategy": "tensor_group" if scheme.scales == "e4m3" else "group" if scheme.group else "channel",
        "scale_dtype": {"e8m0": "torch.uint8", "e4m3": "torch.float8_e4m3fn"}.get(scheme.scales),
        "group_size": scheme.group or None,
        "actorder": "group" if scheme.reordered else None,
    }
    return {
        "quant_method": CT,
        "format": scheme.format,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


def sample(scheme: Scheme) -> Quantised:
    shape = (96, 128)
    return quantise(scheme, (noise("sample", math.prod(shape)).reshape(shape) / 2**17).astype(np.float32))


def digest(arrays: dict[str, np.ndarray]) -> dict[str, str]:
    return {
        name: f"{list(a.shape)} {hashlib.sha256(a.tobytes()).hexdigest()[:16]}"
        for name, a in sorted(arrays.items())
    }
