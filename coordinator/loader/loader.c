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

/* A chunk that is being read into its slot, or has been and waits for its turn to be published. */
typedef struct {
    const pl_load_config *config;
    const pl_stored_array *array;
    const pl_chunk *chunk;
    pl_flaws flaws; /* this and the digest are written by the thread that has read the chunk */
    uint64_t digest;
} pending_chunk;

typedef struct {
    pl_supervisor *supervisor;
    const pl_load_config *config;
    pl_load_report *report;
    pl_status *st;
    pl_ring ring;
    pl_read_pool *readers;
    pl_progress progress;

    size_t next_array; /* with next_line, where the next chunk starts */
    uint32_t next_line;
    uint32_t requested; /* the chunks whose reads have been submitted, published or not */
    pending_chunk pending[PL_RING_MAX_SLOTS];

    pl_flaws flaws; /* so far, of the array that is being published */
    /* By pl_tensor_number: the digest of a reordered matrix's group ids, or 0 until the first have come. */
    uint64_t *order_digests;
} loader;

/* Reading */

static const void *data_of(const pl_chunk *chunk) {
    return (const char *)chunk + chunk->data_offset;
}

static void inspect(void *context) {
    pending_chunk *p = context;
    const pl_chunk *c = p->chunk;
    if (p->config->checks_numbers) p->flaws = pl_inspect_numbers(p->config->settings, c, data_of(c));
    p->digest = pl_digest(0, data_of(c), c->line_count * pl_line_bytes(&c->tensor, &c->storage));
}

static bool has_free_slot(const loader *l) {
    return l->requested - pl_ring_retired(&l->ring) < l->config->staging.slots;
}

static bool has_more_to_request(const loader *l) {
    return l->next_array < l->config->index->array_count;
}

static bool has_pending_chunks(const loader *l) {
    return l->requested != pl_ring_published(&l->ring);
}

/* What is left of an array is cut into even parts, since a small last one would waste a slot and a reader. */
static uint32_t next_chunk_lines(const pl_load_config *config, const pl_stored_array *array, size_t left) {
    size_t granule = pl_chunk_granule(config->settings, &array->tensor, &array->storage);
    size_t most =
        config->staging.data_bytes / pl_line_bytes(&array->tensor, &array->storage) / granule * granule;
    PL_ASSERT(most > 0);
    size_t parts = pl_ceil_div(left, most);
    return (uint32_t)PL_MIN(pl_round_up(pl_ceil_div(left, parts), granule), left);
}

static void request_chunk(loader *l) {
    const pl_tensor_index *index = l->config->index;
    const pl_stored_array *array = &index->arrays[l->next_array];
    size_t line_bytes = pl_line_bytes(&array->tensor, &array->storage);
    uint32_t count = next_chunk_lines(l->config, array, array->line_count - l->next_line);
    uint64_t offset = array->offset + l->next_line * line_bytes;

    pl_chunk *chunk = pl_ring_slot(&l->ring, l->requested);
    *chunk = (pl_chunk){.tensor = array->tensor,
                        .storage = array->storage,
                        .first_line = array->first_line + l->next_line,
                        .line_count = count,
                        .data_offset = (uint32_t)(PL_READ_ALIGN + offset % PL_READ_ALIGN)};
    pending_chunk *p = &l->pending[l->requested++ % PL_RING_MAX_SLOTS];
    *p = (pending_chunk){.config = l->config, .array = array, .chunk = chunk};
    pl_read_pool_submit(l->readers, &(pl_read){.path = pl_tensor_index_path(index, array->file),
                                               .offset = offset,
                                               .bytes = count * line_bytes,
                                               .buffer = (char *)chunk + PL_READ_ALIGN,
                                               .on_read = inspect,
                                               .context = p});
    l->next_line += count;
    if (l->next_line < array->line_count) return;
    l->next_array++;
    l->next_line = 0;
}

/* Checking */

/* Tensors that share a matrix share its order of inputs, so they have one entry. */
static uint64_t *order_digest_of(const loader *l, const pl_tensor *t) {
    const pl_model *m = &l->config->settings->model;
    const pl_tensor first = pl_tensor_matrix_leader(m, t);
    return &l->order_digests[pl_tensor_number(m, &first)];
}

static bool check_group_ids(loader *l, const pending_chunk *p, const char *path) {
    const pl_tensor *t = &p->array->tensor;
    pl_coding coding = pl_coding_of(&l->config->settings->codings, t->layer, t->weight);
    uint64_t order = 0;
    if (!pl_inspect_group_ids(coding, data_of(p->chunk), t->cols, &order))
        return pl_fail(l->st, PL_INVALID, "%s: tensor %s %s", path, p->array->name,
                       coding.reordered ? "names a group that does not exist; download it again"
                                        : "is not in order, but config.json does not set desc_act; correct "
                                          "that, or download both again");
    uint64_t *known = coding.reordered ? order_digest_of(l, t) : NULL;
    if (known && *known == 0) *known = order;
    return !known || *known == order ||
           pl_fail(l->st, PL_INVALID,
                   "%s: tensor %s differs from that of another matrix with the same input, which is not "
                   "supported",
                   path, p->array->name);
}

static void describe_first_flaw(loader *l, const pl_stored_array *array, const char *path) {
    const pl_settings *settings = l->config->settings;
    pl_buffer text = {0};
    pl_flaws_describe(settings, &array->tensor, &array->storage, l->flaws, &text);
    pl_fail(&l->report->verdict, PL_INVALID, "%s: tensor %s %s; %s", path, array->name, pl_buffer_text(&text),
            pl_flaws_remedy(settings, &array->tensor, &array->storage, l->flaws));
    pl_buffer_free(&text);
    l->report->overflowed = l->flaws.too_large && !l->flaws.nans && !l->flaws.infinities;
}

