pl_library(pl_api_responses
  SOURCES custom_input.c input.c output.c request.c tools.c
  DEPS pl_api_adapter)
