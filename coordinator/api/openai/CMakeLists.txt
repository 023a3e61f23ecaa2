pl_library(pl_api_openai
  SOURCES answer.c answer_writer.c chat.c completions.c errors.c models.c tokenize.c
  DEPS pl_api_http)
