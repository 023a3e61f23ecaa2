#include "tests/fuzz/use.h"

#include "common/base/utf8.h"
#include "coordinator/cli/configure.h"
#include "coordinator/plan/plan_json.h"
#include "coordinator/plan/plan_text.h"
#include "coordinator/text/decoder.h"
#include "tests/fuzz/fuzz.h"

static void encode_and_decode(const pl_tokenizer *t, pl_slice text) {
    pl_buffer ids = {0}, decoded = {0};
    pl_status st = {0};
    fuzz_check_verdict(pl_tokenizer_encode(t, text.data, text.size, true, 4096, &ids, &st), &st);
    pl_decoder d = pl_decoder_start(t, (pl_decoder_options){0});
    for (size_t i = 0; i < ids.size / sizeof(int32_t); i++) {
        int32_t id = ((const int32_t *)ids.data)[i];
        PL_ASSERT(id >= 0 && (uint32_t)id < pl_tokenizer_id_count(t));
        pl_decoder_push(&d, id, true, &decoded);
    }
    pl_decoder_finish(&d, &decoded);
    PL_ASSERT(pl_utf8_valid_size(pl_slice_of_buffer(&decoded)) == decoded.size);
    pl_buffer_free(&ids);
    pl_buffer_free(&decoded);
}

/* The text is both a template's, which names the markers, and a request's. */
static void encode_as_a_request(const pl_tokenizer *t, pl_slice text) {
    if (pl_utf8_valid_size(text) < text.size) return;
    pl_controls controls = {0};
    pl_taint_buffer prompt = {0};
    pl_buffer ids = {0};
    pl_status st = {0};
    pl_taint_append_as(&prompt, text, true);
    pl_taint_append_as(&prompt, text, false);
    bool ok = pl_tokenizer_add_controls(t, text, &controls, &st) &&
              pl_tokenizer_encode_chat(t, pl_taint_view(&prompt), controls, false, &ids, &st);
    fuzz_check_verdict(ok, &st);
    pl_buffer_free(&ids);
    pl_taint_buffer_free(&prompt);
    pl_controls_free(&controls);
}

void fuzz_use_tokenizer(pl_tokenizer *t, pl_slice text) {
    if (!t) return;
    encode_as_a_request(t, text);
    encode_and_decode(t, text);
    encode_and_decode(
        t, pl_slice_of(" It's 12345 o'clock,<s>the <|end|>  sea\r\n\n\tcafe\xcc\x81 \xf0\x9f\x98\x8a "));
    pl_tokenizer_free(t);
}

void fuzz_use_template(pl_chat_template *t) {
    if (!t) return;
    json_t *messages = json_array();
    pl_taint_buffer prompt = {0};
    pl_status st = {0};
    PL_ASSERT(pl_chat_add_message(messages, pl_slice_of("user"), pl_slice_of("Hello"), &st));
    pl_chat chat = {.messages = messages, .add_generation_prompt = true};
    fuzz_check_verdict(pl_chat_template_render(t, &chat, 4096, &prompt, &st), &st);
    pl_taint_buffer_free(&prompt);
    json_decref(messages);
    pl_chat_template_free(t);
}

bool fuzz_survey(const pl_options *o, pl_hardware *hardware, pl_status *st) {
    pl_planner_config config;
    return pl_configure_planner(o, &config, st) && pl_hardware_survey(&config.hardware, hardware, st);
}

void fuzz_plan(const pl_options *o, const pl_config *model, const pl_hardware *hardware) {
    static pl_planner planner;
    static pl_plan plan;
    pl_planner_config config;
    pl_status st = {0};
    bool planned = pl_configure_planner(o, &config, &st) &&
                   pl_planner_init(&planner, &config, model, hardware, &st) &&
                   pl_fit(&planner.request, &plan, &st);
    fuzz_check_verdict(planned, &st);
    if (!planned) return;
    for (const pl_rank_plan *rank = plan.ranks; plan.fits && rank < plan.ranks + plan.settings.ranks; rank++)
        PL_ASSERT(pl_add(rank->total_bytes, rank->reserve_bytes) <= rank->budget_bytes);
    pl_buffer text = {0};
    pl_plan_write_text(&planner, &plan, &text);
    pl_buffer_free(&text);
    pl_buffer json = {0};
    pl_plan_write_json(&planner, &plan, "", &json);
    json_t *description = json_loadb(json.data, json.size, 0, NULL);
    pl_buffer_free(&json);
    PL_ASSERT(description);
    json_decref(description);
}
