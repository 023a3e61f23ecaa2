"""Quantises matrices and packs them as GPTQ, AWQ, FP8 and compressed-tensors checkpoints have them.

make_packing_values.py has each format's own code pack the same sample, and records the digests to match.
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

    @property
    def is_fp8(self) -> bool:
        return self.method == "fp8" or self.format == "float-quantized"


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
}


def _e4m3(code: int) -> float:
    exponent, fraction = code >> 3, (code & 7) / 8
    return (1 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction * 2.0**-6


E4M3 = np.array([_e4m3(code) for code in range(127)], np.float32)


@dataclass
class Quantised:
    codes: np.ndarray  # [rows, cols], from 0
    scales: np.ndarray  # [row blocks, groups]
    zeros: np.ndarray
    groups: np.ndarray  # [cols], the quantisation group of each column
    values: np.ndarray  # the dequantised matrix, in float32


def quantise(scheme: Scheme, weights: np.ndarray, order_seed: object = 0) -> Quantised:
    rows, cols = weights.shape
    groups, blocks = np.arange(cols) // (scheme.group or cols), np.arange(rows) // (scheme.rows or rows)
    if scheme.reordered:
        groups = groups[np.argsort(noise(f"order {order_seed}", cols), kind="stable")]
    peaks = np.zeros((blocks.max() + 1, groups.max() + 1), np.float32)
    np.maximum.at(peaks, np.ix_(blocks, groups), np.abs(weights))
    middle = 1 << (scheme.bits - 1)
    scales = peaks / 448 if scheme.is_fp8 else (peaks / middle).astype(np.float16)
    zero_offsets = noise("zeros", peaks.size).reshape(peaks.shape) % 5 - 2
    zeros = middle + (0 if scheme.symmetric else 1) * zero_offsets
    scale, zero = (each[np.ix_(blocks, groups)].astype(np.float32) for each in (scales, zeros))
    if scheme.is_fp8:
        codes = np.searchsorted((E4M3[1:] + E4M3[:-1]) / 2, np.abs(weights) / scale)
        return Quantised(
            codes=codes + 128 * (weights < 0),
            scales=scales,
            zeros=zeros,
            groups=groups,
            values=np.copysign(E4M3[codes], weights) * scale,
        )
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


def pack(scheme: Scheme, quantised: Quantised) -> dict[str, np.ndarray]:
    """The tensors that stand for one matrix, by the suffix of their names. FP8 codes are uint8."""
    ids = quantised.groups.astype(np.int32)
    if scheme.method == "gptq":
        zeros = _words(quantised.zeros.T - 1, scheme.bits)
        return {
            "qweight": _words(quantised.codes, scheme.bits).T,
            "qzeros": zeros,
            "scales": quantised.scales.T,
            "g_idx": ids,
        }
    if scheme.method == "awq":
        codes, zeros = (
            _words(each.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for each in (quantised.codes, quantised.zeros)
        )
        return {"qweight": codes, "qzeros": zeros, "scales": quantised.scales.T}
    if scheme.method == "fp8":
        scales = (
            {"weight_scale_inv": quantised.scales}
            if scheme.group
            else {"weight_scale": quantised.scales.reshape(()), "input_scale": np.ones((), np.float32)}
        )
        return {"weight": quantised.codes.astype(np.uint8), **scales}
    if scheme.format != "pack-quantized":
        codes = quantised.codes.astype(np.uint8) if scheme.is_fp8 else (quantised.codes - 128).astype(np.int8)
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
        }
    weights = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.is_fp8 else "int",
        "symmetric": scheme.symmetric,
        "strategy": "group" if scheme.group else "channel",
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
