/* prefill.h: the markers that allowlist.c trusts in an assistant's prefill. */
#pragma once

#include "common/base/slice.h"

/* Returns the size of the marker of reasoning or of a tool call that a text starts with, or 0. */
size_t pl_prefill_marker_size(pl_slice text);
