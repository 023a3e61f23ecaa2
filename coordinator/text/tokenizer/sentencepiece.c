/* sentencepiece.c: tokenizer.model is a protocol buffer, of which few fields matter here. The numbers are
 * those of sentencepiece_model.proto. */
#include <math.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "common/tensor/dtype.h"
#include "coordinator/text/tokenizer/pieces.h"

#define MAX_FILE_BYTES (64 * PL_MIB)

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
enum { PIECE = 1, TRAINER = 2, NORMALIZER = 3, DENORMALIZER = 5 };
enum { UNIGRAM_MODEL = 1, BPE_MODEL = 2, NORMAL_PIECE = 1, UNUSED_PIECE = 5 };

typedef struct {
    uint64_t number, value;
    pl_slice bytes;
} field;

static bool take_varint(pl_slice *rest, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < rest->size && i < 10; i++) {
        *value |= (uint64_t)(rest->data[i] & 0x7F) << 7 * i;
        if (rest->data[i] & 0x80) continue;
        *rest = pl_slice_between(*rest, i + 1, rest->size);
        return true;
    }
    return false;
}

/* False at the end, and at damage, which leaves some of the message. */
static bool take_field(pl_slice *message, field *f) {
    pl_slice rest = *message;
    uint64_t key = 0;
    if (!take_varint(&rest, &key)) return false;
    *f = (field){.number = key >> 3};
    uint64_t kind = key & 7, size = kind == FIXED64 ? 8 : kind == FIXED32 ? 4 : 0;
    bool known = kind == VARINT  ? take_varint(&rest, &f->value)
                 : kind == BYTES ? take_varint(&rest, &size)
                                 : size > 0;
    if (!known || size > rest.size) return false;
    f->bytes = pl_slice_between(rest, 0, size);
    if (kind == FIXED32) memcpy(&f->value, rest.data, size);
    *message = pl_slice_between(rest, size, rest.size);
    return true;
}

static field find(pl_slice message, uint64_t number, uint64_t otherwise) {
    field found = {number, otherwise, pl_slice_of("")};
    for (field f; take_field(&message, &f);)
        if (f.number == number) found = f;
    return found;
}

static bool check_settings(pl_slice model, pl_status *st) {
    pl_slice trainer = find(model, TRAINER, 0).bytes, normalizer = find(model, NORMALIZER, 0).bytes,
             name = find(normalizer, 1, 0).bytes;
    uint64_t kind = find(trainer, 3, UNIGRAM_MODEL).value;
    if (kind != BPE_MODEL)
        return pl_unsupported(st, "a SentencePiece model of the type %s",
                              kind == UNIGRAM_MODEL ? "Unigram" : "word or char");
    if (find(normalizer, 2, 0).bytes.size > 0 ||
        find(find(model, DENORMALIZER, 0).bytes, 2, 0).bytes.size > 0)
        return pl_unsupported(st, "SentencePiece's normalisation \"%.*s\"",
                              (int)PL_MIN(pl_utf8_valid_size(name), 40U), name.data);
    const char *option = find(normalizer, 4, true).value    ? "remove_extra_whitespaces"
                         : !find(normalizer, 5, true).value ? "escape_whitespaces=false"
                         : find(trainer, 24, false).value   ? "treat_whitespace_as_suffix"
                                                            : NULL;
    return !option || pl_unsupported(st, "SentencePiece's %s", option);
}

static bool add_piece(pl_slice piece, json_t *lists[3], pl_status *st) {
    pl_slice text = find(piece, 1, 0).bytes;
    float score = pl_f32_from_bits((uint32_t)find(piece, 2, 0).value);
    uint64_t type = find(piece, 3, NORMAL_PIECE).value;
    if (type == UNUSED_PIECE) return pl_unsupported(st, "a SentencePiece model with unused pieces");
    if (pl_utf8_valid_size(text) < text.size || !isfinite(score))
        return pl_damaged(st, "piece %zu is not text with a score", json_array_size(lists[0]));
    pl_json_append(&lists[0], json_stringn_nocheck(text.data, text.size));
    pl_json_append(&lists[1], json_real(score));
    pl_json_append(&lists[2], json_integer((json_int_t)(type & 7)));
    return true;
}

