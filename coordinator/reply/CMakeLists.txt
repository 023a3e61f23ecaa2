pl_library(pl_reply
  SOURCES arguments.c format.c grammar.c markup.c markup_terms.c parser.c reading.c rules.c table.c
  DEPS pl_base pl_util pl_text pl_grammar pl_regex pl_schema)
