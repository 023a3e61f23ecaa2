/* mask_library.c: the few functions that bench/masks.py needs beside the matcher's own, in a library that
 * Python can load, so that it times this engine and its peer in the same way. */
#include "common/base/size.h"
#include "coordinator/grammar/matcher.h"
#include "coordinator/grammar/schema/schema.h"
#include "coordinator/util/json_request.h"

pl_vocabulary *load_vocabulary(const char *folder, pl_status *st);
pl_grammar *compile_schema(const pl_vocabulary *v, const char *text, size_t size, pl_status *st);

/* The tokenizer lives as long as the process. */
pl_vocabulary *load_vocabulary(const char *folder, pl_status *st) {
    static pl_tokenizer *tokenizer;
    tokenizer = pl_tokenizer_load(folder, st);
    return tokenizer ? pl_vocabulary_create(tokenizer, (pl_controls){0}, pl_tokenizer_id_count(tokenizer), st)
                     : NULL;
}

pl_grammar *compile_schema(const pl_vocabulary *v, const char *text, size_t size, pl_status *st) {
    json_t *schema = pl_json_parse_request(text, size, 64 * PL_MIB, "the schema", st);
    pl_terms *t = schema ? pl_terms_create(v, st) : NULL;
    pl_term root;
    pl_grammar *g = t && pl_schema_term(t, schema, &(pl_schema_options){0}, &root, st)
                        ? pl_terms_finish(t, root, st)
                        : NULL;
    pl_terms_free(t);
    json_decref(schema);
    return g;
}
