/* Walks the table of sampling options, and shows that each row arrives through every reader. */
#include <math.h>

#include "common/base/size.h"
#include "coordinator/api/form.h"
#include "coordinator/api/native/sampling.h"
#include "coordinator/checkpoint/generation.h"
#include "proto/plimsoll.pb-c.h"
#include "tests/check.h"

enum { TOKEN = 7 };
#define TEXT "abc"

/* A value that is in range and is not the default, for a flag, a number, a word or a bias. */
static double sample_of(const pl_sampling_option *o) {
    switch (o->kind) {
    case PL_SAMPLING_FLAG:
    case PL_SAMPLING_WORD: return o->default_value == 0;
    case PL_SAMPLING_INTEGER: return fmin(3, o->high);
    default: return fmin(0.5, o->high);
    }
}

static void expect_sample(pl_sampling_params *p, const pl_sampling_option *o, const char *reader) {
    const void *field = pl_sampling_field(p, o);
    const pl_sampling_strings *strings = field;
    const pl_sampling_tokens *tokens = field;
    const pl_sampling_biases *biases = field;
    bool arrived = false;
    switch (o->kind) {
    case PL_SAMPLING_FLAG: arrived = *(const bool *)field == (sample_of(o) != 0); break;
    case PL_SAMPLING_INTEGER: arrived = (double)*(const int64_t *)field == sample_of(o); break;
    case PL_SAMPLING_REAL: arrived = *(const double *)field == sample_of(o); break;
    case PL_SAMPLING_WORD: arrived = *(const unsigned *)field == sample_of(o); break;
    case PL_SAMPLING_TEXT: arrived = pl_slice_is(*(const pl_slice *)field, TEXT); break;
    case PL_SAMPLING_STRINGS: arrived = strings->count == 1 && pl_slice_is(strings->items[0], TEXT); break;
    case PL_SAMPLING_TOKENS: arrived = tokens->count == 1 && tokens->items[0] == TOKEN; break;
    case PL_SAMPLING_BIASES:
        arrived =
            biases->count == 1 && biases->items[0].token == TOKEN && biases->items[0].value == sample_of(o);
        break;
    }
    if (o->has_offset) arrived &= *((const bool *)p + o->has_offset);
    if (!arrived) fail_msg("%s did not arrive through %s", o->name, reader);
    pl_status st = {0};
    assert_succeeds(pl_sampling_check(p, &st), st);
}

/* JSON and tensors */

static json_t *sample_as_json(const pl_sampling_option *o) {
    switch (o->kind) {
    case PL_SAMPLING_FLAG: return json_boolean(sample_of(o));
    case PL_SAMPLING_INTEGER: return json_integer((json_int_t)sample_of(o));
    case PL_SAMPLING_REAL: return json_real(sample_of(o));
    case PL_SAMPLING_WORD: return json_string(o->words[(size_t)sample_of(o)]);
    case PL_SAMPLING_TEXT:
    case PL_SAMPLING_STRINGS: return json_string(TEXT);
    case PL_SAMPLING_TOKENS: return json_pack("[i]", TOKEN);
    case PL_SAMPLING_BIASES: return json_pack("{sf}", "7", sample_of(o));
    }
    return NULL;
}

static void expect_in_form(const pl_sampling_option *o, const char *name, pl_sampling_api api,
                           bool as_tensor) {
    json_t *value = sample_as_json(o);
    if (as_tensor && !json_is_array(value) && !json_is_object(value)) value = json_pack("[o]", value);
    json_t *request = json_pack("{so}", name, value);
    pl_status st = {0};
    pl_scratch scratch = {.limit_bytes = PL_MIB};
    pl_sampling_params p = pl_sampling_params_default();
    pl_form f = pl_form_open(request, as_tensor, &scratch, &st);
    pl_form_sampling(&f, api, &p);
    assert_succeeds(pl_form_close(&f), st);
    expect_sample(&p, o, name);
    pl_scratch_free(&scratch);
    json_decref(request);
}

static void every_name_is_read_from_json_and_from_tensors(void **state) {
    (void)state;
    PL_EACH_SAMPLING_OPTION(o) {
        for (pl_sampling_api api = 0; api < PL_SAMPLING_APIS; api++) {
            expect_in_form(o, o->name, api, false);
            if (api == PL_OPEN_INFERENCE_API) expect_in_form(o, o->name, api, true);
            for (size_t i = 0; i < PL_MAX_SAMPLING_ALIASES && o->aliases[api][i]; i++) {
                assert_null(pl_sampling_find(o->aliases[api][i]));
                expect_in_form(o, o->aliases[api][i], api, api == PL_OPEN_INFERENCE_API);
            }
        }
    }
}

