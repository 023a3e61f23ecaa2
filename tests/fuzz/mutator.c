/* mutator.c: changing bytes seldom leaves JSON valid, so a third of the changes swap one whole value. */
#include <ctype.h>

#include "common/base/random.h"
#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

/* clang-format off */
static const char *const values[] = {
    "0", "1", "-1", "2", "3", "15", "16", "17", "255", "256", "1025", "65536", "16777216", "2147483647", "2147483648",
    "4294967295", "4294967296", "9223372036854775807", "-9223372036854775808", "0.5", "1e-320", "1e308", "-1e308",
    "NaN", "null", "true", "false", "[]", "{}", "[[]]", "[0]", "[null]", "\"\"", "\"a\"", "\"\\u0000\"", "[\"\"]"};
/* clang-format on */

/* The first number, word or string from `at` on that is no key. */
static pl_slice find_value(const char *text, size_t size, size_t at) {
    for (; at + 1 < size; at++) {
        if (!strchr(":,[", text[at])) continue;
        size_t start = at + 1 + (text[at + 1] == ' '), end = start;
        if (end < size && text[end] == '"') {
            for (end++; end < size && text[end++] != '"';) continue;
        } else {
            while (end < size && (isalnum((unsigned char)text[end]) || text[end] == '.' || text[end] == '-'))
                end++;
        }
        if (end > start && end < size && text[end] != ':') return (pl_slice){text + start, end - start};
    }
    return (pl_slice){text, 0};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    char *text = (char *)data, copy[64];
    if (size == 0 || seed % 3 != 0) return LLVMFuzzerMutate(data, size, room);
    pl_slice old = find_value(text, size, pl_random_at(seed, 0) % size);
    pl_slice fresh = seed % 4 == 0 ? find_value(text, size, pl_random_at(seed, 1) % size)
                                   : pl_slice_of(values[pl_random_at(seed, 1) % PL_COUNT(values)]);
    if (old.size == 0 || fresh.size > sizeof copy || size - old.size + fresh.size > room)
        return LLVMFuzzerMutate(data, size, room);
    size_t start = (size_t)(old.data - text);
    memcpy(copy, fresh.data, fresh.size);
    memmove(text + start + fresh.size, text + start + old.size, size - start - old.size);
    memcpy(text + start, copy, fresh.size);
    return size - old.size + fresh.size;
}
