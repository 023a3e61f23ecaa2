"""Faults of one line each, across the product, and the test of the default run that catches each.

plant.py plants them. A change to one of these lines fails test_tooling.py until its fault is updated.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CTest:
    name: str
    program: str | None = None  # if it is not named after the test

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.program or self.name,)


@dataclass(frozen=True)
class PyTest:
    name: str
    targets: tuple[str, ...] = ("plimsoll", "plimsoll-worker-cpu")


@dataclass(frozen=True)
class Fault:
    name: str
    path: str
    sound: str
    faulty: str
    test: CTest | PyTest

    def applied_to(self, source: str) -> str:
        if source.count(self.sound) != 1:
            raise ValueError(f"{self.name}: {self.path} must hold {self.sound!r} once; update the fault")
        return source.replace(self.sound, self.faulty)


CPU_KERNELS = CTest("test_kernels_cpu")
CPU_PRODUCTS = CTest("test_cpu_products")
EMULATED_KERNELS = CTest("kernels_emulated", program="test_kernels_emulated")
EMULATED_STATES = CTest("kernels_emulated_small_card", program="test_kernels_emulated")
ACCURACY = "tests/e2e/test_accuracy.py::"
LATE_MASKS = "tests/e2e/test_late_masks.py::"
NUMBER_TERMS = "tests/coordinator/grammar/regex/test_number_terms.py::"
OPENAI = "tests/e2e/api/test_openai.py::"
SPLITS = PyTest(ACCURACY + "test_splits_types_and_chunks")
PUBLISHED = "tests/e2e/formats/test_published_layouts.py::"
SCHEMAS = "tests/coordinator/grammar/schema/"

FAULTS = [
    Fault(
        name="end-token-allowed-anywhere",
        path="coordinator/engine/guide.c",
        sound="set_tokens(g, mask, g->job->end_token_count, may_end);",
        faulty="set_tokens(g, mask, g->job->end_token_count, may_end || g->tokens > 0);",
        test=CTest("test_engine_constraints"),
    ),
    Fault(
        name="stop-string-judged-by-the-tokens-end",
        path="coordinator/engine/guide.c",
        sound="(g->text_bytes - dropped_bytes) % REMEMBERED_PLACES",
        faulty="g->text_bytes % REMEMBERED_PLACES",
        test=CTest("test_engine_constraints"),
    ),
    Fault(
        name="grammars-shared-between-tenants",
        path="coordinator/engine/compile.c",
        sound="&job->cache_scope, sizeof job->cache_scope)",
        faulty="&job->cache_scope, 0)",
        test=CTest("test_engine_constraints"),
    ),
    Fault(
        name="slow-masks-never-take-turns",
        path="coordinator/scheduler/step.c",
        sound="step->mask_shares += share;",
        faulty="step->mask_shares += 0;",
        test=CTest("test_engine_constraints"),
    ),
    Fault(
        name="thinking-budget-one-late",
        path="coordinator/engine/guide.c",
        sound="budget_left(g) <= 0 &&",
        faulty="budget_left(g) < 0 &&",
        test=CTest("test_engine_parts"),
    ),
    Fault(
        name="parser-misses-skipped-tokens",
        path="coordinator/engine/job.c",
        sound=".fences_skipped = has_markup,",
        faulty=".fences_skipped = has_markup && job->stops,",
        test=CTest("test_engine_parts"),
    ),
    Fault(
        name="cache-evicts-newest",
        path="coordinator/scheduler/pages.c",
        sound="p->published ? anchor(pool)->older : pool->count",
        faulty="pool->count",
        test=CTest("test_scheduler"),
    ),
    Fault(
        name="cache-ignores-parent",
        path="coordinator/scheduler/pages.c",
        sound="a->parent == b->parent &&",
        faulty="",
        test=CTest("test_scheduler_simulation"),
    ),
    Fault(
        name="prompt-scores-own-token",
        path="coordinator/scheduler/step.c",
        sound="seq->prompt[b->rows[PL_MAIN_POOL][row].position + 1]",
        faulty="seq->prompt[b->rows[PL_MAIN_POOL][row].position]",
        test=CTest("test_scheduler_simulation"),
    ),
    Fault(
        name="biases-overfill-step",
        path="coordinator/scheduler/step.c",
        sound="step->limit.biases - step->bias_count",
        faulty="step->limit.biases",
        test=CTest("test_scheduler"),
    ),
    Fault(
        name="state-outlives-its-page",
        path="coordinator/scheduler/sequence.c",
        sound="pl_slots_forget_page(&pools->states, seq->pages[PL_MAIN_POOL][i]);",
        faulty="",
        test=CTest("test_scheduler_simulation"),
    ),
    Fault(
        name="state-saved-at-prompt-end",
        path="coordinator/scheduler/pools.h",
        sound="#define PL_REWRITTEN_TOKENS 16",
        faulty="#define PL_REWRITTEN_TOKENS 1",
        test=CTest("test_scheduler_states"),
    ),
    Fault(
        name="reply-flushes-windows",
        path="coordinator/scheduler/pools.c",
        sound="pl_pages_drop : pl_pages_pass",
        faulty="pl_pages_pass : pl_pages_pass",
        test=CTest("test_scheduler_states"),
    ),
    Fault(
        name="state-read-too-early",
        path="coordinator/scheduler/slots.c",
        sound="s->ready_step = ready_step;",
        faulty="s->ready_step = ready_step * 0;",
        test=CTest("test_scheduler_states"),
    ),
    Fault(
        name="states-never-superseded",
        path="coordinator/scheduler/saving.c",
        sound="opens ? PL_OPENING_STATE : PL_SUPERSEDED_STATE",
        faulty="opens ? PL_OPENING_STATE : kind",
        test=CTest("test_scheduler_states"),
    ),
    Fault(
        name="offload-drops-saved-states",
        path="worker/offload.c",
        sound="marks[span->state.saved] |= PAGE_WRITTEN",
        faulty="marks[span->state.saved] |= 0",
        test=PyTest(
            "tests/e2e/cluster/test_recurrent_state.py::test_offloaded_states_give_the_bits_of_resident_ones",
            targets=("plimsoll", "plimsoll-worker-emulated"),
        ),
    ),
    Fault(
        name="shards-drop-last-columns",
        path="common/model/shard.c",
        sound="pl_ceil_div(width, unit)",
        faulty="(width / unit)",
        test=CTest("test_shard"),
    ),
    Fault(
        name="fp8-scales-transposed",
        path="kernels/cuda/device/narrow.cuh",
        sound="(size_t)group * to.scale_stride + row",
        faulty="(size_t)row * (((width - 1) >> to.group_shift) + 1) + group",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="residual-too-narrow",
        path="common/layout/layout.c",
        sound="residual = pl_take(a, s->max_rows, s->hidden * sizeof(float));",
        faulty="residual = pl_take(a, s->max_rows, s->hidden * sizeof(float) / 2);",
        test=SPLITS,
    ),
    Fault(
        name="logits-of-one-rank",
        path="common/layout/layout.c",
        sound="pl_mul(s->ranks, s->max_spans)",
        faulty="s->max_spans",
        test=PyTest("tests/e2e/test_plan.py"),
    ),
    Fault(
        name="values-rotated",
        path="common/model/build/attention.c",
        sound="like_values(s, PL_VALUE, PL_KV_HEADS_AXIS)",
        faulty="like_keys(s, PL_VALUE, PL_KV_HEADS_AXIS, pairs)",
        test=SPLITS,
    ),
    Fault(
        name="every-rank-takes-first-heads",
        path="worker/load/slice.c",
        sound="from = (items.first + h) * size",
        faulty="from = h * size",
        test=SPLITS,
    ),
    Fault(
        name="fused-chunks-read-twice",
        path="worker/load/slice.c",
        sound="row / part_rows * chunk_rows + w->fused_first",
        faulty="row / part_rows / 2 * chunk_rows + w->fused_first",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-qwen3-next]"),
    ),
    Fault(
        name="mamba-swaps-b-and-c",
        path="common/model/build/recurrence.c",
        sound="roles[2], roles[1], roles[0]",
        faulty="roles[2], roles[0], roles[1]",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-nemotron3]"),
    ),
    Fault(
        name="proportional-turns-every-pair",
        path="common/model/rope.c",
        sound="pair >= (uint32_t)(pairs * r->partial_rotary_factor + 1e-6)",
        faulty="pair >= pairs",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-gemma4]"),
    ),
    Fault(
        name="cpu-delta-recalls-before-decay",
        path="kernels/cpu/simd/recurrence.h",
        sound="value - decay * recalled[v]",
        faulty="value - recalled[v]",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-qwen3.5]"),
    ),
    Fault(
        name="cpu-mamba-heads-share-a-skip",
        path="kernels/cpu/recurrence.c",
        sound="a->skips[head] : 0",
        faulty="a->skips[0] : 0",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-nemotron3]"),
    ),
    Fault(
        name="cpu-convolution-forgets-its-past",
        path="kernels/cpu/simd/recurrence.h",
        sound="memmove(c->past + t * size, in[t],",
        faulty="memmove(c->past + t * size, in[0],",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-qwen3.5]"),
    ),
    Fault(
        name="gain-offset-lost",
        path="worker/load/slice.c",
        sound="t->bias ? 0 : s->weight->addend",
        faulty="0",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-gemma2]"),
    ),
    Fault(
        name="first-position-not-embedded",
        path="kernels/cpu/layers.c",
        sound="a->positions.data && r.position <",
        faulty="a->positions.data && r.position > 0 && r.position <",
        test=PyTest(ACCURACY + "test_fp32_agrees_closely[tiny-gpt2]"),
    ),
    Fault(
        name="candidate-may-be-8-percent-off",
        path="kernels/cuda/choice/probes.cu",
        sound="error <= r.bound * r.bound * length",
        faulty="error <= r.bound * length",
        test=PyTest(
            "tests/e2e/test_gpu_choices.py::test_a_named_candidate_that_is_wrong_ends_the_start[cublaslt]",
            targets=("plimsoll", "plimsoll-worker-emulated"),
        ),
    ),
    Fault(
        name="gpu-variance-keeps-mean",
        path="kernels/cuda/device/norm.cuh",
        sound="(v - mean) * (v - mean)",
        faulty="v * v + 0 * mean",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="top-k-keeps-one-more",
        path="kernels/cpu/sampler.c",
        sound="c->count) < k) magnitude",
        faulty="c->count) <= k) magnitude",
        test=CPU_KERNELS,
    ),
    Fault(
        name="penalty-rewards-negative-logits",
        path="kernels/cpu/sampler.c",
        sound=": logit * s->repetition_penalty",
        faulty=": logit / s->repetition_penalty",
        test=CPU_KERNELS,
    ),
    Fault(
        name="mask-spares-a-words-last-token",
        path="kernels/cpu/sampler.c",
        sound="~allowed & UINT32_MAX >> (32 - count)",
        faulty="~allowed & UINT32_MAX >> (32 - count) >> 1",
        test=CPU_KERNELS,
    ),
    Fault(
        name="gpu-bias-lifts-a-mask",
        path="kernels/cuda/kernels/sample.cu",
        sound="final_logit(token, raw.at(token) + biases[i].value)",
        faulty="penalise(s, raw.at(token) + biases[i].value, marks_of(token))",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="sampler-does-not-await-its-masks",
        path="worker/forward.c",
        sound="    w->op->await(w->device, PL_FENCE_MASKS);\n",
        faulty="",
        test=PyTest(LATE_MASKS + "test_gpus_obey_masks", ("late_masks", "plimsoll-worker-emulated")),
    ),
    Fault(
        name="ranks-blamed-for-late-masks",
        path="coordinator/ranks/steps.c",
        sound=" && !ranks->owes_masks[oldest % PL_STEPS_IN_FLIGHT]",
        faulty="",
        test=PyTest(
            LATE_MASKS + "test_late_masks_neither_count_against_the_ranks_nor_keep_them_busy",
            ("late_masks", "plimsoll-worker-cpu"),
        ),
    ),
    Fault(
        name="choice-bias-ignored",
        path="kernels/cpu/routing.c",
        sound="key + router->choice_biases[e]",
        faulty="key",
        test=CPU_KERNELS,
    ),
    Fault(
        name="group-counts-its-best-alone",
        path="kernels/cpu/routing.c",
        sound="fmaxf(best + next, -INFINITY)",
        faulty="fmaxf(best, next)",
        test=CPU_KERNELS,
    ),
    Fault(
        name="shared-gate-from-an-experts-logit",
        path="kernels/cpu/routing.c",
        sound="logits[router->matrix.rows - PL_MATRIX_UNIT]",
        faulty="logits[0]",
        test=CPU_KERNELS,
    ),
    Fault(
        name="up-unclamped-below",
        path="kernels/cpu/simd/rows.h",
        sound="larger(splat(-limit), up)",
        faulty="up",
        test=CPU_KERNELS,
    ),
    Fault(
        name="first-branch-dropped",
        path="kernels/cpu/layers.c",
        sound="simd->add(delta, delta, a->branch.held + row * hidden, hidden);",
        faulty="",
        test=CPU_KERNELS,
    ),
    Fault(
        name="every-rank-adds-experts-bias",
        path="worker/forward/feed_forward.c",
        sound="s->ranges[PL_WIDTH_AXIS].first == 0 ? down.bias : NULL",
        faulty="down.bias",
        test=PyTest(ACCURACY + "test_generated_models[tiny-gpt-oss-2]"),
    ),
    Fault(
        name="gpu-keeps-a-group-too-many",
        path="kernels/cuda/device/choice.cuh",
        sound="(uint32_t)__popc(better) < rule.routing.groups_used",
        faulty="(uint32_t)__popc(better) <= rule.routing.groups_used",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-choice-bias-ignored",
        path="kernels/cuda/device/choice.cuh",
        sound="scores[i] * unit + biases[i]",
        faulty="scores[i] * unit",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-rows-share-the-shared-gate",
        path="kernels/cuda/kernels/mix.cu",
        sound="m.shared_weights[blockIdx.x]",
        faulty="m.shared_weights[0]",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-experts-share-a-bias",
        path="kernels/cuda/device/epilogue.cuh",
        sound="tile->expert * p.outputs",
        faulty="tile->expert / 2 * p.outputs",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-projection-overwrites",
        path="kernels/cuda/host/forward.c",
        sound="a->adds ? PL_CUDA_ADD : PL_CUDA_STORE",
        faulty="PL_CUDA_STORE",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-residual-unscaled",
        path="kernels/cuda/device/norm.cuh",
        sound="element *= residual_scale",
        faulty="element *= 1",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="scattered-branch-reads-first-rows",
        path="kernels/cuda/host/reduce.c",
        sound="if (a->branch.gain) own.branch.held +=",
        faulty="if (!a->branch.gain) own.branch.held +=",
        test=CTest("kernels_emulated_scattered_norm_2", program="test_kernels_emulated"),
    ),
    Fault(
        name="merge-forgets-left-neighbour",
        path="coordinator/text/tokenizer/merges.c",
        sound="if (left->previous != NO_SYMBOL) rank_pair(m, left->previous);",
        faulty="",
        test=PyTest(
            "tests/coordinator/text/test_tokenizer.py::test_long_words_and_runs", targets=("text_probe",)
        ),
    ),
    Fault(
        name="constrained-content-opens-a-call",
        path="coordinator/reply/parser.c",
        sound="p->had_content && p->rules && p->rules->constrains_content",
        faulty="false",
        test=PyTest(
            "tests/coordinator/reply/test_replies.py::test_constrained_content_may_hold_markers",
            targets=("reply_probe",),
        ),
    ),
    Fault(
        name="prose-passes-for-an-unmarked-call",
        path="coordinator/reply/grammar.c",
        sound="names.arguments = NULL;",
        faulty="names.tool_count = 0;",
        test=PyTest(
            "tests/coordinator/reply/test_replies.py::test_llamas_answer_may_begin_with_a_brace",
            targets=("reply_probe",),
        ),
    ),
    Fault(
        name="messages-make-control-tokens",
        path="coordinator/text/tokenizer/encode.c",
        sound="|| pl_is_trusted(taint, spelling);",
        faulty="|| pl_is_trusted(taint, spelling) || id >= 0;",
        test=PyTest("tests/e2e/api/test_users_text.py::test_no_field_forges_a_system_turn"),
    ),
    Fault(
        name="qwen-keeps-the-older-pattern",
        path="coordinator/text/tokenizer/classes.c",
        sound=".mistaken_pattern = qwen2_pattern,",
        faulty=".mistaken_pattern = llama3_pattern,",
        test=PyTest(
            "tests/coordinator/text/test_tokenizer_folders.py::test_a_folder_means_what_it_does_to_transformers",
            targets=("text_probe",),
        ),
    ),
    Fault(
        name="a-messages-images-dropped",
        path="coordinator/api/chat_messages.c",
        sound="!check_no_media(f, message) || ",
        faulty="",
        test=PyTest("tests/e2e/api/test_media.py::test_in_a_message"),
    ),
    Fault(
        name="named-choice-allows-any-tool",
        path="coordinator/api/tools.c",
        sound="{.first = named, .count = 1,",
        faulty="{.first = 0, .count = count,",
        test=PyTest("tests/e2e/api/test_tools.py::test_even_a_random_model_calls_what_it_must"),
    ),
    Fault(
        name="a-budget-undoes-no-thinking",
        path="coordinator/api/conversation.c",
        sound="implied == 0 ? 0 : PL_MAX(budget, 0)",
        faulty="PL_MAX(budget, 0)",
        test=PyTest("tests/e2e/api/test_chat_reasoning.py::test_reasoning_ends_where_the_request_says"),
    ),
    Fault(
        name="lone-calls-matched-by-order",
        path="coordinator/text/chat/fitting.c",
        sound="if (at == SIZE_MAX) at = open.next % open.calls.count;",
        faulty="if (at != open.next) at = open.next % open.calls.count;",
        test=PyTest(
            "tests/coordinator/text/test_habits.py::test_each_call_comes_just_before_its_result",
            targets=("text_probe",),
        ),
    ),
    Fault(
        name="results-matched-by-order",
        path="coordinator/text/chat/fitting.c",
        sound="if (id.text.size == 0) return open->next",
        faulty="if (open->calls.count > 0) return open->next",
        test=PyTest(
            "tests/coordinator/text/test_habits.py::test_a_result_has_the_name_of_the_call_that_it_answers",
            targets=("text_probe",),
        ),
    ),
    Fault(
        name="a-suffix-spells-markers",
        path="coordinator/text/infill.c",
        sound="pl_taint_append_as(&tainted, text, false)",
        faulty="pl_taint_append_as(&tainted, text, true)",
        test=PyTest(
            "tests/coordinator/text/test_infill.py::test_each_family_has_its_layout_and_its_texts_stay_text",
            targets=("text_probe",),
        ),
    ),
    Fault(
        name="gguf-heads-not-tiled",
        path="coordinator/checkpoint/gguf/layers.c",
        sound="p->tiled_heads = a->tiled_heads;",
        faulty="p->tiled_heads = !a->tiled_heads;",
        test=PyTest("tests/e2e/formats/test_gguf_meaning.py::test_logprobs[qwen35]"),
    ),
    Fault(
        name="gguf-rates-taken-for-logarithms",
        path="coordinator/checkpoint/gguf/layers.c",
        sound="p->direct_rates = true;",
        faulty="",
        test=PyTest("tests/e2e/formats/test_gguf_meaning.py::test_logprobs[nemotron_h]"),
    ),
    Fault(
        name="stop-inside-a-longer-one-missed",
        path="coordinator/text/stops.c",
        sound="if (!state->match_size) state->match_size = s->states[state->fallback].match_size;",
        faulty="",
        test=CTest("test_text"),
    ),
    Fault(
        name="only-last-key-admitted",
        path="coordinator/api/access.c",
        sound="known |= gnutls_memcmp",
        faulty="known = gnutls_memcmp",
        test=PyTest("tests/e2e/api/test_access.py::test_keys_come_from_a_file_and_from_flags"),
    ),
    Fault(
        name="usage-counts-last-prompt",
        path="coordinator/api/openai/answer_writer.c",
        sound="a->usage.prompt += last->prompt_tokens",
        faulty="a->usage.prompt = last->prompt_tokens",
        test=PyTest(OPENAI + "test_a_batch_keeps_its_order_and_counts_each_prompt_once"),
    ),
    Fault(
        name="cpu-fp8-sums-cross-a-stretch",
        path="kernels/cpu/simd/float8.h",
        sound="col % PL_RUN_STRETCH != 0 &&",
        faulty="",
        test=CPU_PRODUCTS,
    ),
    Fault(
        name="cpu-table-lacks-its-upper-half",
        path="kernels/cpu/simd/factors.h",
        sound="pl_table_levels(table, i % 2)",
        faulty="pl_table_levels(table, false)",
        test=CPU_PRODUCTS,
    ),
    Fault(
        name="cpu-top-bits-of-other-columns",
        path="kernels/cpu/simd/factors.h",
        sound="tops | tops << 12",
        faulty="tops | tops << 8",
        test=CPU_PRODUCTS,
    ),
    Fault(
        name="cpu-wave-adds-in-reverse",
        path="kernels/cpu/product.c",
        sound="multiply_member(j, member, block,",
        faulty="multiply_member(j, j->count - 1 - member, block,",
        test=CPU_PRODUCTS,
    ),
    Fault(
        name="cpu-wave-shares-activations",
        path="kernels/cpu/experts.c",
        sound="s->expert_outputs + (size_t)w.rows * a->shape.width",
        faulty="s->expert_outputs",
        test=CPU_PRODUCTS,
    ),
    Fault(
        name="nvfp4-divisor-multiplies",
        path="coordinator/checkpoint/packings.c",
        sound='"weight_global_scale") == 0;',
        faulty='"weight_global_scale") > 255;',
        test=PyTest("tests/e2e/formats/test_packed.py::test_on_the_cpu[ct-nvfp4-whole]"),
    ),
    Fault(
        name="auto-round-zeros-all-less-one",
        path="coordinator/checkpoint/quantization_config.c",
        sound="s->zeros_less_one = text_is_among(q, key, gptq);",
        faulty="s->zeros_less_one = !text_is_among(q, key, awq) || text_is_among(q, key, gptq);",
        test=PyTest("tests/e2e/formats/test_packed.py::test_on_the_cpu[auto-round-whole]"),
    ),
    Fault(
        name="fp8-grid-runs-on-through-chunks",
        path="common/model/grid.h",
        sound="grid_row / grid_period * s->row_period +",
        faulty="grid_row / grid_period * grid_period * s->row_span +",
        test=PyTest(PUBLISHED + "test_mimo_restarts_its_grid_in_each_chunk_of_qkv"),
    ),
    Fault(
        name="values-ignore-the-block-that-they-share-with-keys",
        path="coordinator/checkpoint/tensor_index.c",
        sound="line % 2 ? &own : keys;",
        faulty="&own;",
        test=PyTest(
            "tests/e2e/formats/test_published_quirks.py::test_mimo_flash_shares_a_block_between_keys_and_values"
        ),
    ),
    Fault(
        name="a-gate-apart-from-its-router-is-not-applied",
        path="worker/forward/feed_forward.c",
        sound="{.matrix = share->matrix, .gates_shared = true};",
        faulty="{.matrix = share->matrix};",
        test=PyTest(
            "tests/e2e/formats/test_published_quirks.py"
            "::test_a_router_that_is_quantised_unlike_the_shared_experts_gate"
        ),
    ),
    Fault(
        name="estimate-takes-no-module-by-its-parent",
        path="coordinator/checkpoint/estimate.c",
        sound="'/'), FNM_LEADING_DIR)",
        faulty="'/'), 0)",
        test=PyTest(PUBLISHED + "test_stacked_experts_alone_in_each_format"),
    ),
    Fault(
        name="q3-k-top-bits-dropped",
        path="common/tensor/recode.h",
        sound="top_mask = kind == PL_Q3_K;",
        faulty="top_mask = 0;",
        test=PyTest("tests/e2e/formats/test_gguf.py::test_each_type[Q3_K]"),
    ),
    Fault(
        name="iq4-xs-scales-lose-high-bits",
        path="common/tensor/recode.h",
        sound="pl_stored_bits(block + 2, 2) >> 2 * index",
        faulty="pl_stored_bits(block + 2, 2) >> index",
        test=PyTest("tests/e2e/formats/test_gguf.py::test_each_type[IQ4_XS]"),
    ),
    Fault(
        name="gpu-second-group-takes-first-scale",
        path="kernels/cuda/device/ring_coded.cuh",
        sound="to + FACTORS, group + 1,",
        faulty="to + FACTORS, group,",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-row-scale-of-neighbour",
        path="kernels/cuda/device/ring_coded.cuh",
        sound="of_outputs[n % 8 / 2]",
        faulty="of_outputs[n % 4]",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-iq4-halves-swapped",
        path="kernels/cuda/device/ring_codes.cuh",
        sound="among(false), among(true)",
        faulty="among(true), among(false)",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="trailing-bytes-accepted",
        path="coordinator/checkpoint/formats/safetensors.c",
        sound="(end == f->bytes ||",
        faulty="(end <= f->bytes ||",
        test=PyTest(
            "tests/coordinator/checkpoint/test_weight_files.py::test_bytes_after_the_last_tensor",
            targets=("inspect_model",),
        ),
    ),
    Fault(
        name="gpu-decode-corrects-before-decaying",
        path="kernels/cuda/kernels/recurrent_decode.cu",
        sound="p.decay * columns[i].dot(key)",
        faulty="columns[i].dot(key)",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-decode-shifts-shared-inputs-early",
        path="kernels/cuda/kernels/recurrent_decode.cu",
        sound="    convolve<T>(a.layer, k, c, m);\n",
        faulty="    convolve<T>(a.layer, k, c, m);\n    c.keep(a.layer, k.span.state);\n",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-padding-writes-a-slot",
        path="kernels/cuda/kernels/transfer.cu",
        sound="span.state.to = PL_CUDA_NO_PAGE;",
        faulty="span.state.to = 0;",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-chunk-inverse-drops-a-term",
        path="kernels/cuda/kernels/recurrent_chunks.cu",
        sound="if (j + 3 < i) sum",
        faulty="if (j + 4 < i) sum",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-mamba-forgets-key-lengths",
        path="kernels/cuda/kernels/recurrent_chunks.cu",
        sound="a.length(first_row + lane, s.groups + group)",
        faulty="1.0F",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-scan-outgrows-float16",
        path="kernels/cuda/kernels/recurrent_scan.cu",
        sound="summary.decay * bound + summary.carried",
        faulty="summary.decay * bound",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-saved-slot-gets-last-inputs",
        path="kernels/cuda/kernels/recurrent_scan.cu",
        sound="span.state.saved_rows, 0, channel",
        faulty="span.row_count, 0, channel",
        test=EMULATED_STATES,
    ),
    Fault(
        name="gpu-recurrence-rounds-wrong-row",
        path="kernels/cuda/device/recurrent.cuh",
        sound="(teams.narrowing.to, (uint32_t)row,",
        faulty="(teams.narrowing.to, 0,",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="trial-spans-share-a-state",
        path="worker/trial.c",
        sound="{.from = count->spans, .to = count->spans}",
        faulty="{0}",
        test=PyTest(
            "tests/e2e/test_gpu_choices.py::test_trials_give_each_span_a_recurrent_state_of_its_own",
            targets=("plimsoll", "plimsoll-worker-emulated"),
        ),
    ),
    Fault(
        name="trials-keep-a-large-attention-scale",
        path="kernels/cuda/choice/pass.c",
        sound="fminf(a.scale, 1 / sqrtf((float)a.shape.head_stride))",
        faulty="given->scale",
        test=PyTest(
            "tests/e2e/test_gpu_choices.py::test_unscaled_attention_does_not_magnify_a_candidates_rounding",
            targets=("plimsoll", "plimsoll-worker-emulated"),
        ),
    ),
    Fault(
        name="later-chunks-reread-the-first",
        path="coordinator/loader/loader.c",
        sound="array->offset + l->next_line * line_bytes",
        faulty="array->offset",
        test=SPLITS,
    ),
    Fault(
        name="cpu-sinks-of-first-head",
        path="kernels/cpu/attention.c",
        sound="a->sinks[index % a->shape.heads]",
        faulty="a->sinks[0]",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-gates-of-first-query",
        path="kernels/cpu/attention.c",
        sound="(const float *)a->gates + index * size",
        faulty="(const float *)a->gates",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-values-stay-paired",
        path="kernels/cpu/kv.c",
        sound="key[pl_key_element_of_value(i, j->args->pairs)]",
        faulty="key[i]",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-values-not-normed",
        path="kernels/cpu/kv.c",
        sound="if (norm->of_values) scale_head",
        faulty="if (norm->of_values && norm->gains) scale_head",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-queries-grow-smoothly",
        path="kernels/cpu/kv.c",
        sound="log1pf((float)periods)",
        faulty="log1pf((float)periods + 0.5F)",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-short-values-cut-as-keys",
        path="kernels/cpu/kv.c",
        sound="    if (s->value_stride)\n",
        faulty="    if (s->value_stride > s->head_stride)\n",
        test=CPU_KERNELS,
    ),
    Fault(
        name="cpu-copied-keys-count-twice",
        path="kernels/cpu/kv.c",
        sound="a->norm.across.counts_keys ? pl_first_value_head(s) : s->heads",
        faulty="pl_first_value_head(s)",
        test=CTest("kernels_cpu_2_ranks", program="test_kernels_cpu"),
    ),
    Fault(
        name="gpu-sinks-in-natural-logs",
        path="kernels/cuda/device/attention_ending.cuh",
        sound="fmaf(sink, PL_LOG2_E, -max_log2)",
        faulty="sink - max_log2",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-prefill-skips-gates",
        path="kernels/cuda/kernels/attention_prefill.cu",
        sound="if (a.gates) gate_results",
        faulty="if (a.gates && a.sinks) gate_results",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-slices-of-first-group",
        path="kernels/cuda/device/attention_walk.cuh",
        sound="part(Tile::group() * Tile::SLICES + i / 2",
        faulty="part(i / 2",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-short-values-strided-as-keys",
        path="kernels/cuda/device/epilogue.cuh",
        sound="PL_PAGE_TOKENS * pl_stride_of_head(s, at.head)",
        faulty="PL_PAGE_TOKENS * s.head_stride",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-values-stay-paired",
        path="kernels/cuda/kernels/heads.cu",
        sound="pl_key_element_of_value(element + i, p.cache.pairs)",
        faulty="element + i",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-values-not-normed",
        path="kernels/cuda/launch.h",
        sound="p->cache.norm.of_values ||",
        faulty="",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-queries-grow-early",
        path="kernels/cuda/device/epilogue.cuh",
        sound="1 + place.position / p.cache.growth.period",
        faulty="1 + (place.position + 1) / p.cache.growth.period",
        test=EMULATED_KERNELS,
    ),
    Fault(
        name="gpu-copied-keys-count-twice",
        path="kernels/cuda/host/qkv.c",
        sound="if (part->norm.across.counts_keys) find_heads",
        faulty="find_heads",
        test=CTest("kernels_emulated_3_ranks", program="test_kernels_emulated"),
    ),
    Fault(
        name="a-derivative-leads-to-a-dead-end",
        path="coordinator/grammar/derivative.c",
        sound="pruning == PL_UNPRUNED || pl_is_live(s, result) ? result : PL_NOTHING",
        faulty="result",
        test=CTest("test_terms"),
    ),
    Fault(
        name="a-string-allows-tokens-past-its-length",
        path="coordinator/grammar/reach.c",
        sound="if (repeats_characters(w, node)) return node->c;",
        faulty="if (repeats_characters(w, node)) return PL_UNBOUNDED;",
        test=CTest("test_masks"),
    ),
    Fault(
        name="grammars-share-their-states",
        path="coordinator/grammar/workspace.c",
        sound="uint64_t owner = w->store.grammar->serial;",
        faulty="uint64_t owner = 0;",
        test=CTest("test_masks"),
    ),
    Fault(
        name="counts-are-united-across-a-gap",
        path="coordinator/grammar/nodes.c",
        sound="(uint64_t)PL_MIN(x->c, y->c) + 1) return false;",
        faulty="(uint64_t)PL_MIN(x->c, y->c) + 2) return false;",
        test=CTest("test_terms"),
    ),
    Fault(
        name="regex-negation-keeps-its-reading",
        path="coordinator/grammar/regex/parser.c",
        sound="if (negated) p->reading = pl_opposite(reading);",
        faulty="",
        test=CTest("test_regex"),
    ),
    Fault(
        name="regex-loop-forgets-its-context",
        path="coordinator/grammar/regex/regex.c",
        sound="rules.in[c], turn.in[c]);",
        faulty="rules.in[c], turn.in[AT_START]);",
        test=CTest("test_regex"),
    ),
    Fault(
        name="exclusive-bound-rounds-onto-itself",
        path="coordinator/grammar/regex/numbers.c",
        sound="pl_decimal_shortest(nextafter(n->nearest, -INFINITY)) : n->written",
        faulty="pl_decimal_shortest(n->nearest) : n->written",
        test=PyTest(NUMBER_TERMS + "test_a_range_has_the_valid_numbers_and_no_others", ("regex_probe",)),
    ),
    Fault(
        name="multiples-ignore-rounding",
        path="coordinator/grammar/regex/multiples.c",
        sound="return quotient == floor(quotient);",
        faulty="return quotient >= floor(quotient);",
        test=PyTest(
            NUMBER_TERMS + "test_multiples_are_those_on_which_exact_and_rounded_division_agree",
            ("regex_probe",),
        ),
    ),
    Fault(
        name="rewind-keeps-later-logprobs",
        path="coordinator/engine/replies.c",
        sound="c->scores.popped = mark->read_scores;",
        faulty="c->scores.popped = 0;",
        test=CTest("test_engine_replay"),
    ),
    Fault(
        name="error-within-an-event",
        path="coordinator/api/adapter/writer.c",
        sound="if (a->in_event) return false;",
        faulty="",
        test=PyTest(
            "tests/e2e/api/test_responses.py::test_an_error_is_not_written_into_the_midst_of_an_event"
        ),
    ),
    Fault(
        name="brace-in-a-string-ends-a-call",
        path="coordinator/api/adapter/items.c",
        sound="n->in_string = true;",
        faulty="n->escaped = false;",
        test=PyTest("tests/e2e/api/test_anthropic.py::test_each_call_is_a_block"),
    ),
    Fault(
        name="grpc-trees-cost-nothing",
        path="coordinator/api/native/tree.c",
        sound="(PL_JSON_BYTES_PER_MESSAGE / 3)",
        faulty="0",
        test=PyTest("tests/e2e/api/test_grpc_agents.py::test_a_small_message_cannot_take_much_memory"),
    ),
    Fault(
        name="grpc-choices-share-call-ids",
        path="coordinator/api/native/generate.c",
        sound="g->call_id_seed, out->index, part->call",
        faulty="g->call_id_seed, 0, part->call",
        test=PyTest("tests/e2e/api/test_grpc_agents.py::test_every_call_of_a_batch_has_an_id_of_its_own"),
    ),
    Fault(
        name="older-guide-is-ignored",
        path="coordinator/api/open_inference/guides.c",
        sound="newer ? newer : older",
        faulty="newer",
        test=PyTest("tests/e2e/api/test_guides.py::test_vllms_guides_are_followed"),
    ),
    Fault(
        name="schema-optional-tags-prove-disjoint",
        path="coordinator/grammar/schema/subtract.c",
        sound="if (p->required && formulas_disjoint(",
        faulty="if (formulas_disjoint(",
        test=PyTest(SCHEMAS + "test_schema_oracles.py", targets=("schema_probe",)),
    ),
    Fault(
        name="schema-listed-key-comes-again",
        path="coordinator/grammar/schema/objects.c",
        sound="    if (c->property_count > 0)\n",
        faulty="    if (c->property_count > 1)\n",
        test=PyTest(SCHEMAS + "test_schema_keywords.py", targets=("schema_probe",)),
    ),
    Fault(
        name="schema-bare-string-reads-as-number",
        path="coordinator/grammar/schema/values.c",
        sound="if (misread != PL_NOTHING)",
        faulty="if (misread == PL_EMPTY_TEXT)",
        test=PyTest(SCHEMAS + "test_schema_notations.py", targets=("schema_probe",)),
    ),
]
