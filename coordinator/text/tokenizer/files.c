/* files.c: loads a folder's tokenizer. Whichever format its vocabulary has, that is put in the form of
 * tokenizer.json, the folder's settings are applied to it, and load.c builds the result. */
#include <malloc.h>

#include "common/base/size.h"
#include "coordinator/text/tokenizer/pieces.h"
#include "coordinator/text/tokenizer/pipeline.h"
#include "coordinator/text/tokenizer/sentencepiece.h"
#include "coordinator/text/tokenizer/settings.h"

static bool fail_without_vocabulary(const pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    static const char *const other_formats[] = {"spiece.model", "vocab.json", "tekken.json", "vocab.txt"};
    if (s->vocabulary_file)
        return pl_fail(st, PL_INVALID,
                       "%s has vocab.json and merges.txt, which do not say how text is split; in its "
                       "tokenizer_config.json, set \"tokenizer_class\" to the model's, such as GPT2Tokenizer",
                       folder);
    for (size_t i = 0; i < PL_COUNT(other_formats); i++)
        if (pl_file_exists(pl_folder_file(folder, other_formats[i]).text))
            return pl_fail(st, PL_INVALID,
                           "%s has %s but neither tokenizer.json nor tokenizer.model; write the first with "
                           "transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                           folder, other_formats[i]);
    return pl_fail(st, PL_INVALID, "%s has no tokenizer.json; copy the model's tokenizer files there",
                   folder);
}

/* transformers applies "clean_up_tokenization_spaces" to BPE only together with the second of these keys. */
static bool check_settings(const json_t *config, const char *folder, pl_status *st) {
    static const char sanitize[] = "sanitize_control_tokens",
                      clean_up[] = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    bool cleans_up = pl_field_flag(config, "clean_up_tokenization_spaces", false) &&
                     pl_field_flag(config, clean_up, false);
    return (!cleans_up && !pl_field_flag(config, sanitize, false)) ||
           pl_fail(st, PL_INVALID, "\"%s\" is not supported; remove it from %s",
                   cleans_up ? clean_up : sanitize, pl_folder_file(folder, "tokenizer_config.json").text);
}

/* A fine-tune gives a spare piece its own text by listing another token under that piece's id. */
static bool rename_pieces(json_t *pieces, const json_t *added) {
    json_t *kept = json_object(), *renamed = json_copy(pieces), *token, *piece;
    bool ok = kept && renamed;
    size_t i;
    json_array_foreach(added, i, token) {
        json_array_set(renamed, (size_t)json_integer_value(json_object_get(token, "id")), json_null());
    }
    json_array_foreach(renamed, i, piece) {
        pl_slice text = pl_slice_of_json(piece);
        ok = ok && json_object_setn_nocheck(kept, text.data, text.size, json_null()) == 0;
    }
    json_array_foreach(added, i, token) {
        pl_slice text = pl_field_text(token, "content");
        if (!json_object_getn(kept, text.data, text.size)) /* an id past the pieces changes nothing */
            json_array_set(pieces, (size_t)json_integer_value(json_object_get(token, "id")),
                           json_object_get(token, "content"));
    }
    json_decref(kept);
    json_decref(renamed);
    return ok;
}

static json_t *read_pieces(const pl_tokenizer_settings *s, const char *path, pl_status *st) {
    json_t *vocabulary = pl_sentencepiece_read(path, st);
    bool ok =
        vocabulary && (rename_pieces(json_object_get(vocabulary, "pieces"), s->added) || pl_fail_memory(st));
    json_t *root = ok ? pl_pieces_as_tokenizer(vocabulary, st) : NULL;
    json_decref(vocabulary);
    return root;
}

/* Each line is a merge, "left right". */
static json_t *read_merges(const char *path, pl_status *st) {
    pl_buffer file = {0};
    bool ok = pl_file_read_text(path, PL_MAX_VOCABULARY_FILE_BYTES, &file, st);
    pl_slice text = pl_slice_of_buffer(&file);
    json_t *merges = ok ? json_array() : NULL;
    for (size_t start = 0, end = 0; merges && start < text.size; start = end + 1) {
        end = PL_MIN(pl_slice_find(text, start, pl_slice_of("\n")), text.size);
        pl_slice line = pl_slice_between(text, start, end);
        if (pl_slice_ends_with(line, pl_slice_of("\r"))) line.size--;
        if (line.size > 0) pl_json_append(&merges, json_stringn_nocheck(line.data, line.size));
    }
    if (ok && !merges) pl_fail_memory(st);
    pl_buffer_free(&file);
    return merges;
}

static json_t *read_vocab_and_merges(const char *folder, const char *path, pl_status *st) {
    json_t *vocab = pl_json_read_object(path, PL_MAX_VOCABULARY_FILE_BYTES, st);
    json_t *merges = vocab ? read_merges(pl_folder_file(folder, "merges.txt").text, st) : NULL;
    json_t *root = merges ? json_pack("{s{sO sO}}", "model", "vocab", vocab, "merges", merges) : NULL;
    if (merges && !root) pl_fail_memory(st);
    json_decref(vocab);
    json_decref(merges);
    return root;
}

static json_t *read_vocabulary(const pl_tokenizer_settings *s, const char *folder, const char *path,
                               pl_status *st) {
    if (s->format == PL_SENTENCEPIECE) return read_pieces(s, path, st);
    if (s->format == PL_VOCAB_AND_MERGES) return read_vocab_and_merges(folder, path, st);
    return pl_json_read_object(path, PL_MAX_VOCABULARY_FILE_BYTES, st);
}

static bool set_steps(const pl_tokenizer_settings *s, json_t *root) {
    if (s->format == PL_SENTENCEPIECE) return pl_class_adjust_pieces(s->tokenizer_class, s->config, root);
    if (s->format == PL_VOCAB_AND_MERGES) return pl_class_complete_vocab(s->tokenizer_class, s->config, root);
    return pl_class_adjust_json(s->tokenizer_class, s->config, root) &&
           pl_fix_mistral_pattern(s->config, s->model_config, root);
}

/* The earliest Llamas give their BOS as an empty string, which leaves tokenizer.model's own in place. */
static void set_outer_token(pl_buffer *ids, bool wanted, const json_t *token, const json_t *vocab) {
    pl_slice content = pl_slice_of_json(token);
    if (wanted && token && content.size == 0) return;
    const json_t *id = json_object_getn(vocab, content.data, content.size);
    pl_buffer_truncate(ids, 0);
    if (wanted && token) pl_buffer_append(ids, &(int32_t){(int32_t)json_integer_value(id)}, sizeof(int32_t));
}

/* In tokenizer.json the post-processor adds BOS and EOS. The other formats have none, so the settings decide.
 */
static bool set_bos_and_eos(pl_tokenizer *t, const pl_tokenizer_settings *s, const json_t *root) {
    if (s->format == PL_TOKENIZER_JSON) return true;
    const json_t *vocab = json_object_get(json_object_get(root, "model"), "vocab");
    set_outer_token(&t->before, pl_field_flag(s->config, "add_bos_token", s->format == PL_SENTENCEPIECE),
                    json_object_get(s->config, "bos_token"), vocab);
    set_outer_token(&t->after, pl_field_flag(s->config, "add_eos_token", false),
                    json_object_get(s->config, "eos_token"), vocab);
    return !t->before.failed && !t->after.failed;
}

static pl_tokenizer *build(const pl_tokenizer_settings *s, json_t *root, pl_status *st) {
    bool ok = (set_steps(s, root) && pl_add_configured_tokens(s, root)) || pl_fail_memory(st);
    pl_tokenizer *t = ok ? pl_tokenizer_from_json(root, s->config, st) : NULL;
    if (!t || set_bos_and_eos(t, s, root)) return t;
    pl_fail_memory(st);
    pl_tokenizer_free(t);
    return NULL;
}

static pl_tokenizer *load(const pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    if (s->format == PL_NO_VOCABULARY) {
        fail_without_vocabulary(s, folder, st);
        return NULL;
    }
    pl_folder_path path = pl_folder_file(folder, s->vocabulary_file);
    json_t *root = check_settings(s->config, folder, st) ? read_vocabulary(s, folder, path.text, st) : NULL;
    pl_tokenizer *t = root ? build(s, root, st) : NULL;
    if (root && !t)
        pl_while(st, "reading %s%s", path.text, s->format == PL_VOCAB_AND_MERGES ? " and merges.txt" : "");
    json_decref(root);
    return t;
}

/* Settings that cannot be read count as a tokenizer, so that loading it reports their fault. */
bool pl_tokenizer_present(const char *folder) {
    pl_tokenizer_settings s;
    bool present = !pl_tokenizer_settings_read(&s, folder, &(pl_status){0}) || s.format != PL_NO_VOCABULARY;
    pl_tokenizer_settings_free(&s);
    return present;
}

pl_tokenizer *pl_tokenizer_load(const char *folder, pl_status *st) {
    pl_tokenizer_settings s;
    pl_tokenizer *t = pl_tokenizer_settings_read(&s, folder, st) ? load(&s, folder, st) : NULL;
    pl_tokenizer_settings_free(&s);
    /* The parsed file took ten times the memory that is kept, in blocks too small for free() to return to the
     * system. */
    malloc_trim(0);
    return t;
}
