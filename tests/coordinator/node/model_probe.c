/* model_probe.c: reads a model's small files as `plimsoll serve` does, and prints what they came to as JSON.
 *     model_probe MODEL < REQUEST
 * REQUEST is a JSON object. If it has "texts" to encode, "sequences" of ids to decode, "chats" to render or
 * chats to encode as "chat_ids", the tokenizer and the template are read too, and "tokenizer" and
 * "chat_template" stand for those flags. Whatever is refused becomes {"refused": message}. */
#include <math.h>
#include <stdio.h>

#include "coordinator/checkpoint/generation.h"
#include "coordinator/node/model_files.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/decoder.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json.h"

static json_t *refusal(const pl_status *st) {
    return json_pack("{ss}", "refused", st->text);
}

static void put(json_t *object, const char *key, json_t *value) {
    PL_ASSERT(json_object_set_new(object, key, value) == 0);
}

static json_t *id_list(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(ids[i]));
    return list;
}

static json_t *frequencies(const pl_model *m, uint32_t rope, pl_rope_table table) {
    json_t *list = json_array();
    uint32_t pairs = m->ropes[rope].pairs;
    for (uint32_t pair = 0; pair < pairs; pair++)
        json_array_append_new(list, json_real(pl_rope_frequency(&m->ropes[rope].rope, pairs, table, pair)));
    return list;
}

/* These come from the tables that the ranks get. Attention is the first sublayer of each layer. */
static void put_positions(json_t *out, const pl_model *m) {
    json_t *windows = json_array();
    for (uint32_t layer = 0; layer < m->layer_count; layer++) {
        uint32_t window = m->sublayers[m->layers[layer].sublayers[0]].attention.window;
        json_array_append_new(windows, json_integer(window ? window : m->max_positions));
    }
    put(out, "windows", windows);
    put(out, "max_positions", json_integer(m->max_positions));
    if (m->rope_count == 0) return;
    put(out, "frequencies", frequencies(m, 0, PL_USUAL_ROPE));
    put(out, "rotary_magnitude", json_real(m->ropes[0].rope.magnitude));
    if (pl_short_rope_tokens(m) > 0) put(out, "long_frequencies", frequencies(m, 0, PL_LONG_ROPE));
    if (m->rope_count > 1) put(out, "window_frequencies", frequencies(m, 1, PL_USUAL_ROPE));
}

static json_t *settings(const pl_config *c) {
    static const char *const activations[] = {
        [PL_SILU] = "silu", [PL_GELU_TANH] = "gelu_tanh", [PL_GELU_ERF] = "gelu_erf", [PL_RELU] = "relu"};
    const pl_hparams *h = &c->hparams;
    json_t *out = json_object();
    put(out, "parameters", json_integer((json_int_t)pl_model_parameters(&c->model)));
    put(out, "layers", json_integer(h->layers));
    put(out, "hidden", json_integer(h->hidden));
    put(out, "heads", json_integer(h->heads));
    put(out, "kv_heads", json_integer(h->kv_heads));
    put(out, "head_size", json_integer(h->head_size));
    put(out, "vocab", json_integer(h->vocab));
    put(out, "norm_epsilon", json_real(h->norm_epsilon));
    put(out, "activation", json_string(activations[h->activation]));
    put(out, "attention_scale", json_real(h->attention_scale));
    put(out, "score_cap", json_real(h->score_cap));
    put(out, "logit_cap", json_real(h->logit_cap));
    put(out, "experts_used", json_integer(h->experts_used));
    put(out, "renormalises", json_boolean(h->routing.renormalises));
    put(out, "quantization", json_string(pl_method_name(c->scheme.method)));
    put_positions(out, &c->model);
    return out;
}

static json_t *generation_defaults(const pl_model_files *f) {
    pl_status st = {0};
    if (!pl_generation_check(&f->source, &f->config, &st)) return refusal(&st);
    const pl_sampling_defaults *d = &f->config.sampling;
    json_t *out = json_object();
    PL_EACH_SAMPLING_OPTION(o) {
        double value = d->numbers[o - pl_sampling_options];
        if (!isnan(value)) put(out, o->generation_config_key, json_real(value));
    }
    json_t *stops = json_array();
    for (uint32_t i = 0; i < d->stop_string_count; i++)
        json_array_append_new(stops, json_string(d->stop_strings[i]));
    put(out, "stop_strings", stops);
    return out;
}

static json_t *encode(const pl_model_files *f, const json_t *request) {
    pl_slice text = pl_slice_of_json(json_object_get(request, "text"));
    bool add_special_tokens = json_is_true(json_object_get(request, "add_special_tokens"));
    pl_buffer ids = {0};
    pl_status st = {0};
    json_t *out =
        pl_tokenizer_encode(f->text.tokenizer, text.data, text.size, add_special_tokens, SIZE_MAX, &ids, &st)
            ? id_list((const int32_t *)ids.data, ids.size / sizeof(int32_t))
            : refusal(&st);
    pl_buffer_free(&ids);
    return out;
}

