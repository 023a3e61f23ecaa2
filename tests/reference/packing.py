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
    rows: int = 1  # likewise
    symmetric: bool = True
    reordered: bool = False
    format: str = ""

    @property
    def is_fp8(self) -> bool:
        return self.method == "fp8" or self.format == "float-quantized"


CT = "compressed-tensors"
SCHEMES = {
    "gptq-4": Scheme("gptq", 4, 32, symmetric=False),
    "gptq-4-act-order": Scheme("gptq", 4, 32, symmetric=False, reordered=True),
    "gptq-8-per-row": Scheme("gptq", 8),
    "gptq-8-act-order": Scheme("gptq", 8, 64, reordered=True),
    "awq": Scheme("awq", 4, 64, symmetric=False),
    "fp8-per-tensor": Scheme("fp8", 8, rows=0),
    "fp8-blocks": Scheme("fp8", 8, 48, rows=48),
    "ct-4": Scheme(CT, 4, 32, format="pack-quantized"),
    "ct-4-zeros": Scheme(CT, 4, 64, symmetric=False, format="pack-quantized"),
    "ct-4-act-order": Scheme(CT, 4, 32, reordered=True, format="pack-quantized"),
    "ct-8-packed": Scheme(CT, 8, format="pack-quantized"),
    "ct-int8": Scheme(CT, 8, format="int-quantized"),
    "ct-fp8": Scheme(CT, 8, format="float-quantized"),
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
    groups: np.ndarray  # [cols]
    values: np.ndarray  # what all that stands for, in float32


def quantise(s: Scheme, weights: np.ndarray, order_seed: object = 0) -> Quantised:
    rows, cols = weights.shape
    groups, blocks = np.arange(cols) // (s.group or cols), np.arange(rows) // (s.rows or rows)
    if s.reordered:
        groups = groups[np.argsort(noise(f"order {order_seed}", cols), kind="stable")]
    peaks = np.zeros((blocks.max() + 1, groups.max() + 1), np.float32)
    np.maximum.at(peaks, np.ix_(blocks, groups), np.abs(weights))
    middle = 1 << (s.bits - 1)
    scales = peaks / 448 if s.is_fp8 else (peaks / middle).astype(np.float16)
    wobble = noise("zeros", peaks.size).reshape(peaks.shape) % 5 - 2
    zeros = middle + (0 if s.symmetric else 1) * wobble
    scale, zero = (each[np.ix_(blocks, groups)].astype(np.float32) for each in (scales, zeros))
    if s.is_fp8:
        codes = np.searchsorted((E4M3[1:] + E4M3[:-1]) / 2, np.abs(weights) / scale)
        return Quantised(
            codes + 128 * (weights < 0), scales, zeros, groups, np.copysign(E4M3[codes], weights) * scale
        )
    codes = np.clip(np.rint(weights / scale) + zero, 0, 2 * middle - 1)
    return Quantised(codes.astype(np.int64), scales, zeros, groups, (codes - zero) * scale)


def noise(key: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(2 * count), "<i2").astype(np.int64)


def _words(fields: np.ndarray, bits: int, order=None) -> np.ndarray:
    """Packs each row into int32, from the low bits up."""
    grouped = fields.reshape(len(fields), -1, 32 // bits)[..., order or slice(None)]
    return (grouped << bits * np.arange(32 // bits)).sum(-1).astype(np.uint32).view(np.int32)


def pack(s: Scheme, q: Quantised) -> dict[str, np.ndarray]:
    """By suffix. FP8 codes are uint8."""
    ids = q.groups.astype(np.int32)
    if s.method == "gptq":
        zeros = _words(q.zeros.T - 1, s.bits)
        return {"qweight": _words(q.codes, s.bits).T, "qzeros": zeros, "scales": q.scales.T, "g_idx": ids}
    if s.method == "awq":
        codes, zeros = (_words(each.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for each in (q.codes, q.zeros))
        return {"qweight": codes, "qzeros": zeros, "scales": q.scales.T}
    if s.method == "fp8":
        scales = (
            {"weight_scale_inv": q.scales}
            if s.group
            else {"weight_scale": q.scales.reshape(()), "input_scale": np.ones((), np.float32)}
        )
        return {"weight": q.codes.astype(np.uint8), **scales}
    if s.format != "pack-quantized":
        codes = q.codes.astype(np.uint8) if s.is_fp8 else (q.codes - 128).astype(np.int8)
        return {"weight": codes, "weight_scale": q.scales}
    arrays = {
        "weight_packed": _words(q.codes, s.bits),
        "weight_scale": q.scales,
        "weight_shape": np.array(q.codes.shape),
    }
    return (
        arrays
        | ({} if s.symmetric else {"weight_zero_point": _words(q.zeros.T, s.bits).T})
        | ({"weight_g_idx": ids} if s.reordered else {})
    )


def quantization_config(s: Scheme) -> dict:
    if s.method == "gptq":
        return {
            "quant_method": "gptq",
            "bits": s.bits,
            "group_size": s.group or -1,
            "desc_act": s.reordered,
            "sym": s.symmetric,
        }
    if s.method == "awq":
        return {
            "quant_method": "awq",
            "bits": 4,
            "group_size": s.group,
            "version": "gemm",
            "zero_point": True,
        }
    if s.method == "fp8":
        return {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [s.rows, s.group] if s.group else None,
        }
    weights = {
        "num_bits": s.bits,
        "type": "float" if s.is_fp8 else "int",
        "symmetric": s.symmetric,
        "strategy": "group" if s.group else "channel",
        "group_size": s.group or None,
        "actorder": "group" if s.reordered else None,
    }
    return {
        "quant_method": CT,
        "format": s.format,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


def sample(s: Scheme) -> Quantised:
    shape = (96, 128)
    return quantise(s, (noise("sample", math.prod(shape)).reshape(shape) / 2**17).astype(np.float32))


def digest(arrays: dict[str, np.ndarray]) -> dict[str, str]:
    return {
        name: f"{list(a.shape)} {hashlib.sha256(a.tobytes()).hexdigest()[:16]}"
        for name, a in sorted(arrays.items())
    }
