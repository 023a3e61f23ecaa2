/* command_bench.c: `plimsoll bench`, which prints a node's speed as a share of the machine's ceilings. */
#include <stdio.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/plan/roofline.h"

static const char *const operation_names[PL_OPERATIONS] = {"embed",       "norm",       "qkv",    "attention",
                                                           "projections", "recurrence", "out",    "up",
                                                           "down",        "experts",    "logits", "sample"};

typedef struct {
    const pl_node *node;
    pl_benchmark_config config;
    pl_benchmark_result result;
} report;

static double decode_share(const report *r, double bytes_per_second) {
    uint32_t streams = r->config.streams;
    double step_bytes = pl_decode_step_bytes(&r->node->plan.settings, streams, r->result.decode_context);
    return step_bytes * r->result.decode_rate / streams / bytes_per_second;
}

static double prefill_share(const report *r) {
    double token_flops = pl_prefill_token_flops(&r->node->plan.settings, r->config.prompt_tokens);
    return token_flops * r->result.prefill_rate / r->result.ceilings.flops;
}

static void put_profile(pl_json_writer *w, const report *r, const pl_step_profile *profile) {
    if (!r->config.profiles) {
        pl_json_put_null(w, "profile");
        return;
    }
    pl_json_begin_object(w, "profile");
    pl_json_put_integer(w, "tokens", (int64_t)profile->step.spans * profile->step.rows);
    pl_json_put_integer(w, "context", profile->step.context);
    pl_json_begin_object(w, "seconds");
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++)
        pl_put_measurement(w, operation_names[operation], profile->seconds[operation]);
    pl_json_end_object(w);
    pl_json_end_object(w);
}

static void put_ceilings(pl_json_writer *w, const pl_ceilings *ceilings) {
    pl_json_begin_object(w, "ceilings");
    pl_put_measurement(w, "bytes_per_second", ceilings->bytes_per_second);
    pl_put_measurement(w, "flops", ceilings->flops);
    if (ceilings->fp8_flops > 0) pl_put_measurement(w, "fp8_flops", ceilings->fp8_flops);
    pl_put_measurement(w, "sustained_bytes_per_second", ceilings->sustained_bytes_per_second);
    pl_json_end_object(w);
}

static void put_decode(pl_json_writer *w, const report *r) {
    pl_json_begin_object(w, "decode");
    pl_json_put_integer(w, "tokens", r->config.decode_tokens);
    pl_json_put_integer(w, "streams", r->config.streams);
    pl_put_measurement(w, "context", r->result.decode_context);
    pl_put_measurement(w, "tokens_per_second", r->result.decode_rate);
    pl_put_measurement(w, "share", decode_share(r, r->result.ceilings.bytes_per_second));
    pl_put_measurement(w, "sustained_share", decode_share(r, r->result.ceilings.sustained_bytes_per_second));
    put_profile(w, r, &r->result.decode_profile);
    pl_json_end_object(w);
}

static void put_prefill(pl_json_writer *w, const report *r) {
    pl_json_begin_object(w, "prefill");
    pl_json_put_integer(w, "tokens", r->config.prompt_tokens);
    pl_put_measurement(w, "tokens_per_second", r->result.prefill_rate);
    if (r->result.ceilings.flops > 0) {
        pl_put_measurement(w, "share", prefill_share(r));
    } else {
        pl_json_put_null(w, "share");
    }
    if (r->config.times_scoring) {
        pl_put_measurement(w, "tokens_per_second_with_logprobs", r->result.scoring_rate);
    } else {
        pl_json_put_null(w, "tokens_per_second_with_logprobs");
    }
    put_profile(w, r, &r->result.prefill_profile);
    pl_json_end_object(w);
}

static void put_free_bytes(pl_json_writer *w, const char *key, size_t bytes) {
    if (bytes == SIZE_MAX) {
        pl_json_put_null(w, key);
    } else {
        pl_json_put_integer(w, key, pl_json_size(bytes));
    }
}