/* An array is judged at its last chunk, so that the counts do not depend on the size of the ring. */
static bool check_numbers(loader *l, const pending_chunk *p, const char *path) {
    pl_load_report *report = l->report;
    const pl_chunk *c = p->chunk;
    l->flaws.nans += p->flaws.nans;
    l->flaws.infinities += p->flaws.infinities;
    l->flaws.too_large += p->flaws.too_large;
    l->flaws.not_positive += p->flaws.not_positive;
    if (c->first_line + c->line_count < p->array->first_line + p->array->line_count ||
        !pl_is_flawed(l->flaws))
        return true;
    if (report->verdict.code == PL_OK) describe_first_flaw(l, p->array, path);
    if (!report->flaws) return pl_fail(l->st, report->verdict.code, "%s", report->verdict.text);
    report->flaws[p->array - l->config->index->arrays] = l->flaws;
    l->flaws = (pl_flaws){0};
    return true;
}

/* Streaming */

static bool publish(loader *l, const pl_read *read) {
    const pending_chunk *p = read->context;
    if (!pl_ledger_note_stamp(read->path, read->stamp, l->st)) return false;
    if (p->array->storage.part == PL_GROUP_IDS && !check_group_ids(l, p, read->path)) return false;
    if (!check_numbers(l, p, read->path)) return false;
    l->report->digest = pl_digest(l->report->digest, &p->digest, sizeof p->digest);
    pl_ring_publish(&l->ring);
    pl_progress_update(&l->progress, l->progress.done_bytes + read->bytes);
    return true;
}

/* A slow disk must not count against the ranks, so their deadline runs only while no read is pending. */
static bool await_read_or_free_slot(loader *l) {
    if (has_pending_chunks(l)) pl_supervisor_note_progress(l->supervisor);
    return pl_supervisor_wait(l->supervisor, l->st) &&
           pl_supervisor_check_deadline(l->supervisor, PL_STARTUP_DEADLINE, "taking a chunk of weights",
                                        l->st);
}

/* Returns once every chunk has been published, and a slot is free for the mark of the end. */
static bool publish_all(loader *l) {
    pl_status *st = l->st;
    for (;;) {
        while (has_more_to_request(l) && has_free_slot(l)) request_chunk(l);
        for (pl_read read; st->code == PL_OK && pl_read_pool_take(l->readers, &read, st);) publish(l, &read);
        if (st->code != PL_OK) return false;
        if (!has_more_to_request(l) && !has_pending_chunks(l) && has_free_slot(l)) return true;
        if (!await_read_or_free_slot(l)) return false;
    }
}

/* An empty chunk ends the load. Memory is measured before it, while the workers still map the ring. */
static bool finish(loader *l) {
    *(pl_chunk *)pl_ring_slot(&l->ring, l->requested) = (pl_chunk){0};
    if (l->report->flaws)
        l->report->host_bytes = pl_pid_resident_bytes(0) + pl_supervisor_resident_bytes(l->supervisor);
    pl_ring_publish(&l->ring);
    return pl_supervisor_await_replies(l->supervisor, "placing its weights", l->st);
}

/* Makes the ring and its readers, and hands the ring to the ranks. Over NCCL only rank 0 gets it. */
static bool start(loader *l) {
    const pl_staging *staging = &l->config->staging;
    pl_rank_range ranks = pl_supervisor_ranks(l->supervisor);
    bool via_nccl = l->config->settings->loads_via_nccl;
    if (!pl_ring_create(&l->ring, "plimsoll-staging", staging->slots, staging->slot_bytes,
                        via_nccl ? 1 : ranks.end - ranks.first, l->st))
        return false;
    l->readers = pl_read_pool_start(PL_MIN(staging->readers, staging->slots),
                                    pl_supervisor_doorbell(l->supervisor), l->st);
    if (!l->readers) return false;
    for (uint32_t rank = ranks.first; rank < ranks.end; rank++)
        if (!pl_supervisor_send(l->supervisor, rank, &(pl_command){.kind = PL_LOAD},
                                via_nccl && rank > 0 ? -1 : l->ring.memory.fd, l->st))
            return false;
    return true;
}

static bool stream(loader *l) {
    const pl_tensor_index *index = l->config->index;
    for (const pl_stored_array *a = index->arrays; a < index->arrays + index->array_count; a++)
        l->report->bytes += pl_stored_bytes(a);
    const char *task = l->config->settings->discards ? "verifying weights" : "loading weights";
    l->progress = pl_progress_start(PL_WEIGHTS_TRANSFER, task, 0, l->report->bytes);
    bool loaded = publish_all(l) && finish(l);
    l->report->seconds = pl_seconds_since(l->progress.start_ns);
    pl_progress_end(&l->progress);
    return loaded;
}

bool pl_load_weights(pl_supervisor *supervisor, const pl_load_config *config, pl_load_report *report,
                     pl_status *st) {
    malloc_trim(0); /* parsing the files' headers has left many times their index's size free in the heap */
    loader l = {.supervisor = supervisor, .config = config, .report = report, .st = st};
    l.order_digests = calloc(pl_tensor_number_count(&config->settings->model), sizeof *l.order_digests);
    bool loaded = l.order_digests ? start(&l) && stream(&l) : pl_fail_memory(st);
    free(l.order_digests);
    pl_read_pool_stop(l.readers);
    pl_ring_free(&l.ring);
    return loaded;
}
