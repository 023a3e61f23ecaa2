#include "coordinator/text/tokenizer/sentencepiece.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/pieces.h"
#include "coordinator/text/tokenizer/sentencepiece_outline.pb-c.h"
#include "coordinator/util/small_file.h"

#define MAX_FILE_BYTES (64 * PL_MIB)
/* protobuf-c takes about a hundred bytes for a field of two, so the file's size is no bound on its memory. A
 * vocabulary of 262,144 pieces, as Gemma 3 has, takes under half of this. */
#define MAX_UNPACKED_BYTES (128 * PL_MIB)
#define MALLOC_OVERHEAD_BYTES 32

typedef struct {
    size_t taken_bytes; /* what is freed is not given back */
    bool out_of_memory;
} budget;

static void *allocate_within(void *context, size_t bytes) {
    budget *b = context;
    b->taken_bytes = pl_add(b->taken_bytes, pl_add(bytes, MALLOC_OVERHEAD_BYTES));
    if (b->taken_bytes > MAX_UNPACKED_BYTES) return NULL;
    void *block = malloc(bytes);
    b->out_of_memory |= !block;
    return block;
}

static void release(void *context, void *block) {
    (void)context;
    free(block);
}

/* The result is freed with protobuf-c's own allocator, which is malloc too. */
static Sp__Model *unpack(pl_slice file, pl_status *st) {
    budget b = {0};
    ProtobufCAllocator allocator = {.alloc = allocate_within, .free = release, .allocator_data = &b};
    Sp__Model *model = sp__model__unpack(&allocator, file.size, (const uint8_t *)file.data);
    if (model && model->n_pieces > 0) return model;
    sp__model__free_unpacked(model, NULL);
    if (b.out_of_memory)
        pl_fail_memory(st);
    else if (b.taken_bytes > MAX_UNPACKED_BYTES)
        pl_fail(st, PL_INVALID, "it would take over %s to read; check that it is the right file",
                pl_size_text(MAX_UNPACKED_BYTES).text);
    else if (pl_slice_starts_with(file, pl_slice_of("version ")))
        pl_fail(st, PL_INVALID, "it is a Git LFS pointer; run `git lfs pull` in its folder");
    else
        pl_fail(
            st, PL_INVALID,
            "it is damaged, or is not SentencePiece's; download it again, or use a copy of the model that "
            "has tokenizer.json");
    return NULL;
}

static pl_slice slice_of(ProtobufCBinaryData field) {
    return field.len > 0 ? (pl_slice){(const char *)field.data, field.len} : pl_slice_of("");
}

static const Sp__Trainer *trainer_of(const Sp__Model *model) {
    static const Sp__Trainer defaults = SP__TRAINER__INIT;
    return model->trainer ? model->trainer : &defaults;
}

static const Sp__Normalizer *normalizer_of(const Sp__Model *model) {
    static const Sp__Normalizer defaults = SP__NORMALIZER__INIT;
    return model->normalizer ? model->normalizer : &defaults;
}

static bool check_settings(const Sp__Model *model, pl_status *st) {
    const Sp__Trainer *trainer = trainer_of(model);
    const Sp__Normalizer *normalizer = normalizer_of(model);
    if (trainer->algorithm != SP__ALGORITHM__BPE)
        return pl_unsupported(st, "a SentencePiece model of the type %s",
                              trainer->algorithm == SP__ALGORITHM__UNIGRAM ? "Unigram" : "word or char");
    if (normalizer->precompiled_charsmap.len > 0 ||
        (model->denormalizer && model->denormalizer->precompiled_charsmap.len > 0)) {
        pl_slice name = slice_of(normalizer->name);
        return pl_unsupported(st, "SentencePiece's normalisation \"%.*s\"",
                              (int)PL_MIN(pl_utf8_valid_size(name), 40U), name.data);
    }
    const char *option = normalizer->remove_extra_whitespaces  ? "remove_extra_whitespaces"
                         : !normalizer->escape_whitespaces     ? "escape_whitespaces=false"
                         : trainer->treat_whitespace_as_suffix ? "treat_whitespace_as_suffix"
                                                               : NULL;
    return !option || pl_unsupported(st, "SentencePiece's %s", option);
}