static void put_ranks(pl_json_writer *w, const report *r) {
    const pl_plan *plan = &r->node->plan;
    pl_json_begin_array(w, "ranks");
    for (uint32_t rank = 0; rank < plan->settings.ranks; rank++) {
        pl_json_begin_object(w, NULL);
        pl_json_put_text(w, "device_name", plan->ranks[rank].device.name);
        pl_json_put_integer(w, "threads", plan->ranks[rank].threads);
        put_free_bytes(w, "free_bytes_at_ready", r->result.free_at_ready[rank]);
        put_free_bytes(w, "free_bytes_after", r->result.free_after[rank]);
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
}

static bool print_as_json(const report *r, pl_status *st) {
    pl_buffer json = {0};
    pl_json_writer *w = &(pl_json_writer){.out = &json};
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "dtype", pl_dtype_name(r->node->plan.settings.dtype));
    pl_json_put_integer(w, "rounds", r->config.rounds);
    put_ceilings(w, &r->result.ceilings);
    put_decode(w, r);
    put_prefill(w, r);
    pl_json_begin_object(w, "start");
    pl_put_measurement(w, "seconds", r->result.start_seconds);
    pl_put_measurement(w, "streaming_seconds", r->result.streaming_seconds);
    pl_json_end_object(w);
    put_ranks(w, r);
    pl_json_end_object(w);
    return pl_print_json(&json, st);
}

static void print_profiles(const pl_benchmark_result *result) {
    printf("\n  ms in a step of      %10s  %10s\n", "decode", "prefill");
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++)
        printf("    %-19s%10.3f  %10.3f\n", operation_names[operation],
               1e3 * result->decode_profile.seconds[operation],
               1e3 * result->prefill_profile.seconds[operation]);
}

static void print_as_text(const report *r) {
    const pl_settings *s = &r->node->plan.settings;
    const pl_benchmark_result *result = &r->result;
    double peak = result->ceilings.bytes_per_second, sustained = result->ceilings.sustained_bytes_per_second;
    bool on_cpu = s->device == PL_CPU;
    printf("%u x %s", s->ranks, r->node->plan.ranks[0].device.name);
    if (on_cpu) printf(", %u threads in all", r->node->planner.devices.threads);
    printf(", %s; the median of %u rounds\n", pl_dtype_name(s->dtype), r->config.rounds);
    char streams[24] = "one stream";
    if (r->config.streams > 1) snprintf(streams, sizeof streams, "%u streams", r->config.streams);
    printf("  decode, %-13s%10.1f tokens/s  %3.0f%% of %.1f GB/s at peak, %.0f%% of %.1f sustained\n",
           streams, result->decode_rate, 100 * decode_share(r, peak), peak / 1e9,
           100 * decode_share(r, sustained), sustained / 1e9);
    printf("  prefill of %-10u%10.1f tokens/s", r->config.prompt_tokens, result->prefill_rate);
    if (result->ceilings.flops > 0)
        printf("  %3.0f%% of %.0f GFLOP/s in %s", 100 * prefill_share(r), result->ceilings.flops / 1e9,
               pl_dtype_name(on_cpu ? PL_F32 : s->dtype));
    putchar('\n');
    if (r->config.times_scoring)
        printf("    with logprobs      %10.1f tokens/s  %+3.0f%% in time\n", result->scoring_rate,
               100 * (result->prefill_rate / result->scoring_rate - 1));
    printf("  start to ready       %10.1f s, of which %.1f streamed the weights\n", result->start_seconds,
           result->streaming_seconds);
    if (r->config.profiles) print_profiles(result);
}

bool pl_command_bench(const pl_options *o, pl_status *st) {
    pl_node *n = pl_create_configured_node(o, st);
    report r = {.node = n, .config = pl_configure_benchmark(o)};
    bool measured = n && pl_benchmark_run(n, &r.config, &r.result, st);
    if (measured && o->json) print_as_json(&r, st);
    if (measured && !o->json) print_as_text(&r);
    return pl_node_destroy(n, st);
}
