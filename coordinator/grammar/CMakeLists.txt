pl_library(pl_grammar
  SOURCES derivative.c finish.c image.c markers.c mask.c matcher.c members.c nodes.c reach.c store.c terms.c
          vocabulary.c workspace.c
  DEPS pl_base pl_text)

add_subdirectory(regex)
add_subdirectory(schema)
