pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

pl_library(pl_text
  SOURCES aligner.c chat_template.c decoder.c dialect.c folder.c markers.c messages.c omissions.c stops.c
          template_files.c tool_calls.c traced.c trie.c vouching.c jinja/builtins.c jinja/casing.c jinja/expressions.c
          jinja/filters.c jinja/globals.c jinja/lexer.c jinja/loop.c jinja/methods.c jinja/operators.c jinja/parser.c
          jinja/predicates.c jinja/print.c jinja/render.c jinja/sandbox.c jinja/sequence_filters.c jinja/strings.c
          jinja/value.c tokenizer/added.c tokenizer/bpe.c tokenizer/byte_level.c tokenizer/classes.c
          tokenizer/configured_tokens.c tokenizer/controls.c tokenizer/encode.c tokenizer/fields.c tokenizer/files.c
          tokenizer/load.c tokenizer/merges.c tokenizer/normalizer.c tokenizer/pattern.c tokenizer/pieces.c
          tokenizer/sentencepiece.c tokenizer/settings.c tokenizer/splitter.c tokenizer/texts.c tokenizer/unicode.c
  DEPS pl_base pl_util
  SYSTEM PkgConfig::pcre2 PkgConfig::utf8proc m)