static json_t *bos_list(pl_slice model) {
    int32_t id = (int32_t)find(find(model, TRAINER, 0).bytes, 41, 1).value;
    return id < 0 ? json_array() : json_pack("[i]", id);
}

static json_t *parse(pl_slice model, pl_status *st) {
    pl_slice rest = model;
    for (field f; take_field(&rest, &f);) continue;
    if (rest.size > 0 || find(model, PIECE, 0).bytes.size == 0) {
        pl_fail(st, PL_INVALID, "%s",
                pl_slice_starts_with(model, pl_slice_of("version "))
                    ? "it is a Git LFS pointer; run `git lfs pull` in its folder"
                    : "it is damaged, or is not SentencePiece's; download it again, or use a copy of the "
                      "model that has tokenizer.json");
        return NULL;
    }
    if (!check_settings(model, st)) return NULL;
    json_t *lists[] = {json_array(), json_array(), json_array()};
    rest = model;
    for (field f; st->code == PL_OK && take_field(&rest, &f);)
        if (f.number == PIECE) add_piece(f.bytes, lists, st);
    json_t *vocabulary =
        json_pack("{so so so sb so so}", "pieces", lists[0], "scores", lists[1], "types", lists[2],
                  "adds_prefix", find(find(model, NORMALIZER, 0).bytes, 3, true).value != 0, "before",
                  bos_list(model), "after", json_array());
    if (st->code == PL_OK && (vocabulary || pl_fail_memory(st))) return vocabulary;
    json_decref(vocabulary);
    return NULL;
}

/* Each is named in the trainer's settings, and is absent if its id there is negative. */
static json_t *parse_special(pl_slice model, pl_status *st) {
    static const struct {
        const char *name, *usual;
        uint64_t id_field, text_field;
    } specials[] = {{.name = "unk_token", .usual = "<unk>", .id_field = 40, .text_field = 45},
                    {.name = "bos_token", .usual = "<s>", .id_field = 41, .text_field = 46},
                    {.name = "eos_token", .usual = "</s>", .id_field = 42, .text_field = 47}};
    pl_slice trainer = find(model, TRAINER, 0).bytes;
    json_t *tokens = json_object();
    bool ok = tokens || pl_fail_memory(st);
    for (size_t i = 0; ok && i < PL_COUNT(specials); i++) {
        if ((int32_t)find(trainer, specials[i].id_field, 0).value < 0) continue;
        pl_slice text = find(trainer, specials[i].text_field, 0).bytes;
        if (text.size == 0) text = pl_slice_of(specials[i].usual);
        ok =
            (pl_utf8_valid_size(text) == text.size ||
             pl_damaged(st, "its %s is not text", specials[i].name)) &&
            (json_object_set_new(tokens, specials[i].name, json_stringn_nocheck(text.data, text.size)) == 0 ||
             pl_fail_memory(st));
    }
    if (ok) return tokens;
    json_decref(tokens);
    return NULL;
}

static json_t *read_with(json_t *(*parser)(pl_slice, pl_status *), const char *path, pl_status *st) {
    pl_buffer bytes = {0};
    bool read = pl_file_read_bytes(path, MAX_FILE_BYTES, &bytes, st);
    json_t *result = read ? parser(pl_slice_of_buffer(&bytes), st) : NULL;
    if (read && !result) pl_while(st, "reading %s", path);
    pl_buffer_free(&bytes);
    return result;
}

json_t *pl_pieces_read(const char *path, pl_status *st) {
    return read_with(parse, path, st);
}

json_t *pl_pieces_read_special(const char *path, pl_status *st) {
    return read_with(parse_special, path, st);
}