static json_t *decode(const pl_model_files *f, const json_t *request) {
    const json_t *ids = json_object_get(request, "ids");
    bool skips = json_is_true(json_object_get(request, "skip_special_tokens"));
    pl_decoder decoder =
        pl_decoder_start(f->text.tokenizer, (pl_decoder_options){.skip_special_tokens = skips});
    pl_buffer text = {0};
    for (size_t i = 0; i < json_array_size(ids); i++)
        pl_decoder_push(&decoder, (int32_t)json_integer_value(json_array_get(ids, i)), false, &text);
    pl_decoder_finish(&decoder, &text);
    json_t *out = json_stringn(pl_buffer_text(&text), text.size);
    pl_buffer_free(&text);
    return out;
}

static json_t *answer_chat(const pl_model_files *f, const json_t *request, bool as_ids) {
    if (!f->text.chat_template) return refusal(&f->text.no_chat);
    pl_chat chat = pl_chat_from_json(request);
    pl_taint_buffer prompt = {0};
    pl_buffer ids = {0};
    pl_status st = {0};
    bool ok = pl_chat_template_render(f->text.chat_template, &chat, PL_MIB, &prompt, &st) &&
              (!as_ids ||
               pl_chat_template_encode(f->text.chat_template, f->text.tokenizer, &prompt, false, &ids, &st));
    json_t *out = !ok      ? refusal(&st)
                  : as_ids ? id_list((const int32_t *)ids.data, ids.size / sizeof(int32_t))
                           : json_stringn(pl_buffer_text(&prompt.text), prompt.text.size);
    pl_buffer_free(&ids);
    pl_taint_buffer_free(&prompt);
    return out;
}

static json_t *render(const pl_model_files *f, const json_t *request) {
    return answer_chat(f, request, false);
}

static json_t *encode_chat(const pl_model_files *f, const json_t *request) {
    return answer_chat(f, request, true);
}

static json_t *answer_each(const pl_model_files *f, const json_t *requests,
                           json_t *(*answer)(const pl_model_files *, const json_t *)) {
    json_t *answers = json_array();
    for (size_t i = 0; i < json_array_size(requests); i++)
        PL_ASSERT(json_array_append_new(answers, answer(f, json_array_get(requests, i))) == 0);
    return answers;
}

static json_t *describe_text(pl_model_files *f, const json_t *request) {
    pl_status st = {0};
    if (!pl_model_files_read_text(f, &st)) return refusal(&st);
    if (!f->text.tokenizer) return json_pack("{ss}", "refused", "only token ids go in and out");
    json_t *out = json_object(), *special = json_array();
    for (int32_t id = 0; id < (int32_t)pl_tokenizer_id_count(f->text.tokenizer); id++)
        if (pl_tokenizer_is_special(f->text.tokenizer, id)) json_array_append_new(special, json_integer(id));
    put(out, "special_ids", special);
    put(out, "texts", answer_each(f, json_object_get(request, "texts"), encode));
    put(out, "sequences", answer_each(f, json_object_get(request, "sequences"), decode));
    put(out, "chats", answer_each(f, json_object_get(request, "chats"), render));
    put(out, "chat_ids", answer_each(f, json_object_get(request, "chat_ids"), encode_chat));
    return out;
}

static json_t *describe(const char *model, const json_t *request) {
    static pl_model_files_config wanted;
    static pl_model_files files = {.wanted = &wanted};
    wanted = (pl_model_files_config){
        .name = model,
        .text = {.tokenizer = json_string_value(json_object_get(request, "tokenizer")),
                 .chat_template = json_string_value(json_object_get(request, "chat_template"))},
        /* Only on request, so that a refused sampling default does not hide the text. */
        .uses_defaults = json_is_true(json_object_get(request, "check_defaults")),
        .wants_tokenizer = true};
    pl_status st = {0};
    if (!pl_source_find(model, PL_NEED_TEXT, &(pl_source_options){0}, &files.source, &st) ||
        !pl_config_read(&files.source, &files.config, &st))
        return refusal(&st);

    json_t *out = json_object();
    put(out, "settings", settings(&files.config));
    if (json_object_size(request) > 0) put(out, "text", describe_text(&files, request));
    put(out, "end_tokens", id_list(files.config.end_tokens, files.config.end_token_count));
    put(out, "generation_defaults", generation_defaults(&files));
    pl_model_files_free(&files);
    return out;
}

int main(int argc, char **argv) {
    PL_ASSERT(argc == 2);
    pl_buffer text = {0};
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, stdin)) > 0;)
        pl_buffer_append(&text, block, size);
    pl_status st = {0};
    json_t *request = pl_json_parse_object(pl_buffer_text(&text), text.size, "the request", &st);
    PL_ASSERT(request);
    json_t *out = describe(argv[1], request);
    PL_ASSERT(json_dumpf(out, stdout, 0) == 0);
    json_decref(out);
    json_decref(request);
    pl_buffer_free(&text);
    return 0;
}
