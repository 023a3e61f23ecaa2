#include "coordinator/text/tokenizer/classes.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/text/tokenizer/controls.h"
#include "coordinator/text/tokenizer/pieces.h"

#define END_OF_TEXT "<|endoftext|>"
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define BEFORE_WORD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* clang-format off */
static const char qwen2_pattern[] =
    CONTRACTIONS "|" BEFORE_WORD "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES;
static const char qwen3_5_pattern[] =
    CONTRACTIONS "|" BEFORE_WORD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES;
static const char llama3_pattern[] =
    CONTRACTIONS "|" BEFORE_WORD "\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES;
static const char mistral_pattern[] =
    BEFORE_WORD UPPER "*" LOWER "+|" BEFORE_WORD UPPER "+" LOWER "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES;

#define LLAMA_TOKENS {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}
#define GPT2_TOKENS {"bos_token", END_OF_TEXT}, {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}
#define QWEN_TOKENS {"eos_token", END_OF_TEXT}, {"unk_token", END_OF_TEXT}, {"pad_token", END_OF_TEXT}

const pl_tokenizer_class pl_generic_class = {.name = "TokenizersBackend"};

static const pl_tokenizer_class classes[] = {
    {.name = "LlamaTokenizer", .steps = PL_STEPS_LLAMA, .tokens = {LLAMA_TOKENS}},
    {.name = "CodeLlamaTokenizer", .steps = PL_STEPS_CODE_LLAMA,
     .tokens = {LLAMA_TOKENS, {"prefix_token", "▁<PRE>"}, {"middle_token", "▁<MID>"}, {"suffix_token", "▁<SUF>"},
                {"eot_token", "▁<EOT>"}, {"fill_token", "<FILL_ME>"}}},
    {.name = "GemmaTokenizer",
     .tokens = {{"bos_token", "<bos>"}, {"eos_token", "<eos>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"},
                {"mask_token", "<mask>"}}},
    {.name = "GPT2Tokenizer", .steps = PL_STEPS_BYTE_LEVEL, .tokens = {GPT2_TOKENS}},
    {.name = "CodeGenTokenizer", .steps = PL_STEPS_BYTE_LEVEL, .tokens = {GPT2_TOKENS}},
    {.name = "GPTNeoXTokenizer", .steps = PL_STEPS_BYTE_LEVEL, .nfc = true,
     .tokens = {GPT2_TOKENS, {"pad_token", "<|padding|>"}}},
    {.name = "Qwen2Tokenizer", .steps = PL_STEPS_BYTE_LEVEL, .all_special = true, .nfc = true, .pattern = qwen2_pattern,
     .tokens = {QWEN_TOKENS}},
    {.name = "Qwen3_5Tokenizer", .steps = PL_STEPS_BYTE_LEVEL, .nfc = true, .pattern = qwen3_5_pattern,
     .mistaken_pattern = qwen2_pattern, .tokens = {QWEN_TOKENS}},
};

/* The class for each type of model. Where it is `forced`, the class that the files name is ignored. */
typedef struct {
    const char *model_type, *class_name;
    bool forced;
} registration;

static const registration registrations[] = {
    {"gemma2", "GemmaTokenizer", false},    {"gemma3", "GemmaTokenizer", false},
    {"gemma3_text", "GemmaTokenizer", false},
    {"gpt2", "GPT2Tokenizer", false},       {"phi", "GPT2Tokenizer", false},
    {"qwen2", "Qwen2Tokenizer", true},      {"qwen3", "Qwen2Tokenizer", false},
    {"qwen2_moe", "Qwen2Tokenizer", false}, {"qwen3_moe", "Qwen2Tokenizer", false},
    {"qwen3_next", "Qwen2Tokenizer", false},
    {"qwen3_5", "Qwen3_5Tokenizer", true},       {"qwen3_5_moe", "Qwen3_5Tokenizer", true},
    {"qwen3_5_text", "Qwen3_5Tokenizer", false}, {"qwen3_5_moe_text", "Qwen3_5Tokenizer", true},
    {"glm", "TokenizersBackend", true},          {"glm4", "TokenizersBackend", true},
    {"glm4_moe", "TokenizersBackend", true},     {"phi3", "TokenizersBackend", true},
    {"mistral", "TokenizersBackend", true},      {"mixtral", "TokenizersBackend", true},
    {"mistral3", "TokenizersBackend", true},     {"ministral3", "TokenizersBackend", true},
    {"minimax_m2", "TokenizersBackend", true},   {"mimo_v2_flash", "TokenizersBackend", true},
};
/* clang-format on */

