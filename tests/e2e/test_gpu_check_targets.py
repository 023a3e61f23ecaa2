"""gpu-check's verdicts on speed: each target passes at its mark and fails just short of it. The figures come
from a mock of an H100, except that the saturating load meets a real server on the CPU."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from tools.gpu_check import (
    against_pytorch,
    choices,
    experts,
    flood,
    recurrence,
    saturation,
    sizes,
    speed,
    sweep,
    targets,
)
from tools.gpu_check.candidates import CANDIDATES
from tools.gpu_check.models import generate
from tools.gpu_check.programs import Failed, Programs
from tools.gpu_check.targets import Verdicts
from tools.models.recipes import PRESETS
from tools.paths import ROOT

H100 = "NVIDIA H100 80GB HBM3"
# 2,048 rows through 8 experts of 3 matrices of 2,048 by 768, in 4 layers.
EXPERTS_FLOP = 2048 * 8 * 3 * 2048 * 768 * 2 * 4
# In 3 layers of Qwen3.8-27B, whose work is the smaller: 64 states read and written, and 6,144 rows.
STATES_BYTES = 3 * 64 * 2 * 48 * 128 * 128 * 4
ROWS_BYTES = 3 * 6144 * (2 * 16 * 128 + 3 * 48 * 128) * 2


def work(rate, share=0.1, tokens=1, **seconds):
    return {"tokens_per_second": rate, "share": share, "profile": {"tokens": tokens, "seconds": seconds}}


def barely_passing():
    """What `bench` reports, by the weights' format, the streams and the prompt's tokens."""
    ceilings = {"bytes_per_second": 3e12, "flops": 700e12, "fp8_flops": 1300e12}
    figures = {
        "none 1 4096": {
            "start": {"seconds": 11.0, "streaming_seconds": 3.0},
            "decode": work(170, 0.90),
            "prefill": work(39000, 0.80) | {"tokens_per_second_with_logprobs": 39000 / 1.149},
        },
        "none 64 8192": {
            "start": {"seconds": 7.0, "streaming_seconds": 2.0},
            "decode": work(6000, 0.80, attention=4 * 100e-6),
            "prefill": work(40000, attention=4 * 999e-6),
        },
        "fp8 64 8192": {"decode": work(1), "prefill": work(60000)},
        "int4 64 8192": {"decode": work(9000), "prefill": work(34000)},
        "int4 1 1024": {"decode": work(400, 0.65)},
        "none 64 2048": {"decode": work(1), "prefill": work(1, tokens=2048, experts=EXPERTS_FLOP / 316e12)},
        "none 64 6144": {
            "decode": work(1, tokens=64, recurrence=STATES_BYTES / 2.26e12),
            "prefill": work(1, tokens=6144, recurrence=ROWS_BYTES / 0.451e12),
        },
        "fp8 64 2048": {"decode": work(1), "prefill": work(1, tokens=2048, experts=EXPERTS_FLOP / 586e12)},
    }
    return {key: {"dtype": "bfloat16", "ceilings": dict(ceilings), **found} for key, found in figures.items()}


@dataclass(frozen=True)
class MockCard(Programs):
    name: str = H100
    figures: dict = field(default_factory=barely_passing)

    def describe_gpus(self, folder):
        return [{"budget_bytes": 79 << 30, "device_name": self.name}]

    def run_json(self, *args):
        def value(flag, default):
            return args[args.index(flag) + 1] if flag in args else default

        if args[0] == "doctor":
            return self.figures
        return self.figures[
            f"{value('--quantize', 'none')} {value('--streams', 1)} {value('--prompt-tokens', 0)}"
        ]


@pytest.fixture
def card(monkeypatch):
    for module in (speed, sizes, choices):
        monkeypatch.setattr(module, "generate", lambda recipe, folder: folder)
    monkeypatch.setattr(sizes, "available_host_bytes", lambda: 128 << 30)
    peer = {"decode": {"flash": 150e-6, "cudnn": 100e-6}, "prefill": {"flash": 1600e-6, "cudnn": 900e-6}}
    monkeypatch.setattr(against_pytorch, "_require", lambda *packages: None)
    monkeypatch.setattr(against_pytorch, "_ask_pytorch", lambda *args: peer)
    return MockCard(Path("plimsoll"), Path("worker"), Path("tests"), emulated=False)


def findings_of(stage, card):
    return "\n".join(stage(card, Path("work")))


def test_every_target_is_met_at_its_mark(card):
    stages = (speed.speed, experts.experts, recurrence.recurrence, against_pytorch.attention)
    found = [findings_of(stage, card) for stage in stages]
    assert [text.count(" is met") for text in found] == [10, 2, 4, 2]
    assert (
        "fp8 prefill of 8192: 60000.0 tokens/s, 1.50 times bfloat16's speed; the target of 1.50" in found[0]
    )


@pytest.mark.parametrize(
    ("stage", "figure", "factor", "name"),
    [
        (speed.speed, "none 1 4096/start/seconds", 1.01, "a first start"),
        (speed.speed, "none 64 8192/start/streaming_seconds", 0.99, "a later start"),
        (speed.speed, "none 1 4096/decode/share", 0.99, "decode, one stream"),
        (speed.speed, "none 1 4096/prefill/share", 0.99, "prefill of 4096"),
        (speed.speed, "none 1 4096/prefill/tokens_per_second_with_logprobs", 0.99, "prompt logprobs"),
        (speed.speed, "none 64 8192/decode/share", 0.99, "decode, 64 streams"),
        (speed.speed, "fp8 64 8192/prefill/tokens_per_second", 0.99, "fp8 prefill of 8192"),
        (speed.speed, "int4 64 8192/prefill/tokens_per_second", 0.99, "int4 prefill of 8192"),
        (speed.speed, "int4 64 8192/decode/tokens_per_second", 0.99, "int4 decode, 64 streams"),
        (speed.speed, "int4 1 1024/decode/share", 0.99, "int4 decode, one stream"),
        (experts.experts, "none 64 2048/prefill/profile/seconds/experts", 1.01, "qwen3.* in 16 bits"),
        (experts.experts, "fp8 64 2048/ceilings/fp8_flops", 1.01, "qwen3.* in fp8"),
        (experts.experts, "fp8 64 2048/ceilings/fp8_flops", 0, "qwen3.* in fp8"),
        (recurrence.recurrence, "none 64 6144/decode/profile/seconds/recurrence", 1.01, "Qwen.*decode"),
        (recurrence.recurrence, "none 64 6144/prefill/profile/seconds/recurrence", 1.01, "Qwen.*prefill"),
        (against_pytorch.attention, "none 64 8192/decode/profile/seconds/attention", 1.01, "decode"),
        (against_pytorch.attention, "none 64 8192/prefill/profile/seconds/attention", 1.01, "prefill"),
    ],
)
def test_a_figure_just_short_of_its_mark_fails_and_only_on_an_h100(card, stage, figure, factor, name):
    *path, last = figure.split("/")
    holder = card.figures
    for key in path:
        holder = holder[key]
    holder[last] *= factor
    with pytest.raises(Failed, match=f"^targets missed: {name}[^;]*$"):
        findings_of(stage, card)
    assert "target" not in findings_of(stage, replace(card, name="NVIDIA A100-SXM4-80GB"))


def test_the_manual_has_every_mark():
    section = (ROOT / "docs/gpu-check.md").read_text().split("## Pass marks")[1].split("\n## ")[0]
    stated = re.findall(r"^\|[^|]*\|[^|]*\| (?:At most )?([\d.,]+)(%?)", section, re.MULTILINE)
    marks = [target.mark for target in vars(targets).values() if isinstance(target, targets.Target)]
    assert sorted(float(n.replace(",", "")) / (100 if percent else 1) for n, percent in stated) == sorted(
        marks
    )


def test_the_generated_experts_share_their_rows_evenly(tmp_path):
    real = PRESETS["qwen3-30b-a3b"]
    folder = generate(replace(real, layers=1, mlp_width=16, vocab=experts.ROWS), tmp_path / "model")
    data = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])

    def tensor(name):
        entry = header[f"model.{name}.weight"]
        first, end = entry["data_offsets"]
        bits = np.frombuffer(data[start + first : start + end], np.uint16).astype(np.uint32) << 16
        return bits.view(np.float32).reshape(entry["shape"])

    # At worst, every layer that is timed adds one and the same output of unit size to all rows.
    rows = tensor("embed_tokens") + np.random.default_rng(1).normal(0, sizes.FEW_LAYERS**0.5, real.hidden)
    logits = (rows * tensor("layers.0.post_attention_layernorm")) @ tensor("layers.0.mlp.gate").T
    loads = np.bincount(np.argsort(-logits)[:, : real.experts_used].ravel(), minlength=real.experts)
    assert loads.min() > 0 and loads.max() < 3 * loads.mean()


@pytest.fixture
def address(serve, model):
    return serve(model(vocab=1000, spells_every_token=True), "--grpc-port", "off").http_address


SMALL_LOAD = saturation.Load(requests=12, clients=5, prompt=40, output=7)


@pytest.mark.parametrize(("mark", "missed"), [(1, 0), (1e9, 1)])
def test_the_saturated_rate_is_all_the_output_over_all_the_time(address, monkeypatch, mark, missed):
    monkeypatch.setattr(targets, "SATURATION", targets.SATURATION._replace(mark=mark, form="{:.6f} tokens/s"))
    floods, verdicts = [], Verdicts(has_targets=True)
    monkeypatch.setattr(saturation, "Flood", lambda *args: floods.append(flood.Flood(*args)) or floods[0])
    rate, counters = saturation.measure(address, SMALL_LOAD, 1000, verdicts)
    assert "12 of 12 requests" in rate and f" {12 * 7 / floods[0].seconds:.6f} tokens/s" in rate
    assert "0 preemptions, and 0 tokens from the prefix cache" in counters
    assert len(verdicts.missed) == missed


def test_a_load_that_is_cut_short_has_missed_its_target(address):
    full = saturation.Load()
    assert full.requests * full.output / full.longest_s < targets.SATURATION.mark
    rate, _ = saturation.measure(address, replace(SMALL_LOAD, longest_s=0), 1000, Verdicts(has_targets=False))
    assert re.search(r": [0-5] of 12 requests", rate)


def test_a_refused_request_fails_the_load_with_its_cause(address):
    with pytest.raises(Failed, match=r"400.*context"):
        list(saturation.measure(address, replace(SMALL_LOAD, prompt=3000), 1000, Verdicts(has_targets=False)))


def test_only_the_sxm_card_has_the_absolute_target():
    large = sizes.Sizes("llama-3.1-8b", PRESETS["llama-3.1-8b"])
    names = (H100, "NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H200")
    assert [saturation.has_target(replace(large, card=name)) for name in names] == [True, False, False, False]


@pytest.mark.parametrize("chunked", [True, False])
def test_an_answer_may_arrive_in_any_pieces_and_must_reach_its_end(chunked):
    pieces = [b'data: {"usage":{"completion_to', b'kens":1000}}\n\n', b"data: [DONE]\n\n", b""]
    framing = b"Transfer-Encoding: chunked" if chunked else b"Content-Length: %d" % sum(map(len, pieces))
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) if chunked else piece for piece in pieces)
    whole = b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (framing, body)
    answer = flood.Answer()
    for at in range(len(whole)):
        if at == whole.index(b"[DONE]"):
            with pytest.raises(Failed, match="did not finish"):
                answer.output_tokens()
        answer.take(whole[at : at + 1])
    assert answer.output_tokens() == 1000


def test_the_report_shows_the_choices_and_a_barred_candidate_fails(card):
    site = {"operation": "product", "outputs": 6144, "depth": 4096, "weights": "dense", "variant": 0}
    winners = {1: "streamed", 16: "streamed", 64: "cublaslt"}
    chosen = [{**site, "rows": n, "chosen": name, "microseconds": {name: n}} for n, name in winners.items()]
    rank = {"choices": chosen, "barred": []}
    card = replace(card, figures={"ranks": [rank]})
    assert "| 1 to 16 | streamed | streamed 16.0 |\n| product | 6144 x 4096 | dense | 64 | cublaslt" in (
        findings_of(choices.choices, card)
    )
    rank["barred"].append({"name": "cutlass-experts", "reason": "it hung"})
    with pytest.raises(Failed, match="without cutlass-experts"):
        findings_of(choices.choices, card)


def test_every_candidate_has_a_stage_and_the_sweep_has_every_setting():
    names = re.findall(r'\.name = "([\w-]+)"', (ROOT / "common/choice/candidates.c").read_text())
    assert sorted(names) == sorted(candidate.name for candidate in CANDIDATES)
    settings = re.findall(r"\{CHOICE\((\w+)\)", (ROOT / "kernels/cuda/tuning.c").read_text())
    assert set(settings) == {knob.name for knob in sweep.SWEEP}
