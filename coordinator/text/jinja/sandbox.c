#include "coordinator/text/jinja/sandbox.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/code_point.h"

#define BYTES_PER_STEP 8
#define ALIGNMENT 8
#define MESSAGE_BYTES 600

size_t pl_sandbox_mapped_bytes(size_t bytes) {
    return pl_add(bytes, pl_taint_bitmap_bytes(bytes));
}

bool pl_sandbox_open(pl_sandbox *s, size_t bytes, size_t steps, pl_status *st) {
    size_t size = bytes - bytes % ALIGNMENT;
    size_t mapped = pl_sandbox_mapped_bytes(size);
    char *block =
        mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (block == MAP_FAILED) return pl_fail_memory(st);
    madvise(block, mapped, MADV_NOHUGEPAGE); /* most uses touch a few pages at each end */
    *s = (pl_sandbox){.block = block,
                      .size = size,
                      .objects_start = size,
                      .trusted = (uint64_t *)(block + size),
                      .steps_left = steps};
    return true;
}

void pl_sandbox_close(pl_sandbox *s) {
    if (s->block) munmap(s->block, pl_sandbox_mapped_bytes(s->size));
    s->block = NULL;
}

bool pl_sandbox_run(pl_sandbox *s, void (*work)(void *context), void *context, pl_status *st) {
    s->st = st;
    if (setjmp(s->exit) != 0) return false;
    work(context);
    return true;
}

void pl_sandbox_stop(pl_sandbox *s, pl_code code, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    /* An excerpt may end in half a character, which no client could be sent. */
    size_t size = strlen(message);
    for (size_t at = 0; (at += pl_utf8_valid_size((pl_slice){message + at, size - at})) < size;)
        message[at] = '?';
    pl_fail(s->st, code, "%s", message);
    longjmp(s->exit, 1);
}

void pl_sandbox_fail(pl_sandbox *s, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    pl_sandbox_stop(s, PL_INVALID, "line %u of the chat template: %s", s->line, message);
}

void pl_sandbox_spend(pl_sandbox *s, size_t steps) {
    if (steps > s->steps_left)
        pl_sandbox_stop(s, PL_EXHAUSTED, "the chat template takes too many steps; shorten the conversation");
    s->steps_left -= steps;
}

void pl_sandbox_spend_on(pl_sandbox *s, pl_slice text) {
    pl_sandbox_spend(s, 1 + text.size / BYTES_PER_STEP);
}

void pl_sandbox_enter(pl_sandbox *s) {
    pl_sandbox_spend(s, 1);
    if (++s->depth > PL_SANDBOX_MAX_DEPTH)
        pl_sandbox_stop(s, PL_EXHAUSTED,
                        "the chat template or its input nests over %d levels deep; flatten it",
                        PL_SANDBOX_MAX_DEPTH);
}

void pl_sandbox_leave(pl_sandbox *s) {
    s->depth--;
}

static void make_room(pl_sandbox *s, size_t bytes) {
    if (bytes > s->objects_start - s->text_end)
        pl_sandbox_stop(s, PL_EXHAUSTED,
                        "the chat template needs over %s of memory; shorten the conversation",
                        pl_size_text(s->size).text);
    pl_sandbox_spend(s, 1 + bytes / BYTES_PER_STEP);
}

void *pl_sandbox_take(pl_sandbox *s, size_t count, size_t item_bytes) {
    size_t bytes = pl_round_up(pl_mul(count, item_bytes), ALIGNMENT);
    make_room(s, bytes);
    s->objects_start -= bytes;
    return memset(s->block + s->objects_start, 0, bytes);
}

pl_taint_slice pl_sandbox_taint(const pl_sandbox *s) {
    return (pl_taint_slice){.text = pl_sandbox_written(s, 0), .trusted = s->trusted};
}

pl_taint_slice pl_sandbox_taint_of(const pl_sandbox *s, pl_slice text) {
    return pl_taint_covers(s->literals, text) ? s->literals : pl_sandbox_taint(s);
}

void pl_sandbox_trust(pl_sandbox *s, pl_slice written) {
    PL_ASSERT(pl_taint_covers(pl_sandbox_taint(s), written));
    pl_taint_fill(s->trusted, (size_t)(written.data - s->block), written.size, true);
}

void pl_sandbox_write_from(pl_sandbox *s, pl_slice text, pl_taint_slice source) {
    make_room(s, text.size);
    if (text.size) memcpy(s->block + s->text_end, text.data, text.size);
    pl_taint_copy(s->trusted, s->text_end, text, source);
    s->text_end += text.size;
}

void pl_sandbox_write(pl_sandbox *s, pl_slice text) {
    pl_sandbox_write_from(s, text, pl_sandbox_taint_of(s, text));
}

void pl_sandbox_write_text(pl_sandbox *s, const char *text) {
    pl_sandbox_write(s, pl_slice_of(text));
}

void pl_sandbox_write_character(pl_sandbox *s, int32_t code) {
    char bytes[4];
    pl_sandbox_write(s, pl_utf8_encode(code, bytes));
}

pl_slice pl_sandbox_written(const pl_sandbox *s, size_t start) {
    return (pl_slice){s->block + start, s->text_end - start};
}

/* The newest text is extended in place, so `a + b + c`, or a prompt that is built in a loop, takes linear
 * time. */
pl_slice pl_sandbox_join(pl_sandbox *s, pl_slice left, pl_slice right) {
    if (left.size == 0 || right.size == 0) return left.size ? left : right;
    const char *left_end = left.data + left.size;
    if (left_end == right.data) return (pl_slice){left.data, left.size + right.size};
    if (s->text_end < left.size || left_end != s->block + s->text_end) pl_sandbox_write(s, left);
    pl_sandbox_write(s, right);
    return pl_sandbox_written(s, s->text_end - left.size - right.size);
}

pl_sandbox_mark pl_sandbox_here(const pl_sandbox *s) {
    return (pl_sandbox_mark){s->text_end, s->objects_start, s->escapes};
}

void pl_sandbox_rewind(pl_sandbox *s, pl_sandbox_mark mark) {
    if (s->escapes != mark.escapes) return;
#ifdef PL_CHECKED /* the sanitizers cannot see inside the block, so make a use after freeing show */
    memset(s->block + mark.text_end, 0xDD, s->text_end - mark.text_end);
    memset(s->block + s->objects_start, 0xDD, mark.objects_start - s->objects_start);
#endif
    s->text_end = mark.text_end;
    s->objects_start = mark.objects_start;
}

pl_slice pl_sandbox_keep_only(pl_sandbox *s, pl_sandbox_mark mark, pl_slice text) {
    size_t offset = (uintptr_t)text.data - (uintptr_t)s->block;
    if (s->escapes != mark.escapes || offset <= mark.text_end || offset > s->text_end) return text;
    pl_sandbox_spend_on(s, text);
    pl_taint_copy(s->trusted, mark.text_end, text, pl_sandbox_taint(s));
    text.data = memmove(s->block + mark.text_end, text.data, text.size);
    mark.text_end += text.size;
    pl_sandbox_rewind(s, mark);
    return text;
}
