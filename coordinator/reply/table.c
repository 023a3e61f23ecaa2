/* table.c: how each family of models marks its reasoning and its tool calls. No other code knows a family.
 * table.h explains the fields, and markup.h the patterns. */
#include "coordinator/reply/table.h"

/* clang-format off */
#define HY(tag) "<" tag ":opensource>"
#define MINIMAX "]<]minimax[>["
#define KIMI_OPEN(block) "<|open|>" THEN block "<|sep|>"
#define KIMI_CLOSE(block) "<|close|>" THEN block "<|sep|>"
#define HARMONY_NEXT "<|end|>" THEN "<|start|>assistant"
#define HARMONY_BODY MAYBE(EITHER(" json", MAYBE(" ") "<|constrain|>" MAYBE(" ") ID)) "<|message|>"

const pl_reasoning_format pl_reasoning_formats[] = {
    {.identity = {.names = {"openai_gptoss"}, .signs = {"<|channel|>"}, .with = "<|message|>"},
     .opening = "<|channel|>analysis<|message|>",
     .closing = HARMONY_NEXT,
     .forced_closing = "<|end|><|start|>assistant",
     .content_opening = "<|channel|>" EITHER("final", "commentary") HARMONY_BODY,
     .content_closing = HARMONY_NEXT},

    {.identity = {.names = {"kimi_k3"}, .signs = {"<|open|>"}, .with = "<|sep|>"},
     .opening = KIMI_OPEN("think"),
     .closing = KIMI_CLOSE("think"),
     .forced_closing = "<|close|>think<|sep|>",
     .content_opening = KIMI_OPEN("response"),
     .content_closing = KIMI_CLOSE("response"),
     .ending = KIMI_CLOSE("message")},

    {.identity = {.names = {"gemma4"}, .signs = {"<|channel>"}},
     .opening = "<|channel>" THEN "thought", .closing = "<channel|>"},

    {.identity = {.names = {"mistral"}, .signs = {"[THINK]"}},
     .opening = "[THINK]", .closing = "[/THINK]"},

    {.identity = {.names = {"minimax_m3"}, .signs = {"<mm:think>"}},
     .opening = "<mm:think>", .closing = "</mm:think>"},

    {.identity = {.names = {"hy_v4"}, .signs = {":opensource"}, .with = "think"},
     .opening = HY("think"), .closing = HY("/think")},

    {.identity = {.names = {"deepseek_r1", "deepseek_v3", "deepseek_v4", "deepseek_v41", "glm45", "glm47",
                            "kimi_k2", "mimo", "minimax_m2", "nemotron_v3", "qwen3", "step3p5"},
                  .signs = {"<think>", "</think>"}},
     .opening = "<think>", .closing = "</think>"},

    {.identity.names = {NULL}},
};

/* {"name": "f", "arguments": */
#define MEMBER(key) GAP "\"" key "\"" GAP ":"
#define NAME_MEMBER MEMBER("name") GAP "\"" QUOTED_NAME "\"" GAP ","
#define JSON_HEAD "{" NAME_MEMBER MEMBER("arguments")

#define QWEN_XML(padding)                                                                                    \
    .opening = "<tool_call>", .head = "<function=" NAME ">",                                                 \
    .tail = "</function>", .closing = "</tool_call>",                                                        \
    .arguments = {.opening = "<parameter=" KEY ">" padding, .closing = padding "</parameter>",               \
                  .marker = "</parameter>", .python_words = true}
#define UNPADDED_XML {">value_1</parameter>", "<tool_call><function="}

#define DSML(space, block)                                                                                   \
    .opening = "<｜DSML｜" THEN space block ">",                                                             \
    .head = "<｜DSML｜" space "invoke name=\"" NAME "\">",                                                   \
    .tail = "</｜DSML｜" space "invoke>",                                                                    \
    .separator = "",                                                                                         \
    .closing = "</｜DSML｜" space block ">",                                                                 \
    .arguments = {.opening = "<｜DSML｜" space "parameter name=\"" KEY "\" string=\"" TYPE "\">",            \
                  .closing = "</｜DSML｜" space "parameter>", .marker = "</｜DSML｜" space "parameter>",     \
                  .type_words = {[PL_VALUE_NULL] = "false", [PL_VALUE_BOOLEAN] = "false",                    \
                                 [PL_VALUE_NUMBER] = "false", [PL_VALUE_STRING] = "true",                    \
                                 [PL_VALUE_ARRAY] = "false", [PL_VALUE_OBJECT] = "false"}}

