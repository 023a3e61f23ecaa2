pl_library(pl_api_openai
  SOURCES answer.c chat.c completions.c conversation.c errors.c models.c tokens.c tools.c
  DEPS pl_api_http)