/* gRPC */

static void put_varint(pl_buffer *wire, uint64_t value) {
    for (; value >= 0x80; value >>= 7) pl_buffer_append(wire, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    pl_buffer_append(wire, &(uint8_t){(uint8_t)value}, 1);
}

static void put_bytes(pl_buffer *wire, uint32_t id, pl_slice bytes) {
    put_varint(wire, id << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(wire, bytes.size);
    pl_buffer_append_slice(wire, bytes);
}

static void put_number(pl_buffer *wire, const ProtobufCFieldDescriptor *field, double value) {
    if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        put_varint(wire, field->id << 3 | PROTOBUF_C_WIRE_TYPE_64BIT);
        pl_buffer_append(wire, &value, sizeof value);
    } else if (field->type == PROTOBUF_C_TYPE_FLOAT) {
        put_varint(wire, field->id << 3 | PROTOBUF_C_WIRE_TYPE_32BIT);
        pl_buffer_append(wire, &(float){(float)value}, sizeof(float));
    } else if (value != 0 || field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        /* As in a real client, a zero is sent only in an optional field. */
        put_varint(wire, field->id << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
        put_varint(wire, (uint64_t)value);
    }
}

static void put_sample(pl_buffer *wire, const ProtobufCFieldDescriptor *field, const pl_sampling_option *o) {
    const ProtobufCMessageDescriptor *entry_type = field->descriptor;
    pl_buffer entry = {0};
    switch (o->kind) {
    case PL_SAMPLING_WORD: put_bytes(wire, field->id, pl_slice_of(o->words[(size_t)sample_of(o)])); break;
    case PL_SAMPLING_TEXT:
    case PL_SAMPLING_STRINGS: put_bytes(wire, field->id, pl_slice_of(TEXT)); break;
    case PL_SAMPLING_TOKENS: put_number(wire, field, TOKEN); break;
    case PL_SAMPLING_BIASES:
        put_number(&entry, &entry_type->fields[0], TOKEN);
        put_number(&entry, &entry_type->fields[1], sample_of(o));
        put_bytes(wire, field->id, pl_slice_of_buffer(&entry));
        break;
    default: put_number(wire, field, sample_of(o));
    }
    pl_buffer_free(&entry);
}

static void every_row_has_a_field_in_the_schema(void **state) {
    (void)state;
    const ProtobufCMessageDescriptor *type = &plimsoll__v1__generate_request__descriptor;
    PL_EACH_SAMPLING_OPTION(o) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(type, o->name);
        if (!field) fail_msg("GenerateRequest in plimsoll.proto needs a field named %s", o->name);
        PL_ASSERT(field); /* The analyzer does not know that fail_msg never returns. */
        bool zero_is_a_value = o->default_value != 0 || o->has_offset ||
                               (o->generation_config_key && o->kind != PL_SAMPLING_STRINGS);
        if (zero_is_a_value && !(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF))
            fail_msg("%s must be optional in plimsoll.proto, so that a client can send 0", o->name);

        pl_buffer wire = {0};
        put_sample(&wire, field, o);
        pl_status st = {0};
        pl_scratch scratch = {.limit_bytes = PL_MIB};
        pl_sampling_params p = pl_sampling_params_default();
        const ProtobufCMessage *message =
            pl_protobuf_parse(type, pl_text_field(pl_slice_of_buffer(&wire)), &scratch, &st);
        assert_succeeds(message && pl_native_read_sampling(message, &p, &scratch, &st), st);
        expect_sample(&p, o, "plimsoll.v1");
        pl_scratch_free(&scratch);
        pl_buffer_free(&wire);
    }
}

static void every_field_of_the_schema_is_read(void **state) {
    (void)state;
    static const char *const others[] = {"prompt",    "prompt_token_ids",   "messages", "prompts",
                                         "model",     "add_special_tokens", "suffix",   "chat_options",
                                         "constraint"};
    const ProtobufCMessageDescriptor *type = &plimsoll__v1__generate_request__descriptor;
    for (unsigned i = 0; i < type->n_fields; i++) {
        bool is_read = pl_sampling_find(type->fields[i].name);
        for (size_t k = 0; k < PL_COUNT(others); k++) is_read |= strcmp(others[k], type->fields[i].name) == 0;
        if (!is_read) fail_msg("GenerateRequest's %s has no row, and would be ignored", type->fields[i].name);
    }
}

/* A model's defaults */

static void expect_default(const pl_config *c, const pl_sampling_option *o) {
    if (o->kind == PL_SAMPLING_STRINGS) {
        assert_string_equal(c->sampling.stop_strings[0], TEXT);
    } else if (c->sampling.numbers[o - pl_sampling_options] != sample_of(o)) {
        fail_msg("the model's default of %s was not read", o->name);
    }
}

/* The folder has no generation_config.json, so the same keys are read from config.json's tree. */
static bool read_settings(json_t *settings, pl_config *c, pl_status *st) {
    static const pl_family family;
    static const pl_source source = {.folder = "model", .config_path = "model/other.json"};
    *c = (pl_config){.family = &family};
    bool ok = pl_generation_read_folder(&source, settings, c, st);
    json_decref(settings);
    return ok;
}

static void a_model_sets_defaults_by_every_key(void **state) {
    (void)state;
    static pl_config c;
    pl_status st = {0};
    PL_EACH_SAMPLING_OPTION(o) {
        if (!o->generation_config_key) continue;
        assert_succeeds(
            read_settings(json_pack("{so}", o->generation_config_key, sample_as_json(o)), &c, &st), st);
        expect_default(&c, o);
        if (!o->gguf_key) continue;
        json_t *metadata = json_pack("{s+o}", "general.", o->gguf_key, sample_as_json(o));
        pl_gguf_section general = {.metadata = metadata, .table = &pl_gguf_general_keys, .prefix = "general"};
        c = (pl_config){0};
        assert_succeeds(pl_generation_read_gguf(&general, &c, &st), st);
        expect_default(&c, o);
        json_decref(metadata);
    }
}

static void a_models_default_has_the_range_that_a_request_has(void **state) {
    (void)state;
    static pl_config c;
    pl_status st = {0};
    assert_succeeds(read_settings(json_pack("{si sf}", "top_p", 0, "top_k", 1e30), &c, &st), st);
    assert_true(isnan(c.sampling.numbers[pl_sampling_find("top_p") - pl_sampling_options]));
    assert_false(read_settings(json_pack("{si}", "top_k", -2), &c, &st));
    assert_non_null(strstr(st.text, "top_k must be a number of -1 or more"));
    st = (pl_status){0};
    assert_false(read_settings(json_pack("{ss}", "temperature", "hot"), &c, &st));
    assert_non_null(strstr(st.text, "temperature must be a number from 0 to 1000"));
}

/* The rows themselves */

static void a_number_is_refused_by_name_beyond_either_end(void **state) {
    (void)state;
    PL_EACH_SAMPLING_OPTION(o) {
        assert_int_equal(o->help[strlen(o->help) - 1], '.');
        const double beyond[] = {o->low - 2, o->high + 1};
        for (size_t i = 0; i < PL_COUNT(beyond); i++) {
            if (!isfinite(beyond[i]) || (o->kind != PL_SAMPLING_INTEGER && o->kind != PL_SAMPLING_REAL))
                continue;
            pl_sampling_params p = pl_sampling_params_default();
            if (o->kind == PL_SAMPLING_INTEGER) pl_sampling_set_integer(&p, o, (int64_t)beyond[i]);
            if (o->kind == PL_SAMPLING_REAL) pl_sampling_set_real(&p, o, beyond[i]);
            pl_status st = {0};
            assert_false(pl_sampling_check(&p, &st));
            assert_true(pl_slice_starts_with(pl_slice_of(st.text), pl_slice_of(o->name)));
            assert_non_null(strstr(st.text, pl_sampling_range_text(o).text));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_name_is_read_from_json_and_from_tensors),
        cmocka_unit_test(every_row_has_a_field_in_the_schema),
        cmocka_unit_test(every_field_of_the_schema_is_read),
        cmocka_unit_test(a_model_sets_defaults_by_every_key),
        cmocka_unit_test(a_models_default_has_the_range_that_a_request_has),
        cmocka_unit_test(a_number_is_refused_by_name_beyond_either_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
