/* guides.c: from the guides of TensorRT-LLM and vLLM to the engine's constraint. */
#include "coordinator/api/open_inference/guides.h"

#include "coordinator/api/constraint.h"
#include "coordinator/api/frontend.h"
#include "coordinator/api/open_inference/inputs.h"

/* vLLM */

/* Triton's front end sends every member of vLLM's class, with those that only say which library is to do the
 * work. */
static void drop_library_choice(json_t *guide) {
    static const char *const names[] = {"backend", "backend_was_auto", "_backend", "_backend_was_auto"};
    for (size_t i = 0; i < PL_COUNT(names); i++) json_object_del(guide, names[i]);
}

bool pl_v2_unpack_guides(json_t *options, pl_status *st) {
    json_t *newer = pl_v2_take_nested(options, "structured_outputs", st);
    json_t *older = pl_v2_take_nested(options, "guided_decoding", st);
    json_t *guide = newer ? newer : older;
    if (newer && older)
        pl_fail(st, PL_INVALID,
                "guided_decoding is an older name for structured_outputs; give only one of them");
    drop_library_choice(guide);
    if (guide && json_object_set(options, "structured_outputs", guide) != 0) pl_fail_memory(st);
    json_decref(newer);
    json_decref(older);
    return st->code == PL_OK;
}

/* TensorRT-LLM */

/* Its type "json" allows a list as well as an object. */
static const char any_json[] = "{\"type\": [\"object\", \"array\"]}";

static pl_constraint constraint_of(pl_form *f, pl_slice type, pl_slice guide) {
    if (pl_slice_is(type, "json")) {
        if (guide.size > 0) pl_form_refuse(f, "guided_decoding_guide", "left out with json; use json_schema");
        return (pl_constraint){.kind = PL_JSON_SCHEMA_ANSWER, .text = pl_slice_of(any_json)};
    }
    bool is_regex = pl_slice_is(type, "regex");
    if (type.size == 0) {
        pl_form_refuse(f, "guided_decoding_guide_type", "given with guided_decoding_guide");
    } else if (!is_regex && !pl_slice_is(type, "json_schema")) {
        pl_fail(f->st, PL_INVALID,
                "the guided_decoding_guide_type \"%.*s\" is not supported; use json, json_schema or regex",
                PL_QUOTE(type));
    } else if (guide.size == 0) {
        pl_form_refuse(f, "guided_decoding_guide", "given with json_schema and with regex");
    }
    return (pl_constraint){.kind = is_regex ? PL_REGEX_ANSWER : PL_JSON_SCHEMA_ANSWER, .text = guide};
}

/* Clients that fill in every input send empty texts for no guide. */
void pl_v2_read_guide(pl_form *f, pl_constraint *out) {
    pl_read_constraint(f, out);
    pl_slice type = pl_slice_of(""), guide = pl_slice_of("");
    pl_form_text(f, "guided_decoding_guide_type", &type);
    pl_form_text(f, "guided_decoding_guide", &guide);
    if (!pl_form_ok(f) || (type.size == 0 && guide.size == 0)) return;
    if (out->kind == PL_ANY_ANSWER) {
        *out = constraint_of(f, type, guide);
    } else {
        pl_form_refuse(f, "guided_decoding_guide_type", "left out beside another constraint");
    }
}
