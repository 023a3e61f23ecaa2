/* checks.h: the checks, each of which runs on an open rig. suite.c says which run on which shapes. */
#pragma once

#include "kernels/check/rig.h"

/* memory.c */
void copies_take_any_alignment(rig *r);
void fences_follow_their_work(rig *r);
void the_second_queue_awaits_the_first(rig *r);
void matrices_are_placed_in_pieces(rig *r);
void vectors_are_placed_in_pieces(rig *r);

/* layers.c */
void embed_finds_tokens_and_positions(rig *r);
void angles_hold_at_far_positions(rig *r);
void reduce_norm_sums_over_ranks(rig *r);
void the_residual_outgrows_fp16(rig *r);
void expand_activates(rig *r);
void project_multiplies(rig *r);
void project_adds_to_its_output(rig *r);

/* sums.c */
void sums_hold_through_steps_of_any_size(rig *r);
void a_nan_from_one_rank_spoils_one_row(rig *r);
void take_summed_rows(rig *r, pl_reduce_norm_args *args); /* its delta and output, as a step has them */

/* branches.c */
void two_branches_have_norms_of_their_own(rig *r);
void rescale_applies_its_gains(rig *r);

/* quantised.c */
void quantised_matrices_multiply(rig *r);

/* fp8.c */
void fp8_products_multiply(rig *r);
void fp8_activations_reach_the_next_product(rig *r);
void fp8_norms_and_attention_reach_the_next_product(rig *r);

/* experts.c */
void experts_are_chosen_and_mixed(rig *r);
void experts_are_routed_in_every_way(rig *r);
void experts_follow_given_routes(rig *r);
void the_router_keeps_all_of_its_bits(rig *r);
void padding_rows_take_no_experts(rig *r); /* a recorded step must have max_spans rows, and not one fewer */
void quantised_experts_are_mixed(rig *r);
void fp4_experts_are_mixed(rig *r);
void fp8_experts_are_mixed(rig *r);

/* attention.c */
void qkv_rotates_and_caches(rig *r);
void qkv_norms_and_scales_heads(rig *r);
void norms_span_the_heads_of_all_ranks(rig *r);
void attend_ends_with_sinks_and_gates(rig *r);
void attend_reads_paged_contexts(rig *r);
void attend_keeps_to_its_window(rig *r);
void attend_takes_long_prompts(rig *r);
#define FAR_PAGE 32768
void the_cache_rounds_to_its_codes(rig *r);
void kv_offsets_pass_32_bits(rig *r); /* on a GPU, rig_extra holds FAR_PAGE + 2 pages */

/* recurrent.c */
void recurrences_follow_their_definition(rig *r);
void recurrences_take_extreme_inputs(rig *r);
void recurrences_take_any_steps(rig *r);
void padding_rows_touch_no_state(rig *r);
void recurrences_keep_their_bits_in_any_cuts(rig *r); /* on the CPU */

/* head.c */
void logits_are_gathered(rig *r);
void logits_follow_each_samplers_row(rig *r);
void score_walks_the_vocabulary(rig *r);
void nan_spoils_its_own_row_alone(rig *r);
void expect_logprobs(rig *r, const pl_score *got, const float *logits, int32_t alternatives);

/* sampler.c */
void sample_follows_its_definition(rig *r);
void shards_choose_what_whole_rows_do(rig *r);
void masks_ban_tokens_before_the_filters(rig *r);
void masks_can_leave_no_token(rig *r);
void masks_follow_a_recorded_step(rig *r);
void a_span_has_several_samplers(rig *r);
void sample_reports_impossible_rows(rig *r);
void draws_have_the_right_distribution(rig *r);

/* invariance.c: reopens the rig. */
void bits_depend_on_the_request_alone(rig *r);
