#include "coordinator/text/tokenizer/pieces.h"

#include <stdlib.h>

#define MAX_PIECE_BYTES 512 /* a longer piece gets no merges */

typedef struct {
    const json_t *pieces, *scores, *types;
    json_t *vocab, *added, *unknown;
    bool has_bytes;
    bool lists_added; /* so the types do not say which tokens are found whole */
} builder;

static json_int_t type_of(const builder *b, size_t id) {
    return b->types ? json_integer_value(json_array_get(b->types, id)) : PL_PIECE_NORMAL;
}

static bool add_to_vocab(builder *b, pl_slice text, json_int_t id) {
    return json_object_setn_new_nocheck(b->vocab, text.data, text.size, json_integer(id)) == 0;
}

/* A user-defined piece is found whole in the text as SentencePiece sees it, once its spaces are marked. */
static bool add_whole_piece(builder *b, json_t *piece, bool special) {
    pl_buffer marked = {0};
    pl_append_replaced(&marked, pl_slice_of_json(piece), pl_slice_of(" "), pl_slice_of("▁"));
    json_t *token = json_pack("{sO sb sb so}", "content", piece, "special", special, "normalized", !special,
                              "normal_form", json_stringn_nocheck(pl_buffer_text(&marked), marked.size));
    bool ok = json_array_append_new(b->added, token) == 0 && !marked.failed;
    pl_buffer_free(&marked);
    return ok;
}

/* If two pieces have the same text, encoding gives the first. */
static bool add_pieces(builder *b) {
    for (size_t id = 0; id < json_array_size(b->pieces); id++) {
        json_t *piece = json_array_get(b->pieces, id);
        pl_slice text = pl_slice_of_json(piece);
        json_int_t type = type_of(b, id);
        if (text.size == 0 || json_object_getn(b->vocab, text.data, text.size)) continue;
        if (type == PL_PIECE_UNKNOWN && !b->unknown) b->unknown = piece;
        b->has_bytes |=
            type == PL_PIECE_BYTE || pl_slice_is(text, "<0x00>"); /* a GGUF file may have no types */
        bool whole = !b->lists_added &&
                     (type == PL_PIECE_UNKNOWN || type == PL_PIECE_CONTROL || type == PL_PIECE_USER_DEFINED);
        if (!add_to_vocab(b, text, (json_int_t)id) ||
            (whole && !add_whole_piece(b, piece, type != PL_PIECE_USER_DEFINED)))
            return false;
    }
    return true;
}

typedef struct {
    double score;
    uint32_t id, cut;
} split;

static int likelier_first(const void *left, const void *right) {
    const split *a = left, *b = right;
    return (a->score < b->score) - (a->score > b->score);
}

/* SentencePiece merges the pair of neighbours whose result has the best score, and of equals the leftmost.
 * That is BPE with a merge for every way to cut every piece, where equal scores have equal rank. */
static json_t *merges_from_scores(const builder *b) {
    pl_buffer list = {0};
    for (uint32_t id = 0; id < json_array_size(b->pieces); id++) {
        pl_slice text = pl_slice_of_json(json_array_get(b->pieces, id));
        for (uint32_t cut = 1;
             cut < text.size && text.size <= MAX_PIECE_BYTES && type_of(b, id) == PL_PIECE_NORMAL; cut++)
            if (json_object_getn(b->vocab, text.data, cut) &&
                json_object_getn(b->vocab, text.data + cut, text.size - cut))
                pl_buffer_append(&list, &(split){json_number_value(json_array_get(b->scores, id)), id, cut},
                                 sizeof(split));
    }
    split *splits = (split *)list.data;
    if (splits) qsort(splits, list.size / sizeof *splits, sizeof *splits, likelier_first);
    json_t *merges = list.failed ? NULL : json_array();
    for (size_t i = 0; splits && i < list.size / sizeof *splits; i++) {
        pl_slice text = pl_slice_of_json(json_array_get(b->pieces, splits[i].id));
        uint32_t cut = splits[i].cut;
        pl_json_append(&merges,
                       json_pack("[ooo*]", json_stringn_nocheck(text.data, cut),
                                 json_stringn_nocheck(text.data + cut, text.size - cut),
                                 i > 0 && splits[i].score == splits[i - 1].score ? json_true() : NULL));
    }
    pl_buffer_free(&list);
    return merges;
}

static json_t *replacement(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

json_t *pl_pieces_normalizer(bool prefix, bool legacy) {
    json_t *steps = prefix ? json_pack("[{ss ss sb sb}]", "type", "Prepend", "prepend", "▁", "first_only",
                                       !legacy, "unless_spaced", !legacy)
                           : json_array();
    pl_json_append(&steps, replacement(" ", "▁"));
    return json_pack("{ss so}", "type", "Sequence", "normalizers", steps);
}

json_t *pl_pieces_metaspace(const char *prepend_scheme) {
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "▁", "prepend_scheme",
                     prepend_scheme, "split", false);
}

json_t *pl_pieces_decoder(bool prefix) {
    json_t *steps = json_pack("[o {ss} {ss}]", replacement("▁", " "), "type", "ByteFallback", "type", "Fuse");
    if (prefix)
        pl_json_append(&steps,
                       json_pack("{ss ss si si}", "type", "Strip", "content", " ", "start", 1, "stop", 0));
    return json_pack("{ss so}", "type", "Sequence", "decoders", steps);
}

static json_t *assemble(const builder *b, const json_t *vocabulary) {
    bool prefix = pl_field_flag(vocabulary, "adds_prefix", true);
    bool only_first = prefix && pl_field_flag(vocabulary, "prefix_only_first", false);
    /* clang-format off */
    return json_pack("{so so so s{ss sO so sO* sb sb} sO s{ss s[{s{ss}} {s{}} {s{ss}}] s{s{sO*} s{sO*}}}}",
        "normalizer", pl_pieces_normalizer(prefix && !only_first, true),
        "pre_tokenizer", only_first ? pl_pieces_metaspace("first") : json_null(),
        "decoder", pl_pieces_decoder(prefix),
        "model", "type", "BPE", "vocab", b->vocab, "merges", merges_from_scores(b), "unk_token", b->unknown,
                 "byte_fallback", b->has_bytes, "fuse_unk", true,
        "added_tokens", b->added,
        "post_processor", "type", "TemplateProcessing",
            "single", "SpecialToken", "id", "before", "Sequence", "SpecialToken", "id", "after",
            "special_tokens", "before", "ids", json_object_get(vocabulary, "before"),
                              "after", "ids", json_object_get(vocabulary, "after"));
    /* clang-format on */
}

json_t *pl_pieces_as_tokenizer(const json_t *vocabulary, pl_status *st) {
    json_t *listed = json_object_get(vocabulary, "added_tokens");
    builder b = {.pieces = json_object_get(vocabulary, "pieces"),
                 .scores = json_object_get(vocabulary, "scores"),
                 .types = json_object_get(vocabulary, "types"),
                 .vocab = json_object(),
                 .added = listed ? json_incref(listed) : json_array(),
                 .lists_added = listed != NULL};
    json_t *root = add_pieces(&b) ? assemble(&b, vocabulary) : NULL;
    json_decref(b.vocab);
    json_decref(b.added);
    if (!root) pl_fail_memory(st);
    return root;
}
