pl_library(pl_api_anthropic
  SOURCES errors.c history.c output.c request.c tools.c
  DEPS pl_api_adapter)
