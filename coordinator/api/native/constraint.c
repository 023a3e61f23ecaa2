#include "coordinator/api/native/constraint.h"

#include "coordinator/api/native/tree.h"
#include "coordinator/util/json_writer.h"

/* The engine takes the texts as a JSON list. */
static pl_slice list_texts(const Plimsoll__V1__Constraint__Choice *given, pl_scratch *scratch,
                           pl_status *st) {
    pl_tree_builder b = {.scratch = scratch, .st = st};
    json_t *texts = pl_tree_array(&b);
    for (size_t i = 0; i < given->n_texts && st->code == PL_OK; i++)
        pl_tree_append(&b, texts, pl_tree_string(&b, "a text of the choice", given->texts[i]));
    pl_buffer list = {0};
    pl_json_put_tree(&(pl_json_writer){.out = &list}, NULL, texts);
    return pl_tree_settle(&b, &list);
}

bool pl_native_read_constraint(const Plimsoll__V1__Constraint *given, pl_constraint *out, pl_scratch *scratch,
                               pl_status *st) {
    if (!given) return true;
    switch (given->kind_case) {
    case PLIMSOLL__V1__CONSTRAINT__KIND_JSON_SCHEMA:
        *out = (pl_constraint){.kind = PL_JSON_SCHEMA_ANSWER, .text = pl_field_text(given->json_schema)};
        return true;
    case PLIMSOLL__V1__CONSTRAINT__KIND_JSON_OBJECT:
        *out = (pl_constraint){.kind = PL_JSON_OBJECT_ANSWER};
        return true;
    case PLIMSOLL__V1__CONSTRAINT__KIND_REGEX:
        *out = (pl_constraint){.kind = PL_REGEX_ANSWER, .text = pl_field_text(given->regex)};
        return true;
    case PLIMSOLL__V1__CONSTRAINT__KIND_CHOICE:
        *out = (pl_constraint){.kind = PL_CHOICE_ANSWER, .text = list_texts(given->choice, scratch, st)};
        return st->code == PL_OK;
    default:
        return pl_fail(st, PL_INVALID,
                       "the constraint is empty; set one of json_schema, json_object, regex and choice");
    }
}
