/* stops.c: an Aho-Corasick automaton. Its state is the longest suffix of the text that is a prefix of a stop
 * string. That is exactly the text to hold back, and it can be read from the stop string itself. */
#include "coordinator/text/stops.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/trie.h"

typedef struct {
    uint32_t offset, size; /* the state's text, in `strings` */
    uint32_t fallback;     /* the state for the longest proper suffix of that text */
    uint32_t match_size;   /* of the longest stop string that ends here, or 0 */
} state_info;

struct pl_stops {
    pl_trie trie;
    state_info *states; /* [the trie's nodes] */
    pl_buffer strings;  /* each followed by a byte that UTF-8 never has */
};

static uint32_t advance(const pl_stops *s, uint32_t state, uint8_t byte) {
    for (;; state = s->states[state].fallback) {
        uint32_t next = pl_trie_child(&s->trie, state, byte);
        if (next || state == 0) return next;
    }
}

static bool add_string(pl_stops *s, pl_slice string) {
    uint32_t offset = (uint32_t)s->strings.size;
    pl_buffer_append_slice(&s->strings, string);
    pl_buffer_append_text(&s->strings, "\xFF");
    if (s->strings.failed || !pl_trie_insert(&s->trie, string)) return false;
    uint32_t state = 0;
    for (uint32_t i = 0; i < string.size; i++) {
        state = pl_trie_child(&s->trie, state, (uint8_t)string.data[i]);
        s->states[state].offset = offset;
        s->states[state].size = i + 1;
    }
    s->states[state].match_size = (uint32_t)string.size;
    return true;
}

/* Breadth first, since a state's fallback is shorter than it. */
static bool link_states(pl_stops *s, size_t max_states) {
    uint32_t *queue = calloc(max_states, sizeof *queue);
    if (!queue) return false;
    for (size_t head = 0, tail = 1; head < tail; head++) {
        uint32_t parent = queue[head];
        for (uint32_t n = pl_trie_at(&s->trie, parent)->child; n; n = pl_trie_at(&s->trie, n)->sibling) {
            state_info *state = &s->states[n];
            if (parent)
                state->fallback = advance(s, s->states[parent].fallback, pl_trie_at(&s->trie, n)->byte);
            if (!state->match_size) state->match_size = s->states[state->fallback].match_size;
            queue[tail++] = n;
        }
    }
    free(queue);
    return true;
}

static bool check_strings(const pl_slice *strings, size_t count, size_t *total_bytes, pl_status *st) {
    for (size_t i = 0; i < count; i++) {
        if (strings[i].size == 0) return pl_fail(st, PL_INVALID, "stop string %zu is empty; leave it out", i);
        if (strings[i].size > PL_MAX_STOP_BYTES)
            return pl_fail(st, PL_INVALID, "stop string %zu has more than %d bytes; shorten it", i,
                           PL_MAX_STOP_BYTES);
        if (pl_utf8_valid_size(strings[i]) != strings[i].size)
            return pl_fail(st, PL_INVALID, "stop string %zu is not valid UTF-8; send it as UTF-8", i);
        *total_bytes = pl_add(*total_bytes, strings[i].size);
    }
    return *total_bytes < INT32_MAX || pl_fail(st, PL_INVALID, "the stop strings pass 2 GiB; shorten them");
}

pl_stops *pl_stops_create(const pl_slice *strings, size_t count, pl_status *st) {
    size_t total_bytes = 0;
    if (!check_strings(strings, count, &total_bytes, st)) return NULL;
    pl_stops *s = calloc(1, sizeof *s);
    if (s) s->states = calloc(pl_add(total_bytes, 1), sizeof *s->states);
    bool ok = s && s->states;
    for (size_t i = 0; ok && i < count; i++) ok = add_string(s, strings[i]);
    if (ok && (count == 0 || link_states(s, total_bytes + 1))) return s;
    pl_stops_free(s);
    pl_fail_memory(st);
    return NULL;
}

void pl_stops_free(pl_stops *s) {
    if (!s) return;
    pl_trie_free(&s->trie);
    pl_buffer_free(&s->strings);
    free(s->states);
    free(s);
}

size_t pl_stops_host_bytes(size_t total_bytes) {
    /* Buffers double, and a string may be just one byte and its separator. */
    size_t growing = 2 * (sizeof(pl_trie_node) + 2);
    size_t per_state = growing + sizeof(state_info) + sizeof(uint32_t);
    return pl_add(sizeof(pl_stops), pl_mul(pl_add(total_bytes, 8), per_state));
}

pl_slice pl_stops_begun(const pl_stops *s, pl_stop_state state) {
    return (pl_slice){pl_buffer_text(&s->strings) + s->states[state].offset, s->states[state].size};
}

size_t pl_stops_advance(const pl_stops *s, pl_stop_state *state, pl_slice character) {
    for (size_t i = 0; i < character.size; i++) *state = advance(s, *state, (uint8_t)character.data[i]);
    return s->states[*state].match_size;
}

pl_slice pl_stops_ended(const pl_stops *s, pl_stop_state state) {
    pl_slice begun = pl_stops_begun(s, state);
    return pl_slice_between(begun, begun.size - s->states[state].match_size, begun.size);
}

bool pl_stops_contain(const pl_stops *s, pl_slice text) {
    return pl_slice_find(pl_slice_of_buffer(&s->strings), 0, text) != SIZE_MAX;
}
