#include "coordinator/engine/compile.h"

#include <gnutls/crypto.h>
#include <malloc.h>
#include <stdlib.h>

#include "common/base/wait.h"
#include "coordinator/engine/call.h"
#include "coordinator/engine/tokenize.h"
#include "coordinator/util/json_events.h"

/* Most sets of tools fit in this, and the work that it allows takes some milliseconds. */
#define LIGHT_TERMS (PL_MAX_TERMS / 16)

size_t pl_compile_host_bytes(size_t max_queued_bytes, const pl_settings *settings) {
    size_t shared = pl_heavy_compiler_takes_turns(max_queued_bytes) ? pl_long_prompt_bytes(settings) : 0;
    return pl_reply_rules_host_bytes(LIGHT_TERMS) + pl_sub(pl_reply_rules_host_bytes(PL_MAX_TERMS), shared);
}

/* Digests */

static bool hash_text(gnutls_hash_hd_t hash, pl_slice text) {
    return gnutls_hash(hash, &text.size, sizeof text.size) == 0 &&
           gnutls_hash(hash, text.data, text.size) == 0;
}

/* Rules are shared only within a cache scope, since the time to a first token shows whether they were. */
static bool hash_terms(gnutls_hash_hd_t hash, const pl_job *job, pl_reply_start start) {
    const pl_request *r = &job->request;
    const uint64_t options[] = {r->splits_reply,      start,
                                r->constraint.kind,   r->tool_use.count,
                                r->tool_use.required, r->tool_use.single};
    bool ok = gnutls_hash(hash, &job->cache_scope, sizeof job->cache_scope) == 0 &&
              gnutls_hash(hash, options, sizeof options) == 0 && hash_text(hash, r->constraint.text);
    for (size_t i = 0; ok && i < r->tool_use.count; i++) {
        const pl_tool *tool = &r->tool_use.tools[i];
        ok = hash_text(hash, tool->name) && hash_text(hash, tool->parameters) &&
             gnutls_hash(hash, &tool->strict, sizeof tool->strict) == 0;
    }
    return ok;
}

static bool find_digest(const pl_job *job, pl_reply_start start, pl_rules_digest *digest, pl_status *st) {
    gnutls_hash_hd_t hash;
    bool ok = gnutls_hash_init(&hash, GNUTLS_DIG_SHA256) == 0;
    if (ok) {
        ok = hash_terms(hash, job, start);
        gnutls_hash_deinit(hash, digest->bytes);
    }
    return ok || pl_fail(st, PL_INTERNAL, "GnuTLS cannot compute the SHA-256 that identifies a grammar");
}

/* Rules */

/* Returns false if the cache lacks them. */
static bool reuse_rules(pl_call *call, pl_reply_start start, const pl_rules_digest *digest, pl_status *st) {
    pl_engine *e = call->engine;
    pthread_mutex_lock(&e->lock);
    pl_shared_rules *shared = pl_rules_cache_find(&e->rules, digest);
    if (shared && pl_call_hold_rules(call, start, shared, st)) e->run_context.totals.reused_grammars++;
    pthread_mutex_unlock(&e->lock);
    return shared != NULL;
}

/* Each thread's heap keeps what was freed in it, so that is given back whenever the turn passes. */
static void begin_turn(pl_engine *e) {
    pthread_mutex_lock(&e->long_text);
    malloc_trim(0);
}

static void end_turn(pl_engine *e) {
    malloc_trim(0);
    pthread_mutex_unlock(&e->long_text);
}

static pl_compile_outcome compile_rules(pl_call *call, pl_reply_start start, const pl_rules_digest *digest,
                                        bool is_light, pl_status *st) {
    pl_engine *e = call->engine;
    const pl_job *job = call->job;
    const pl_reply_terms terms = {.format = job->format,
                                  .start = start,
                                  .tool_use = job->request.tool_use,
                                  .constraint = job->request.constraint,
                                  .max_terms = is_light ? LIGHT_TERMS : PL_MAX_TERMS};
    bool takes_turn = !is_light && pl_heavy_compiler_takes_turns(e->config.max_queued_bytes);
    if (takes_turn) begin_turn(e);
    int64_t start_ns = pl_now_ns();
    pl_reply_rules *rules = pl_reply_rules_compile(&terms, job->served->guidance.vocabulary, st);
    int64_t duration_ns = pl_now_ns() - start_ns;
    if (takes_turn) end_turn(e);
    if (is_light && st->code == PL_EXHAUSTED) {
        *st = (pl_status){0};
        return PL_TOO_HEAVY;
    }

    pthread_mutex_lock(&e->lock);
    pl_histogram_add(&e->run_context.totals.compiling, duration_ns);
    pl_shared_rules *shared = rules ? pl_rules_cache_add(&e->rules, digest, rules) : NULL;
    if (rules && !shared) pl_fail_memory(st);
    bool ok = shared && pl_call_hold_rules(call, start, shared, st);
    pthread_mutex_unlock(&e->lock);
    return ok ? PL_COMPILED : PL_NOT_COMPILED;
}

static pl_compile_outcome provide_rules(pl_call *call, pl_reply_start start, bool is_light, pl_status *st) {
    pl_rules_digest digest;
    if (!find_digest(call->job, start, &digest, st)) return PL_NOT_COMPILED;
    if (!reuse_rules(call, start, &digest, st)) return compile_rules(call, start, &digest, is_light, st);
    return st->code == PL_OK ? PL_COMPILED : PL_NOT_COMPILED;
}

/* Stop strings that contradict the constraint */

static bool holds_stop_string(const pl_job *job, pl_slice text) {
    pl_stop_state state = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (pl_stops_advance(job->stops, &state, pl_slice_between(text, i, i + 1)) == 0) continue;
        if (i + 1 < text.size || !job->request.sampling.include_stop_str_in_output) return true;
    }
    return false;
}

/* The list has been compiled, so it is flat. */
static bool is_cut_choice(void *job, pl_json_event event, const char *text, size_t size) {
    return event == PL_JSON_ARRAY || event == PL_JSON_END || holds_stop_string(job, (pl_slice){text, size});
}

/* A stop string is passed over wherever it would spoil the answer. That is of no use to a client whose
 * every possible answer holds one, so it is told. */
static bool check_stops(pl_job *job, pl_status *st) {
    if (!job->has_own_stops) return true;
    pl_constraint constraint = job->request.constraint;
    bool cuts_all = constraint.kind == PL_JSON_OBJECT_ANSWER &&
                    (holds_stop_string(job, pl_slice_of("{")) || holds_stop_string(job, pl_slice_of("}")));
    if (constraint.kind == PL_CHOICE_ANSWER) {
        char *scratch = malloc(constraint.text.size + 1);
        if (!scratch) return pl_fail_memory(st);
        cuts_all =
            !pl_json_walk(constraint.text.data, constraint.text.size, scratch, is_cut_choice, job).cause;
        free(scratch);
    }
    return !cuts_all ||
           pl_fail(st, PL_INVALID,
                   "every answer that the constraint allows holds one of the stop strings, which "
                   "would cut it short; leave out `stop`, since a constrained answer ends by itself");
}

pl_compile_outcome pl_compile_call(pl_call *call, bool is_light, pl_status *st) {
    pl_job *job = call->job;
    for (size_t i = 0; i < job->request.prompt_count; i++) {
        if (pl_job_rules(job, i)) continue;
        pl_compile_outcome outcome = provide_rules(call, pl_job_start(job, i), is_light, st);
        if (outcome != PL_COMPILED) return outcome;
    }
    return check_stops(job, st) ? PL_COMPILED : PL_NOT_COMPILED;
}