static bool check_pieces(const Sp__Model *model, pl_status *st) {
    for (size_t id = 0; id < model->n_pieces; id++) {
        const Sp__Piece *piece = model->pieces[id];
        if (piece->type == PL_PIECE_UNUSED)
            return pl_unsupported(st, "a SentencePiece model with unused pieces");
        if (pl_utf8_valid_size(slice_of(piece->text)) < piece->text.len || !isfinite(piece->score))
            return pl_damaged(st, "piece %zu is not text with a score", id);
    }
    return true;
}

static json_t *vocabulary_of(const Sp__Model *model, pl_status *st) {
    if (!check_settings(model, st) || !check_pieces(model, st)) return NULL;
    json_t *texts = json_array(), *scores = json_array(), *types = json_array();
    for (size_t id = 0; id < model->n_pieces; id++) {
        const Sp__Piece *piece = model->pieces[id];
        pl_json_append(&texts, json_stringn_nocheck(slice_of(piece->text).data, piece->text.len));
        pl_json_append(&scores, json_real(piece->score));
        pl_json_append(&types, json_integer(piece->type));
    }
    int32_t bos = trainer_of(model)->bos_id;
    json_t *vocabulary = json_pack("{so so so sb so s[]}", "pieces", texts, "scores", scores, "types", types,
                                   "adds_prefix", normalizer_of(model)->add_dummy_prefix, "before",
                                   bos < 0 ? json_array() : json_pack("[i]", bos), "after");
    if (!vocabulary) pl_fail_memory(st);
    return vocabulary;
}

static bool add_special_token(json_t *tokens, const char *name, int32_t id, ProtobufCBinaryData piece,
                              const char *default_piece, pl_status *st) {
    if (id < 0) return true;
    pl_slice text = piece.len > 0 ? slice_of(piece) : pl_slice_of(default_piece);
    if (pl_utf8_valid_size(text) < text.size) return pl_damaged(st, "its %s is not text", name);
    return json_object_set_new(tokens, name, json_stringn_nocheck(text.data, text.size)) == 0 ||
           pl_fail_memory(st);
}

static json_t *special_tokens_of(const Sp__Model *model, pl_status *st) {
    const Sp__Trainer *t = trainer_of(model);
    json_t *tokens = json_object();
    if ((tokens || pl_fail_memory(st)) &&
        add_special_token(tokens, "unk_token", t->unk_id, t->unk_piece, "<unk>", st) &&
        add_special_token(tokens, "bos_token", t->bos_id, t->bos_piece, "<s>", st) &&
        add_special_token(tokens, "eos_token", t->eos_id, t->eos_piece, "</s>", st))
        return tokens;
    json_decref(tokens);
    return NULL;
}

static json_t *read_as(json_t *(*convert)(const Sp__Model *, pl_status *), const char *path, pl_status *st) {
    pl_buffer file = {0};
    bool read = pl_file_read_bytes(path, MAX_FILE_BYTES, &file, st);
    Sp__Model *model = read ? unpack(pl_slice_of_buffer(&file), st) : NULL;
    pl_buffer_free(&file);
    json_t *result = model ? convert(model, st) : NULL;
    sp__model__free_unpacked(model, NULL);
    if (read && !result) pl_while(st, "reading %s", path);
    return result;
}

json_t *pl_sentencepiece_read(const char *path, pl_status *st) {
    return read_as(vocabulary_of, path, st);
}

json_t *pl_sentencepiece_special_tokens(const char *path, pl_status *st) {
    return read_as(special_tokens_of, path, st);
}
