#include "coordinator/engine/splitter.h"

#include "common/base/size.h"
#include "coordinator/text/decoder.h"

static pl_reply_part *last_part(const pl_part_list *list) {
    size_t count = pl_part_count(list->parts);
    return count > 0 ? (pl_reply_part *)list->parts->data + count - 1 : NULL;
}

void pl_part_list_add(const pl_part_list *list, pl_reply_part part) {
    if (part.text.size == 0) return;
    pl_buffer_append_slice(list->text, part.text);
    pl_reply_part *last = last_part(list);
    if (last && last->kind == part.kind && last->call == part.call && part.kind != PL_CALL_PART) {
        last->text.size += part.text.size;
    } else {
        pl_buffer_append(list->parts, &part, sizeof part);
    }
}

const pl_reply_part *pl_part_list_seal(const pl_part_list *list) {
    pl_reply_part *parts = (pl_reply_part *)list->parts->data;
    size_t offset = 0;
    for (size_t i = 0; !list->text->failed && i < pl_part_count(list->parts); i++) {
        parts[i].text.data = list->text->data + offset;
        offset += parts[i].text.size;
    }
    return parts;
}

static void take_part(void *list, pl_reply_part part) {
    if (list) pl_part_list_add(list, part);
}

static pl_part_sink sink_of(pl_part_list *list) {
    return (pl_part_sink){.take = take_part, .context = list};
}

static void feed(pl_splitter *s, pl_slice text, pl_part_list *list) {
    bool is_skipped = false;
    for (size_t start = 0, end; start < text.size; start = end + 1, is_skipped = !is_skipped) {
        end = PL_MIN(pl_slice_find(text, start, pl_slice_of(PL_SKIP_FENCE)), text.size);
        pl_slice piece = pl_slice_between(text, start, end);
        if (is_skipped) {
            pl_reply_parser_feed_hidden(&s->parser, piece, sink_of(list));
        } else if (piece.size > 0) {
            pl_reply_parser_feed(&s->parser, piece, sink_of(list));
        }
    }
}

pl_splitter pl_splitter_start(pl_reply_format format, pl_reply_start start, const pl_reply_rules *rules) {
    pl_splitter s = {.parser = pl_reply_parser_start(format, start, rules)};
    s.in_reasoning = pl_reply_parser_in_reasoning(&s.parser);
    return s;
}

/* The end of a marker may be what is held back, so a copy of the parser reads ahead. */
static bool is_in_reasoning(const pl_reply_parser *parser, pl_slice held) {
    if (held.size == 0) return pl_reply_parser_in_reasoning(parser);
    pl_reply_parser ahead = *parser;
    pl_reply_parser_feed(&ahead, held, sink_of(NULL));
    return pl_reply_parser_in_reasoning(&ahead);
}

void pl_splitter_feed(pl_splitter *s, pl_slice text, pl_slice held, pl_part_list *list) {
    bool was_reasoning = s->in_reasoning;
    feed(s, text, list);
    s->in_reasoning = is_in_reasoning(&s->parser, held);
    s->reasoning_tokens += was_reasoning && s->in_reasoning;
}

bool pl_splitter_finish(pl_splitter *s, pl_slice text, pl_part_list *list) {
    feed(s, text, list);
    bool is_whole = !pl_reply_parser_in_call(&s->parser);
    pl_reply_parser_finish(&s->parser, sink_of(list));
    return is_whole;
}
