/* loader.c: reads each array once, in chunks, straight into the staging ring. Several slots are being read
 * while the ranks take their slices of earlier ones. The thread that has read a chunk checks its numbers,
 * and takes its digest while it is in the cache. */
#include "coordinator/loader/loader.h"

#include <malloc.h>
#include <stdlib.h>

#include "common/base/wait.h"
#include "common/wire/ring.h"
#include "coordinator/checkpoint/digest.h"
#include "coordinator/checkpoint/ledger.h"
#include "coordinator/loader/read_pool.h"
#include "coordinator/machine/process_state.h"
#include "coordinator/util/progress.h"

_Static_assert(sizeof(pl_chunk) <= PL_READ_ALIGN, "a chunk's header fits before its aligned data");
_Static_assert((size_t)PL_RING_ALIGN % PL_READ_ALIGN == 0, "slots start at addresses that suit direct reads");

/* A chunk between the disk and the ring. */
typedef struct {
    const pl_settings *settings;
    const pl_stored_array *array;
    const pl_chunk *chunk;
    bool inspects;
    pl_flaws flaws;
    uint64_t digest;
} arrival;

typedef struct {
    pl_supervisor *supervisor;
    const pl_settings *settings;
    bool checks_numbers;
    pl_status *st;
    const pl_tensor_index *index;
    const pl_staging *staging;
    pl_load_report *report;
    pl_ring ring;
    pl_read_pool *reading;
    pl_progress progress;

    size_t next_array;
    uint32_t next_line;
    uint32_t asked; /* entries of the ring, of which some have been published */
    arrival arrivals[PL_RING_MAX_SLOTS];
    pl_flaws flaws;          /* of the array that is being published */
    uint64_t *order_digests; /* [layers, 2 + experts]; 0 until a reordered matrix's group ids have come */
} loader;

static const void *data_of(const pl_chunk *chunk) {
    return (const char *)chunk + chunk->data_offset;
}

static void inspect(void *context) {
    arrival *a = context;
    const pl_chunk *c = a->chunk;
    if (a->inspects) a->flaws = pl_inspect_numbers(a->settings, c, data_of(c));
    a->digest = pl_digest(0, data_of(c), c->line_count * pl_line_bytes(&c->tensor, &c->storage));
}

static bool has_free_slot(const loader *l) {
    return l->asked - pl_ring_retired(&l->ring) < l->staging->slots;
}

static void ask_for_chunk(loader *l) {
    const pl_settings *settings = l->settings;
    const pl_stored_array *array = &l->index->arrays[l->next_array];
    size_t line_bytes = pl_line_bytes(&array->tensor, &array->storage);
    size_t granule = pl_chunk_granule(settings, &array->tensor, &array->storage);
    uint32_t lines = pl_array_lines(&array->tensor, &array->storage);
    size_t most = l->staging->data_bytes / line_bytes / granule * granule, left = lines - l->next_line;
    PL_ASSERT(most > 0);
    /* Even parts, since a scrap at the end would idle a slot and a reader. */
    uint32_t count = (uint32_t)PL_MIN(pl_round_up(pl_ceil_div(left, pl_ceil_div(left, most)), granule), left);
    uint64_t offset = array->offset + l->next_line * line_bytes;

    pl_chunk *chunk = pl_ring_slot(&l->ring, l->asked);
    *chunk = (pl_chunk){array->tensor, array->storage, l->next_line, count,
                        (uint32_t)(PL_READ_ALIGN + offset % PL_READ_ALIGN)};
    arrival *a = &l->arrivals[l->asked++ % PL_RING_MAX_SLOTS];
    *a = (arrival){.settings = settings, .array = array, .chunk = chunk, .inspects = l->checks_numbers};
    pl_read_pool_submit(l->reading, &(pl_read){.path = pl_tensor_index_path(l->index, array->file),
                                               .offset = offset,
                                               .bytes = count * line_bytes,
                                               .buffer = (char *)chunk + PL_READ_ALIGN,
                                               .on_read = inspect,
                                               .context = a});
    l->next_line = (l->next_line + count) % lines;
    l->next_array += l->next_line == 0;
}

/* Tensors that share a matrix share its order of inputs, so they have one entry. */
static uint64_t *shared_digest(const loader *l, const pl_model *m, const pl_tensor *t) {
    const pl_tensor leader = pl_tensor_matrix_leader(m, t);
    return &l->order_digests[pl_tensor_number(m, &leader)];
}

static bool check_group_ids(loader *l, const arrival *a, const char *path) {
    const pl_tensor *t = &a->array->tensor;
    pl_coding coding = pl_coding_of(&a->settings->codings, t->layer, t->weight);
    uint64_t order = 0;
    if (!pl_inspect_group_ids(coding, data_of(a->chunk), t->cols, &order))
        return pl_fail(l->st, PL_INVALID, "%s: tensor %s %s", path, a->array->name,
                       coding.reordered ? "names a group that does not exist; download it again"
                                        : "is not in order, but config.json does not set desc_act; correct "
                                          "that, or download both again");
    uint64_t *known = coding.reordered ? shared_digest(l, &a->settings->model, t) : NULL;
    if (known && *known == 0) *known = order;
    return !known || *known == order ||
           pl_fail(l->st, PL_INVALID,
                   "%s: tensor %s differs from that of another matrix with the same input, which is not "
                   "supported",
                   path, a->array->name);
}

