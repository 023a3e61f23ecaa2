#include "coordinator/checkpoint/gguf/pretokenizers.h"

#include "common/base/size.h"
#include "coordinator/checkpoint/gguf/keys.h"

/* clang-format off */
#define DIGIT "\\p{N}"
#define THREE_DIGITS "\\p{N}{1,3}"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORD_START "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|\\s+(?!\\S)|\\s+"
#define GPT4(digits) CONTRACTION "|" WORD_START "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES

/* A word ends where an upper-case letter follows a lower-case one, as in camelCase. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define BY_CASE(ending, digits) \
    WORD_START UPPER "*" LOWER "+" ending "|" WORD_START UPPER "+" LOWER "*" ending "|" digits "|" \
    SYMBOLS "[\\r\\n/]*|" SPACES

#define BLOOM " ?[^(\\s|.,!?\\u2026\\u3002\\uFF0C\\u3001\\u0964\\u06D4\\u060C)]+"
#define DEEPSEEK_CJK "[\\u0800-\\u9FA5\\uAC00-\\uD7FF]+"
#define DEEPSEEK_CASED_LETTERS \
    "A-Za-z\\u00B5\\u00C0-\\u00D6\\u00D8-\\u00F6\\u00F8-\\u01BA\\u01BC-\\u01BF\\u01C4-\\u0293" \
    "\\u0295-\\u02AF\\u0370-\\u0373\\u0376\\u0377\\u037B-\\u037D\\u037F\\u0386\\u0388-\\u038A\\u038C" \
    "\\u038E-\\u03A1\\u03A3-\\u03F5\\u03F7-\\u0481\\u048A-\\u052F\\u0531-\\u0556\\u10A0-\\u10C5" \
    "\\u13A0-\\u13F5\\u13F8-\\u13FD\\u1C90-\\u1CBA\\u1CBD-\\u1CBF\\u1D00-\\u1D2B\\u1D6B-\\u1D77" \
    "\\u1D79-\\u1D9A\\u1E00-\\u1F15\\u1F18-\\u1F1D\\u1F20-\\u1F45\\u1F48-\\u1F4D\\u1F50-\\u1F57\\u1F59" \
    "\\u1F5B\\u1F5D\\u1F5F-\\u1F7D\\u1F80-\\u1FB4\\u1FB6-\\u1FBC\\u1FBE\\u1FC2-\\u1FC4\\u1FC6-\\u1FCC" \
    "\\u1FD0-\\u1FD3\\u1FD6-\\u1FDB\\u1FE0-\\u1FEC\\u1FF2-\\u1FF4\\u1FF6-\\u1FFC\\u2102\\u2107" \
    "\\u210A-\\u2113\\u2115\\u2119-\\u211D\\u2124\\u2126\\u2128\\u212A-\\u212D\\u212F-\\u2134\\u2139" \
    "\\u213C-\\u213F\\u2145-\\u2149\\u214E\\u2183\\u2184\\u2C00-\\u2C7B\\u2C7E-\\u2CE4\\u2CEB-\\u2CEE" \
    "\\u2CF2\\u2CF3\\uA640-\\uA66D\\uA680-\\uA69B\\uA722-\\uA76F\\uA771-\\uA787\\uA78B-\\uA78E" \
    "\\uAB70-\\uABBF\\uFB00-\\uFB06\\uFB13-\\uFB17\\uFF21-\\uFF3A\\uFF41-\\uFF5A\\x{10400}-\\x{1044F}" \
    "\\x{104B0}-\\x{104D3}\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}" \
    "\\x{118A0}-\\x{118DF}\\x{1E900}-\\x{1E943}"

static const pl_gguf_pretokenizer pretokenizers[] = {
    {.names = "default", .patterns = {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}},
    {.names = "falcon", .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}},
    {.names = "gpt-2 phi-2 mpt olmo jais gigachat a.x-4.0 mellum trillion granite-docling exaone4",
     .patterns = {GPT2}},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b", .patterns = {DIGIT, GPT2}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2",
     .patterns = {GPT4(THREE_DIGITS)}, .ignore_merges = true, .adds_bos = true},
    {.names = "dbrx smaug-bpe", .patterns = {GPT4(THREE_DIGITS)}},
    {.names = "glm4", .patterns = {GPT4(THREE_DIGITS)}, .ignore_merges = true, .lacks_bos = true},
    {.names = "chatglm-bpe", .patterns = {GPT4(THREE_DIGITS)}, .lacks_bos = true},
    {.names = "qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 hunyuan solar-open grok-2 bailingmoe "
              "bailingmoe2",
     .patterns = {GPT4(DIGIT)}},
    {.names = "qwen35",
     .patterns = {CONTRACTION "|" WORD_START "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES}},
    {.names = "seed-coder", .patterns = {CONTRACTION "|" WORD_START "\\p{L}+|\\p{N}|" SYMBOLS "|" SPACES}},
    {.names = "minicpm5", .patterns = {THREE_DIGITS, GPT4("\\p{N}+")}, .ignore_merges = true},
    {.names = "tekken", .patterns = {BY_CASE("", DIGIT)}, .ignore_merges = true, .adds_bos = true},
    {.names = "gpt-4o llama4 kanana2 minimax-m2", .patterns = {BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {.names = "poro-chat bloom gpt3-finnish", .patterns = {BLOOM}},
    {.names = "viking", .patterns = {BLOOM, DIGIT}},
    {.names = "deepseek-coder", .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, DIGIT}},
    {.names = "deepseek-llm",
     .patterns = {"[\\r\\n]", "\\s?[" DEEPSEEK_CASED_LETTERS "]+",
                  "\\s?[!-/:-~\\uFF01-\\uFF0F\\uFF1A-\\uFF5E\\u2018-\\u201F\\u3000-\\u3002]+", "\\s+$",
                  DEEPSEEK_CJK, "\\p{N}+"}},
    {.names = "deepseek-v3 hunyuan-dense",
     .patterns = {THREE_DIGITS, "[\\u4E00-\\u9FA5\\u3040-\\u30FF]+",
                  "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES}},
};
/* clang-format on */

const pl_gguf_pretokenizer pl_gguf_gemma4_pretokenizer = {
    .names = "gemma4", .patterns = {"\\n+"}, .lacks_bos = true, .marks_spaces = true};

const pl_gguf_pretokenizer *pl_gguf_pretokenizer_named(const char *name) {
    for (const pl_gguf_pretokenizer *p = pretokenizers; p < pretokenizers + PL_COUNT(pretokenizers); p++)
        if (pl_gguf_is_among(name, p->names)) return p;
    return NULL;
}