const pl_call_format pl_call_formats[] = {
    {.identity = {.names = {"openai"}, .signs = {"<|channel|>"}, .with = "<|message|>"},
     .opening = "",
     .head = EITHER("to=functions." NAME "<|channel|>commentary", "<|channel|>commentary to=functions." NAME)
             HARMONY_BODY,
     .ends_reply = true, .frames = "openai_gptoss", .end_tokens = {"<|call|>", "<|return|>"}},

    {.identity = {.names = {"kimi_k3"}, .signs = {"<|open|>"}, .with = "<|sep|>"},
     .opening = KIMI_OPEN("tools"),
     .head = KIMI_OPEN("call tool=\"" NAME "\" index=\"" NUMBER "\""),
     .tail = KIMI_CLOSE("call"),
     .separator = "",
     .closing = KIMI_CLOSE("tools"),
     .arguments = {.opening = KIMI_OPEN("argument key=\"" KEY "\" type=\"" TYPE "\""),
                   .closing = KIMI_CLOSE("argument"), .marker = "<|close|>",
                   .type_words = {[PL_VALUE_NULL] = "null", [PL_VALUE_BOOLEAN] = "boolean",
                                  [PL_VALUE_NUMBER] = "number", [PL_VALUE_STRING] = "string",
                                  [PL_VALUE_ARRAY] = "array", [PL_VALUE_OBJECT] = "object"}},
     .frames = "kimi_k3", .end_tokens = {"<|end_of_msg|>"}},

    {.identity = {.names = {"kimi_k2"}, .signs = {"<|tool_calls_section_begin|>"}},
     .opening = "<|tool_calls_section_begin|>",
     .head = "<|tool_call_begin|>" GAP "functions." NAME ":" NUMBER GAP "<|tool_call_argument_begin|>",
     .tail = "<|tool_call_end|>",
     .separator = "",
     .closing = "<|tool_calls_section_end|>"},

    {.identity = {.names = {"deepseek_v41", "deepseek_v4"}, .signs = {"｜DSML｜ calls", "\" calls>"},
                  .with = "｜DSML｜"},
     DSML(" ", "calls")},

    {.identity = {.names = {"deepseek_v32"}, .signs = {"function_calls"}, .with = "｜DSML｜"},
     DSML("", "function_calls")},

    {.identity = {.names = {"deepseek_v4"}, .signs = {"｜DSML｜"}},
     DSML("", "tool_calls")},

    {.identity = {.names = {"deepseek_v3"}, .signs = {"<｜tool▁sep｜>"}, .with = "```json"},
     .opening = "<｜tool▁calls▁begin｜>",
     .head = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>" NAME "\n```json",
     .tail = "```" GAP "<｜tool▁call▁end｜>",
     .separator = "",
     .closing = "<｜tool▁calls▁end｜>"},

    {.identity = {.names = {"deepseek_v31"}, .signs = {"<｜tool▁sep｜>"}},
     .opening = "<｜tool▁calls▁begin｜>",
     .head = "<｜tool▁call▁begin｜>" NAME "<｜tool▁sep｜>",
     .tail = "<｜tool▁call▁end｜>",
     .separator = "",
     .closing = "<｜tool▁calls▁end｜>"},

    {.identity = {.names = {"minimax_m3"}, .signs = {MINIMAX}},
     .opening = MINIMAX THEN "<tool_call>",
     .head = MINIMAX "<invoke name=\"" NAME "\">",
     .tail = MINIMAX "</invoke>",
     .separator = "",
     .closing = MINIMAX "</tool_call>",
     .arguments = {.notation = PL_NOTATION_ELEMENTS, .marker = MINIMAX,
                   .opening = MINIMAX "<" KEY ">", .closing = MINIMAX "</" KEY ">"}},

    {.identity = {.names = {"minimax_m2"}, .signs = {"<minimax:tool_call>"}},
     .opening = "<minimax:tool_call>",
     .head = "<invoke name=\"" NAME "\">",
     .tail = "</invoke>",
     .separator = "",
     .closing = "</minimax:tool_call>",
     .arguments = {.opening = "<parameter name=\"" KEY "\">", .closing = "</parameter>",
                   .marker = "</parameter>"}},

    {.identity = {.names = {"gemma4"}, .signs = {"<|tool_call>"}},
     .opening = "<|tool_call>", .head = "call:" NAME, .closing = "<tool_call|>",
     .arguments = {.notation = PL_NOTATION_MARKED, .marker = "<|\"|>"},
     .end_tokens = {"<|tool_response>", "<turn|>"}},

    {.identity = {.names = {"mistral"}, .signs = {"[TOOL_CALLS]"}, .with = "[ARGS]"},
     .opening = "[TOOL_CALLS]", .head = NAME MAYBE(MAYBE("[CALL_ID]" ID) "[ARGS]")},

    {.identity = {.names = {"mistral"}, .signs = {"[TOOL_CALLS]"}},
     .opening = "[TOOL_CALLS]" GAP "[",
     .head = JSON_HEAD,
     .tail = MAYBE("," MEMBER("id") GAP "\"" ID "\"" GAP) "}",
     .separator = "," GAP,
     .closing = "]"},

    {.identity = {.names = {"hy_v4"}, .signs = {":opensource"}, .with = "arg_key", .unless = {"tool_sep"}},
     .opening = HY("tool_calls"),
     .head = HY("tool_call") NAME AHEAD GAP "<",
     .tail = HY("/tool_call"),
     .separator = "",
     .closing = HY("/tool_calls"),
     .arguments = {.opening = HY("arg_key") KEY HY("/arg_key") GAP HY("arg_value"),
                   .closing = HY("/arg_value"), .marker = HY("/arg_value")}},

    {.identity = {.names = {"glm45", "glm47"}, .signs = {"<arg_key>"}, .unless = {"tool_sep"}},
     .opening = "<tool_call>", .head = NAME AHEAD GAP "<", .tail = "</tool_call>",
     .arguments = {.opening = "<arg_key>" KEY "</arg_key>" GAP "<arg_value>",
                   .closing = "</arg_value>", .marker = "</arg_value>"},
     .end_tokens = {"<|observation|>", "<|user|>"}},

    {.identity = {.names = {"qwen3_coder", "qwen3_xml", "step3p5"}, .signs = {"<function="},
                  .with = "<tool_call>", .unless = UNPADDED_XML},
     QWEN_XML("\n")},

    {.identity = {.names = {"mimo", "qwen3_coder", "qwen3_xml"}, .signs = UNPADDED_XML,
                  .with = "<tool_call>"},
     QWEN_XML("")},

    {.identity = {.names = {"hermes"}, .signs = {"<tool_call>"}, .unless = {"<arg_key>", "<tool_calls>"}},
     .opening = "<tool_call>", .head = JSON_HEAD, .tail = "}", .closing = "</tool_call>"},

    {.identity = {.names = {"llama3_json", "llama4_json"}, .signs = {"ipython"}, .with = "\"parameters\"",
                  .unless = {"<function="}},
     .opening = "<|python_tag|>",
     .head = "{" MAYBE(MEMBER("type") GAP "\"function\"" GAP ",") NAME_MEMBER
             MEMBER(EITHER("parameters", "arguments")),
     .tail = "}",
     .separator = MAYBE(";" GAP),
     .may_omit_opening = true, .ends_reply = true, .end_tokens = {"<|eom_id|>", "<|eot_id|>"}},

    {.identity.names = {NULL}},
};
/* clang-format on */

const pl_python_word pl_python_words[] = {
    {.python = "True", .json = "true", .type = PL_VALUE_BOOLEAN},
    {.python = "False", .json = "false", .type = PL_VALUE_BOOLEAN},
    {.python = "None", .json = "null", .type = PL_VALUE_NULL},
};