static void judge_first_flaw(loader *l, const pl_stored_array *array, const char *path) {
    const pl_settings *settings = l->settings;
    pl_buffer text = {0};
    pl_flaws_describe(settings, l->flaws, &text);
    pl_fail(&l->report->verdict, PL_INVALID, "%s: tensor %s %s; %s", path, array->name, pl_buffer_text(&text),
            pl_flaws_remedy(settings, l->flaws));
    pl_buffer_free(&text);
    l->report->overflowed = !l->flaws.nans && !l->flaws.infinities;
}

/* An array is judged at its last chunk, so that the counts do not depend on the size of the ring. */
static bool check_numbers(loader *l, const arrival *a, const char *path) {
    pl_load_report *report = l->report;
    const pl_chunk *c = a->chunk;
    l->flaws.nans += a->flaws.nans;
    l->flaws.infinities += a->flaws.infinities;
    l->flaws.too_large += a->flaws.too_large;
    if (c->first_line + c->line_count < pl_array_lines(&c->tensor, &c->storage) || !pl_is_flawed(l->flaws))
        return true;
    if (report->verdict.code == PL_OK) judge_first_flaw(l, a->array, path);
    if (!report->flaws) return pl_fail(l->st, report->verdict.code, "%s", report->verdict.text);
    report->flaws[a->array - l->index->arrays] = l->flaws;
    l->flaws = (pl_flaws){0};
    return true;
}

static bool publish(loader *l, const pl_read *read) {
    const arrival *a = read->context;
    if (!pl_ledger_note_stamp(read->path, read->stamp, l->st)) return false;
    if (a->array->storage.part == PL_GROUP_IDS && !check_group_ids(l, a, read->path)) return false;
    if (!check_numbers(l, a, read->path)) return false;
    l->report->digest = pl_digest(l->report->digest, &a->digest, sizeof a->digest);
    pl_ring_publish(&l->ring);
    pl_progress_update(&l->progress, l->progress.done_bytes + read->bytes);
    return true;
}

/* A slow disk is no stall of the ranks', so time counts only while they hold every slot. */
static bool await_news(loader *l) {
    if (l->asked != pl_ring_published(&l->ring)) pl_supervisor_note_progress(l->supervisor);
    return pl_supervisor_wait(l->supervisor, l->st) &&
           pl_supervisor_check_deadline(l->supervisor, PL_STARTUP_DEADLINE, "taking a chunk of weights",
                                        l->st);
}

static bool send_arrays(loader *l) {
    pl_status *st = l->st;
    for (;;) {
        while (l->next_array < l->index->array_count && has_free_slot(l)) ask_for_chunk(l);
        for (pl_read read; st->code == PL_OK && pl_read_pool_take(l->reading, &read, st);) publish(l, &read);
        if (st->code != PL_OK) return false;
        if (l->next_array == l->index->array_count && l->asked == pl_ring_published(&l->ring) &&
            has_free_slot(l))
            break;
        if (!await_news(l)) return false;
    }
    *(pl_chunk *)pl_ring_slot(&l->ring, l->asked) = (pl_chunk){0};
    return true;
}

static bool stream(loader *l) {
    pl_rank_range ranks = pl_supervisor_ranks(l->supervisor);
    bool via_nccl = l->settings->loads_via_nccl;
    if (!pl_ring_create(&l->ring, "plimsoll-staging", l->staging->slots, l->staging->slot_bytes,
                        via_nccl ? 1 : ranks.end - ranks.first, l->st))
        return false;
    l->reading = pl_read_pool_start(PL_MIN(l->staging->readers, l->staging->slots),
                                    pl_supervisor_doorbell(l->supervisor), l->st);
    if (!l->reading) return false;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++)
        if (!pl_supervisor_send(l->supervisor, rank, &(pl_command){.kind = PL_LOAD},
                                via_nccl && rank > 0 ? -1 : l->ring.memory.fd, l->st))
            return false;

    for (const pl_stored_array *a = l->index->arrays; a < l->index->arrays + l->index->array_count; a++)
        l->report->bytes += pl_array_bytes(&a->tensor, &a->storage);
    l->progress = pl_progress_start(PL_WEIGHTS_TRANSFER,
                                    l->settings->discards ? "verifying weights" : "loading weights", 0,
                                    l->report->bytes);
    bool sent = send_arrays(l);
    if (sent && l->report->flaws)
        l->report->host_bytes = pl_pid_resident_bytes(0) + pl_supervisor_resident_bytes(l->supervisor);
    if (sent) pl_ring_publish(&l->ring);
    bool loaded = sent && pl_supervisor_await_replies(l->supervisor, "placing its weights", l->st);
    l->report->seconds = pl_seconds_since(l->progress.start_ns);
    pl_progress_end(&l->progress);
    return loaded;
}

bool pl_load_weights(pl_supervisor *supervisor, const pl_load_config *config, pl_load_report *report,
                     pl_status *st) {
    malloc_trim(0); /* the headers took many times what is kept of them */
    loader l = {.supervisor = supervisor,
                .settings = config->settings,
                .checks_numbers = config->checks_numbers,
                .st = st,
                .index = config->index,
                .staging = &config->staging,
                .report = report};
    const pl_model *m = &config->settings->model;
    l.order_digests = calloc(pl_tensor_number_count(m), sizeof *l.order_digests);
    bool loaded = l.order_digests ? stream(&l) : pl_fail_memory(st);
    free(l.order_digests);
    pl_read_pool_stop(l.reading);
    pl_ring_free(&l.ring);
    return loaded;
}