static const pl_tokenizer_class *class_named(pl_slice name) {
    if (pl_slice_ends_with(name, pl_slice_of("Fast"))) name.size -= strlen("Fast");
    for (size_t i = 0; i < PL_COUNT(classes); i++)
        if (pl_slice_is(name, classes[i].name)) return &classes[i];
    return &pl_generic_class;
}

static const registration *registration_of(const json_t *model_config) {
    for (size_t i = 0; i < PL_COUNT(registrations); i++)
        if (pl_slice_is(pl_field_text(model_config, "model_type"), registrations[i].model_type))
            return &registrations[i];
    return NULL;
}

const pl_tokenizer_class *pl_declared_class(const json_t *config, const json_t *model_config) {
    const registration *registered = registration_of(model_config);
    pl_slice name = pl_field_text(config, "tokenizer_class");
    if (name.size == 0) name = pl_field_text(model_config, "tokenizer_class");
    if (name.size == 0 && registered) name = pl_slice_of(registered->class_name);
    return class_named(name);
}

const pl_tokenizer_class *pl_chosen_class(const json_t *config, const json_t *model_config) {
    const registration *registered = registration_of(model_config);
    const json_t *auto_map = json_object_get(config, "auto_map");
    bool has_own_code = json_is_array(auto_map) || json_object_get(auto_map, "AutoTokenizer");
    return registered && registered->forced && !has_own_code
               ? class_named(pl_slice_of(registered->class_name))
               : pl_declared_class(config, model_config);
}

static bool set_section(json_t *root, const char *name, json_t *section) {
    return json_object_set_new(root, name, section) == 0;
}

static json_t *split_step(const char *pattern) {
    return json_pack("{ss s{ss} ss}", "type", "Split", "pattern", "Regex", pattern, "behavior", "Isolated");
}

static json_t *byte_level_step(bool add_prefix_space, bool use_regex) {
    return json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", add_prefix_space, "use_regex",
                     use_regex);
}

static json_t *pre_tokenizer_pair(json_t *first, json_t *second) {
    return json_pack("{ss s[oo]}", "type", "Sequence", "pretokenizers", first, second);
}

/* The list of steps, if the file's pre-tokenizer is a sequence that starts by splitting with `pattern`. */
static json_t *steps_that_split_by(const json_t *root, const char *pattern) {
    json_t *steps = json_object_get(json_object_get(root, "pre_tokenizer"), "pretokenizers");
    const json_t *first = json_object_get(json_array_get(steps, 0), "pattern");
    return pl_slice_is(pl_field_text(first, "Regex"), pattern) ? steps : NULL;
}

/* Whether a file's normalizer and pre-tokenizer mark spaces as SentencePiece does, and do anything else. */
typedef struct {
    bool marks_spaces, adds_prefix, does_more;
} space_marking;

static bool inspect_step(void *context, const json_t *step, pl_status *st) {
    space_marking *m = context;
    pl_slice mark = pl_slice_of("");
    pl_prepend prepend = PL_PREPEND_NEVER;
    if (pl_step_is(step, "Prepend")) {
        mark = pl_field_text(step, "prepend");
        prepend = PL_PREPEND_ALWAYS;
    } else if (pl_step_is(step, "Replace")) {
        if (pl_slice_is(pl_field_text(json_object_get(step, "pattern"), "String"), " "))
            mark = pl_field_text(step, "content");
        m->marks_spaces = true;
    } else if (pl_step_is(step, "Metaspace")) {
        if (!pl_read_metaspace(step, &mark, &prepend, st)) return false;
        m->marks_spaces = true;
    }
    m->adds_prefix |= prepend != PL_PREPEND_NEVER;
    m->does_more |= !pl_slice_is(mark, PL_SPACE_MARK);
    return true;
}

/* A damaged step counts as doing more. It is then kept, and refused when the tokenizer is built. */
static space_marking space_marking_of(const json_t *root) {
    space_marking m = {0};
    pl_status damage = {0};
    if (!pl_each_step(json_object_get(root, "normalizer"), "normalizers", inspect_step, &m, &damage) ||
        !pl_each_step(json_object_get(root, "pre_tokenizer"), "pretokenizers", inspect_step, &m, &damage))
        m.does_more = true;
    return m;
}

static bool is_llama_class(const pl_tokenizer_class *c) {
    return c->steps == PL_STEPS_LLAMA || c->steps == PL_STEPS_CODE_LLAMA;
}

