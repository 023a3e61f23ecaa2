pl_library(pl_regex
  SOURCES character_set.c classes.c decimal.c magnitudes.c multiples.c numbers.c parser.c refusals.c regex.c
          speller.c spellings.c string_formats.c unicode.c
  DEPS pl_base pl_util pl_grammar
  SYSTEM PkgConfig::pcre2 PkgConfig::utf8proc Threads::Threads m)
