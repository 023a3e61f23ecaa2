/* flag_text.h: the pieces of text about a flag that --help, the messages and the manual's writer share. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/options/flag.h"

/* These append to `out`. */
void pl_flag_write_choices(const pl_flag_choice *choices, const char *separator, pl_buffer *out);
/* The same for a flag, whether it has `choices` or `words`. */
void pl_flag_write_words(const pl_flag *flag, const char *separator, pl_buffer *out);
void pl_flag_write_usage(const pl_flag *flag, pl_buffer *out); /* as in "-q, --quantization auto|gptq" */
/* The flag's sentences, and then one that gives its default, if the row states one. */
void pl_flag_write_description(const pl_flag *flag, pl_buffer *out);
/* The names of a set of pl_cli_command bits. */
void pl_flag_write_commands(unsigned commands, const char *separator, pl_buffer *out);