/* With "legacy", the space goes before the text that follows each added token too. */
static bool set_llama_steps(const pl_tokenizer_class *c, const json_t *config, json_t *root, bool prefix) {
    bool legacy = c->steps == PL_STEPS_LLAMA && pl_field_flag(config, "legacy", false);
    const char *scheme = !prefix ? "never" : legacy ? "always" : "first";
    return set_section(root, "pre_tokenizer", pl_pieces_metaspace(scheme)) &&
           set_section(root, "decoder", pl_pieces_decoder(prefix));
}

bool pl_class_adjust_json(const pl_tokenizer_class *c, const json_t *config, json_t *root) {
    json_t *pre_tokenizer = json_object_get(root, "pre_tokenizer");
    if (c->steps == PL_STEPS_BYTE_LEVEL && pl_step_is(pre_tokenizer, "ByteLevel"))
        return set_section(pre_tokenizer, "add_prefix_space",
                           json_boolean(pl_field_flag(config, "add_prefix_space", false)));
    json_t *mistaken = c->mistaken_pattern ? steps_that_split_by(root, c->mistaken_pattern) : NULL;
    if (mistaken) return json_array_set_new(mistaken, 0, split_step(c->pattern)) == 0;
    space_marking m = space_marking_of(root);
    if (!is_llama_class(c) || !m.marks_spaces || m.does_more) return true;
    return set_section(root, "normalizer", json_null()) &&
           set_llama_steps(c, config, root, pl_field_flag(config, "add_prefix_space", m.adds_prefix));
}

/* The normalizer marks the spaces in either case, since SentencePiece's user-defined pieces are found in the
 * marked text. */
bool pl_class_adjust_pieces(const pl_tokenizer_class *c, const json_t *config, json_t *root) {
    bool usual_prefix = space_marking_of(root).adds_prefix;
    if (is_llama_class(c))
        return set_section(root, "normalizer", pl_pieces_normalizer(false, false)) &&
               set_llama_steps(c, config, root, pl_field_flag(config, "add_prefix_space", usual_prefix));
    const json_t *stated = json_object_get(config, "legacy");
    bool legacy = !stated || json_is_true(stated);
    bool prefix = usual_prefix && pl_field_flag(config, "add_prefix_space", true);
    return set_section(root, "normalizer", pl_pieces_normalizer(prefix, legacy)) &&
           set_section(root, "decoder", pl_pieces_decoder(prefix));
}

bool pl_class_complete_vocab(const pl_tokenizer_class *c, const json_t *config, json_t *root) {
    json_t *bytes = byte_level_step(pl_field_flag(config, "add_prefix_space", false), !c->pattern);
    return set_section(root, "pre_tokenizer",
                       c->pattern ? pre_tokenizer_pair(split_step(c->pattern), bytes) : bytes) &&
           set_section(root, "normalizer", c->nfc ? json_pack("{ss}", "type", "NFC") : json_null()) &&
           set_section(root, "decoder", byte_level_step(false, false));
}

/* transformers corrects only on request, and only files from before its version 5. Mistral 3 is corrected
 * unasked as well, since its publisher serves it from tekken.json, which has always had the right pattern. */
static bool wants_mistral_pattern(const json_t *config, const json_t *model_config, const json_t *root) {
    enum { FIRST_FIXED_VERSION = 5 };
    pl_slice type = pl_field_text(model_config, "model_type");
    bool is_third = pl_slice_is(type, "mistral3");
    if (is_third && steps_that_split_by(root, llama3_pattern))
        return pl_field_flag(config, "fix_mistral_regex", true);
    return pl_field_flag(config, "fix_mistral_regex", false) && (is_third || pl_slice_is(type, "mistral")) &&
           strtol(pl_field_text(model_config, "transformers_version").data, NULL, 10) < FIRST_FIXED_VERSION;
}

/* Only Tekken's large vocabulary had the fault. */
bool pl_fix_mistral_pattern(const json_t *config, const json_t *model_config, json_t *root) {
    enum { SMALLEST_TEKKEN = 100001 };
    json_t *pre_tokenizer = json_object_get(root, "pre_tokenizer");
    if (!json_is_object(pre_tokenizer) || !wants_mistral_pattern(config, model_config, root) ||
        json_object_size(json_object_get(json_object_get(root, "model"), "vocab")) < SMALLEST_TEKKEN)
        return true;
    json_t *steps = json_object_get(pre_tokenizer, "pretokenizers");
    if (json_array_size(steps) > 0) return json_array_set_new(steps, 0, split_step(mistral_pattern)) == 0;
    json_t *second =
        pl_step_is(pre_tokenizer, "Metaspace") ? byte_level_step(false, false) : json_incref(pre_tokenizer);
    return set_section(root, "pre_tokenizer", pre_tokenizer_pair(split_step(mistral_pattern), second));
}
