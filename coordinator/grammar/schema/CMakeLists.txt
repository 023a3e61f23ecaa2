pl_library(pl_schema
  SOURCES algebra.c arrays.c constants.c emitter.c job.c keywords.c objects.c outline.c scalars.c schema.c site.c
          subtract.c values.c
  DEPS pl_base pl_util pl_grammar pl_regex
  SYSTEM m)
