pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PLIMSOLL_PROTOC protoc REQUIRED)
find_program(PLIMSOLL_PROTOC_GEN_C protoc-gen-c REQUIRED)

# pl_sentencepiece_outline: the C types of tokenizer.model. Generated code is kept from the linters.
set(generated ${PROJECT_BINARY_DIR}/generated)
set(outline coordinator/text/tokenizer/sentencepiece_outline)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/${outline}.pb-c.c ${generated}/${outline}.pb-c.h
  COMMAND ${PLIMSOLL_PROTOC} --plugin=protoc-gen-c=${PLIMSOLL_PROTOC_GEN_C} -I${PROJECT_SOURCE_DIR}
          --c_out=${generated} ${PROJECT_SOURCE_DIR}/${outline}.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/${outline}.proto
  VERBATIM)
pl_library(pl_sentencepiece_outline SOURCES ${generated}/${outline}.pb-c.c SYSTEM PkgConfig::protobuf_c)
target_include_directories(pl_sentencepiece_outline SYSTEM PUBLIC ${generated})
set_target_properties(pl_sentencepiece_outline PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

pl_library(pl_text
  SOURCES chat_template.c custom_code.c decoder.c folder.c infill.c offsets.c stops.c taint.c trie.c
          chat/allowlist.c chat/dropped_input.c chat/habits.c chat/markers.c chat/messages.c chat/template_files.c
          chat/thinking.c chat/fitting.c chat/tool_fitting.c jinja/builtins.c
          jinja/casing.c jinja/expressions.c jinja/filters.c jinja/globals.c jinja/lexer.c jinja/loop.c jinja/methods.c
          jinja/operators.c jinja/parser.c jinja/predicates.c jinja/print.c jinja/render.c jinja/sandbox.c
          jinja/scalar_filters.c jinja/sequence_filters.c jinja/strings.c jinja/value.c tokenizer/added.c
          tokenizer/bpe.c tokenizer/byte_level.c tokenizer/classes.c tokenizer/configured_tokens.c
          tokenizer/controls.c tokenizer/encode.c tokenizer/fields.c tokenizer/files.c tokenizer/load.c
          tokenizer/merges.c tokenizer/normalizer.c tokenizer/pattern.c tokenizer/pieces.c tokenizer/pretokenizer.c
          tokenizer/sentencepiece.c tokenizer/settings.c tokenizer/token_texts.c tokenizer/unicode.c
  DEPS pl_base pl_util pl_sentencepiece_outline
  SYSTEM PkgConfig::pcre2 PkgConfig::utf8proc m)
