pl_library(pl_api_adapter
  SOURCES adapter.c draft.c fields.c items.c stencil.c writer.c
  DEPS pl_api_http)
