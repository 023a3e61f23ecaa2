/* fit.c: searches for the shards, the size of a step, the pages and slots, and the layers to offload, in that
 * order from the outside in. Every trial is measured by the layout function. */
#include "coordinator/plan/fit.h"

#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "common/layout/layout.h"
#include "coordinator/options/defaults.h"
#include "coordinator/plan/bisection.h"
#include "coordinator/plan/caches.h"
#include "coordinator/plan/gpus.h"

enum {
    LEAST_CONTEXT = 256,      /* A context that was left open does not shrink below this. */
    OFFLOAD_CONTEXT = 4096,   /* Layers are offloaded before it shrinks below this. */
    CPU_USUAL_CONTEXT = 2048, /* what a CPU sequence is expected to use, when nothing was asked */
    LEAST_ROWS = 16,
    CACHED_WINDOWS = 4,
    /* Each step pays for offload's copies, so many rows are worth their room, but the few pages serve few
     * sequences. With recurrent state, each of those would move more layers to the host. */
    OFFLOAD_SPANS = 16,
    OFFLOAD_SPANS_WITH_STATE = 4,
    MOST_PAGES = 1 << 26,
};

static const struct {
    uint32_t rows, spans;
} default_step[] = {
    [PL_CPU] = {.rows = PL_DEFAULT_CPU_MAX_NUM_BATCHED_TOKENS, .spans = PL_DEFAULT_CPU_MAX_NUM_SEQS},
    [PL_CUDA] = {.rows = PL_DEFAULT_GPU_MAX_NUM_BATCHED_TOKENS, .spans = PL_DEFAULT_GPU_MAX_NUM_SEQS},
};

static uint32_t pages_for(size_t tokens) {
    return (uint32_t)PL_MIN(pl_ceil_div(tokens, PL_PAGE_TOKENS), (size_t)MOST_PAGES);
}

/* For the block and the exchange. */
static size_t room_of(const pl_fit_device *d) {
    return pl_sub(d->budget_bytes, d->reserve_bytes);
}

/* Ranks that differ only in where their shards start need the same memory, unless the weights are
 * quantised, since a shard may then start inside a group of scales. */
static bool same_size(const pl_rank_plan *a, const pl_rank_plan *b) {
    return a->threads == b->threads && pl_shards_are_same_size(&a->shard, &b->shard);
}

static void lay_out_ranks(const pl_fit_request *request, pl_plan *plan) {
    pl_layout layout = {0};
    for (pl_host_plan *host = plan->hosts; host < plan->hosts + plan->host_count; host++)
        host->bytes = request->process_bytes(request->context, &plan->settings, host);
    plan->host_bytes = 0;
    for (uint32_t r = 0; r < plan->settings.ranks; r++) {
        pl_rank_plan *rank = &plan->ranks[r];
        if (r == 0 || pl_any_coded(&plan->settings.codings) || !same_size(rank, rank - 1)) {
            pl_assignment assignment = pl_plan_assignment(plan, r);
            pl_lay_out(&assignment, NULL, &layout);
        }
        rank->budget_bytes = request->devices[r].budget_bytes;
        rank->exchange_bytes = layout.exchange_bytes;
        rank->reserve_bytes = pl_add(request->devices[r].reserve_bytes, layout.exchange_bytes);
        rank->weights_bytes = layout.weights_bytes;
        rank->kv_bytes = layout.kv_bytes;
        rank->state_bytes = layout.state_bytes;
        rank->workspace_bytes = layout.workspace_bytes;
        rank->total_bytes = layout.total_bytes;
        rank->offloaded_bytes = layout.offloaded_bytes;
        memcpy(rank->workspaces, layout.workspaces, sizeof rank->workspaces);

        /* The kernel's page tables take 8 bytes for each 4 KiB, and a cgroup is charged for them. */
        size_t mapped = pl_add(layout.host_bytes, plan->settings.device == PL_CPU ? layout.total_bytes : 0);
        pl_host_plan *host = &plan->hosts[request->devices[r].host];
        host->bytes = pl_add(host->bytes, pl_add(layout.host_bytes, mapped / 512));
        plan->host_bytes = PL_MAX(plan->host_bytes, host->bytes);
    }
}

static size_t sum_blocks(const pl_plan *plan) {
    size_t sum = 0;
    for (uint32_t r = 0; r < plan->settings.ranks; r++) sum = pl_add(sum, plan->ranks[r].total_bytes);
    return sum;
}

/* Lays out plan->settings as they stand, and says whether they fit. */
static bool evaluate(const pl_fit_request *request, pl_plan *plan) {
    lay_out_ranks(request, plan);
    plan->kv_tokens = (size_t)plan->settings.page_counts[PL_MAIN_POOL] * PL_PAGE_TOKENS;

    bool on_cpu = plan->settings.device == PL_CPU;
    size_t blocks = sum_blocks(plan);
    plan->short_rank = -1;
    plan->shortfall_bytes = 0;
    for (uint32_t h = 0; h < plan->host_count; h++) {
        size_t shortfall =
            pl_sub(pl_add(plan->hosts[h].bytes, on_cpu ? blocks : 0), request->host_available_bytes[h]);
        if (shortfall > plan->shortfall_bytes) plan->short_host = h;
        plan->shortfall_bytes = PL_MAX(plan->shortfall_bytes, shortfall);
    }
    for (uint32_t r = 0; r < plan->settings.ranks; r++) {
        pl_rank_plan *rank = &plan->ranks[r];
        size_t shortfall = pl_sub(pl_add(rank->total_bytes, rank->reserve_bytes), rank->budget_bytes);
        if (shortfall > plan->shortfall_bytes) {
            plan->shortfall_bytes = shortfall;
            plan->short_rank = (int32_t)r;
        }
        if (!on_cpu) continue;
        /* CPU ranks share the host's RAM, so each is shown the part of it that matches its needs. */
        size_t ram = pl_sub(request->host_available_bytes[0], plan->host_bytes);
        long double part = (long double)ram * rank->total_bytes / blocks;
        rank->budget_bytes = PL_MIN(rank->budget_bytes, (size_t)ceill(part));
    }
    plan->fits = plan->shortfall_bytes == 0 && blocks < SIZE_MAX;
    return plan->fits;
}

/* Sets the page count, and with it the windows' pools and a context that was left open. */
static void set_pages(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    pl_settings *s = &plan->settings;
    s->page_counts[PL_MAIN_POOL] = pages;
    s->max_model_len = request->settings.max_model_len;
    if (s->max_model_len == 0) s->max_model_len = PL_MIN(s->model.max_positions, pages * PL_PAGE_TOKENS);
    PL_FOR_EACH_WINDOW_POOL(pool, s) s->page_counts[pool] = pl_window_pages(plan, &request->settings, pool);
}

/* Tries the pages with the fewest slots. */
static bool try_pages(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    set_pages(request, plan, pages);
    plan->settings.page_counts[PL_STATE_POOL] = pl_least_slots(&plan->settings);
    return evaluate(request, plan);
}

static bool try_balanced_pages(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    set_pages(request, plan, pages);
    plan->settings.page_counts[PL_STATE_POOL] = pl_balanced_slots(plan, &request->settings);
    return evaluate(request, plan);
}

/* The fewest pages that honour the request, where an open context is `open_context` tokens. */
static uint32_t least_pages(const pl_fit_request *request, uint32_t open_context) {
    const pl_settings *asked = &request->settings;
    if (request->kv_tokens) return pages_for(request->kv_tokens);
    return pages_for(asked->max_model_len ? asked->max_model_len
                                          : PL_MIN(asked->model.max_positions, open_context));
}

/* The most pages that the configured load can use. */
static uint32_t useful_pages(const pl_fit_request *request, const pl_plan *plan) {
    const pl_settings *asked = &request->settings;
    if (request->kv_tokens) return pages_for(request->kv_tokens);
    uint32_t context = asked->max_model_len ? asked->max_model_len : asked->model.max_positions;
    uint32_t each = context;
    /* The CPU's cache is taken from the other programs' RAM, so it stays small unless a flag describes the
     * load. */
    if (asked->device == PL_CPU && !asked->max_model_len && !asked->max_spans)
        each = PL_MIN(context, (uint32_t)CPU_USUAL_CONTEXT);
    size_t tokens = pl_mul(pl_round_up(each, PL_PAGE_TOKENS), plan->settings.max_spans);
    return pages_for(PL_MAX(tokens, context));
}

/* Without a budget, the CPU's caches take at most a quarter of the host's memory. */
static bool leaves_ram_for_others(const pl_fit_request *request, const pl_plan *plan) {
    if (plan->settings.device != PL_CPU || request->devices[0].budget_bytes != SIZE_MAX) return true;
    size_t bytes = 0;
    for (const pl_rank_plan *rank = plan->ranks; rank < plan->ranks + plan->settings.ranks; rank++)
        bytes = pl_add(bytes, pl_add(rank->kv_bytes, rank->state_bytes));
    return bytes <= request->host_available_bytes[0] / 4;
}

/* Gives a pool the memory that is left, up to `most` pages. Otherwise a few short requests could fill that
 * pool while memory lay free. */
static bool widen_pool(const pl_fit_request *request, pl_plan *plan, uint32_t pool, uint32_t most) {
    pl_settings *s = &plan->settings;
    if (s->page_counts[pool] == 0) return true;
    pl_bisection search = {.least = s->page_counts[pool], .most = most};
    for (uint32_t pages; pl_bisection_next(&search, &pages);) {
        s->page_counts[pool] = pages;
        pl_bisection_record(&search, pages, evaluate(request, plan) && leaves_ram_for_others(request, plan));
    }
    s->page_counts[pool] = search.least;
    return evaluate(request, plan);
}

/* Beyond the running sequences' windows, the prefix cache keeps those at the ends of recent prompts. */
static uint32_t useful_window_pages(const pl_settings *s, uint32_t pool) {
    size_t useful = (size_t)pl_window_share(s->model.pools[pool].window) * (s->max_spans + CACHED_WINDOWS) +
                    pl_window_slack(s->max_rows);
    return (uint32_t)PL_MIN(useful, (size_t)s->page_counts[PL_MAIN_POOL] - 1);
}

/* Takes as many pages and slots as are useful and fit, if at least `least` pages do. */
static bool fit_pages(const pl_fit_request *request, pl_plan *plan, uint32_t least) {
    pl_settings *s = &plan->settings;
    s->offloaded_kv_layers = s->offloaded_weight_layers = 0;
    if (!try_pages(request, plan, least)) return false;
    pl_bisection search = {.least = least, .most = useful_pages(request, plan)};
    for (uint32_t pages; pl_bisection_next(&search, &pages);)
        pl_bisection_record(&search, pages,
                            try_balanced_pages(request, plan, pages) && leaves_ram_for_others(request, plan));
    bool fits = try_pages(request, plan, search.least) &&
                widen_pool(request, plan, PL_STATE_POOL, pl_useful_slots(s));
    PL_FOR_EACH_WINDOW_POOL(pool, s)
    fits = fits && widen_pool(request, plan, pool, useful_window_pages(s, pool));
    return fits;
}

/* Whether the devices have room after this many moves, whatever the host has. A move takes one layer's cache
 * or weights to the host. All caches go first, since a step copies only the pages that it uses. */
static bool try_moving(const pl_fit_request *request, pl_plan *plan, uint32_t moves) {
    pl_settings *s = &plan->settings;
    s->offloaded_kv_layers = PL_MIN(moves, pl_cached_layers(&s->model));
    s->offloaded_weight_layers = moves - s->offloaded_kv_layers;
    evaluate(request, plan);
    for (uint32_t r = 0; r < s->ranks; r++)
        if (pl_add(plan->ranks[r].total_bytes, plan->ranks[r].exchange_bytes) > room_of(&request->devices[r]))
            return false;
    return true;
}

/* Makes the fewest moves that give the devices room. Caches and weights are searched apart, because the first
 * weights to leave need more room for their copies on the device than they free. */
static bool offload_with_slots(const pl_fit_request *request, pl_plan *plan, uint32_t slots) {
    const pl_model *m = &plan->settings.model;
    plan->settings.page_counts[PL_STATE_POOL] = slots;
    uint32_t caches = pl_cached_layers(m), weights = try_moving(request, plan, caches) ? 0 : m->layer_count;
    if (weights > 0 && !try_moving(request, plan, caches + weights)) return false;
    pl_bisection search = {.least = 0, .most = (weights > 0 ? weights : caches) - 1};
    for (uint32_t spared; pl_bisection_next(&search, &spared);)
        pl_bisection_record(&search, spared, try_moving(request, plan, caches + weights - spared));
    try_moving(request, plan, caches + weights - search.least);
    return plan->fits;
}

/* There is a slot for each sequence of a step, or failing that for half as many, and so on. */
static bool offload_fewest_layers(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    set_pages(request, plan, pages);
    if (!pl_model_has_state(&plan->settings.model)) return offload_with_slots(request, plan, 0);
    for (uint32_t sequences = plan->settings.max_spans; sequences > 0; sequences /= 2)
        if (offload_with_slots(request, plan, sequences + PL_SPARE_STATES)) return true;
    return false;
}

static void start_step_size(const pl_settings *asked, pl_settings *s) {
    uint32_t rows = PL_MIN(default_step[asked->device].rows, PL_MAX(asked->model.max_positions, 64U));
    s->max_rows = asked->max_rows ? asked->max_rows : PL_MAX(rows, asked->max_spans);
    s->max_spans =
        asked->max_spans ? asked->max_spans : PL_MIN(default_step[asked->device].spans, s->max_rows);
}

/* Halves what was left open of a step's size. False if nothing could shrink. */
static bool shrink_step(const pl_settings *asked, pl_settings *s) {
    uint32_t rows = s->max_rows, spans = s->max_spans;
    if (!asked->max_spans) s->max_spans = PL_MAX(spans / 2, 1U);
    if (!asked->max_rows) s->max_rows = PL_MAX(PL_MAX(rows / 2, (uint32_t)LEAST_ROWS), s->max_spans);
    return s->max_rows != rows || s->max_spans != spans;
}

/* A larger step is faster, but not worth more than a quarter of the room that the weights leave. */
static bool workspace_is_affordable(const pl_fit_request *request, pl_plan *plan) {
    try_pages(request, plan, 1);
    for (uint32_t r = 0; r < plan->settings.ranks; r++) {
        const pl_rank_plan *rank = &plan->ranks[r];
        if (rank->workspace_bytes >
            pl_sub(rank->budget_bytes, pl_add(rank->reserve_bytes, rank->weights_bytes)) / 4)
            return false;
    }
    return true;
}

static bool fit_usual_step(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    const pl_settings *asked = &request->settings;
    plan->settings = *asked;
    start_step_size(asked, &plan->settings);
    /* Below this, what a step needs at any size outweighs what shrinking it saves. */
    uint32_t small_rows = default_step[asked->device].rows / 8;
    while (plan->settings.max_rows > small_rows && !workspace_is_affordable(request, plan))
        if (!shrink_step(asked, &plan->settings)) break;
    do {
        if (fit_pages(request, plan, pages)) return true;
    } while (shrink_step(asked, &plan->settings));
    return false;
}

static bool has_large_gpus(const pl_fit_request *request) {
    bool large = request->settings.device == PL_CUDA;
    for (uint32_t r = 0; r < request->settings.ranks; r++)
        large &= pl_gpu_is_large(&request->devices[r].info);
    return large;
}

static size_t step_bytes(const pl_rank_plan *rank) {
    return pl_add(rank->workspace_bytes, rank->exchange_bytes);
}

/* A larger step must leave the context as it is, and take at most a sixteenth of the cache's room. */
static bool costs_little(const pl_fit_request *request, const pl_plan *larger, const pl_plan *usual) {
    for (uint32_t r = 0; r < usual->settings.ranks; r++) {
        const pl_rank_plan *rank = &usual->ranks[r];
        size_t room = pl_sub(room_of(&request->devices[r]), rank->weights_bytes + step_bytes(rank));
        if (pl_sub(step_bytes(&larger->ranks[r]), step_bytes(rank)) > room / 16) return false;
    }
    return larger->settings.max_model_len >= usual->settings.max_model_len;
}

/* Takes a plan that fits, and gives it the largest step that costs little. The rows are halved first, since
 * they take most of the workspace. */
static void enlarge_step(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    const pl_settings *asked = &request->settings;
    uint32_t spans = asked->max_spans ? asked->max_spans : PL_DEFAULT_LARGE_GPU_MAX_NUM_SEQS;
    for (uint32_t rows = PL_DEFAULT_LARGE_GPU_MAX_NUM_BATCHED_TOKENS; rows >= default_step[PL_CUDA].rows;
         rows /= 2) {
        pl_plan larger = *plan;
        larger.settings.max_rows = asked->max_rows ? asked->max_rows : PL_MAX(rows, spans);
        larger.settings.max_spans = PL_MIN(spans, larger.settings.max_rows);
        if (!fit_pages(request, &larger, pages) || !costs_little(request, &larger, plan)) continue;
        *plan = larger;
        return;
    }
}

static bool fit_on_device(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    if (!fit_usual_step(request, plan, pages)) return false;
    if (has_large_gpus(request)) enlarge_step(request, plan, pages);
    /* Seats without slots would only take workspace, and keep calls from taking turns. */
    uint32_t spans = pl_comfortable_sequences(&plan->settings);
    if (request->settings.max_spans || spans == plan->settings.max_spans) return true;
    plan->settings.max_spans = spans;
    return fit_pages(request, plan, pages);
}

static bool fit_with_offload(const pl_fit_request *request, pl_plan *plan, uint32_t pages) {
    const pl_settings *asked = &request->settings;
    plan->settings = *asked;
    start_step_size(asked, &plan->settings);
    uint32_t spans = pl_model_has_state(&asked->model) ? OFFLOAD_SPANS_WITH_STATE : OFFLOAD_SPANS;
    if (!asked->max_spans) plan->settings.max_spans = PL_MIN(plan->settings.max_spans, spans);
    do {
        if (offload_fewest_layers(request, plan, pages)) return true;
    } while (shrink_step(asked, &plan->settings));
    return false;
}

static bool may_offload(const pl_fit_request *request) {
    return request->offload && request->settings.device == PL_CUDA;
}

static bool fit_shards(const pl_fit_request *request, const double *proportions, pl_plan *plan) {
    pl_shard shards[PL_MAX_RANKS];
    pl_shard_for(&request->settings, proportions, shards);
    for (uint32_t r = 0; r < request->settings.ranks; r++) plan->ranks[r].shard = shards[r];

    uint32_t least = least_pages(request, LEAST_CONTEXT);
    if (!may_offload(request)) return fit_on_device(request, plan, least);
    uint32_t wanted = least_pages(request, OFFLOAD_CONTEXT);
    return fit_on_device(request, plan, wanted) || fit_with_offload(request, plan, wanted) ||
           fit_on_device(request, plan, least) || fit_with_offload(request, plan, least);
}

static bool has_tied_head(const pl_model *m) {
    return pl_sublayer_weight(m, pl_first_sublayer(m, PL_HEAD_SUBLAYER), PL_HEAD)->tied;
}

/* The ranks' proportions of the model follow the room that each device has beyond its even part of the
 * vocabulary. False if devices are within a tenth of each other, where an even split is the faster one. */
static bool find_proportions(const pl_fit_request *request, double *proportions) {
    const pl_settings *s = &request->settings;
    double vocab_bytes = (double)s->model.vocab * s->model.hidden * (double)pl_dtype_bytes(s->dtype) *
                         (has_tied_head(&s->model) ? 1 : 2) / s->ranks;
    double least = INFINITY, most = 0;
    for (uint32_t r = 0; r < s->ranks; r++) {
        double room = (double)room_of(&request->devices[r]);
        proportions[r] = fmax(room - vocab_bytes, 1);
        least = fmin(least, room);
        most = fmax(most, room);
    }
    return most > 1.1 * least;
}

static bool check_request(const pl_fit_request *request, pl_status *st) {
    const pl_settings *s = &request->settings;
    if (s->max_model_len > s->model.max_positions)
        return pl_fail(st, PL_INVALID,
                       "--max-model-len %u is more than the model's %u positions; ask for at most %u",
                       s->max_model_len, s->model.max_positions, s->model.max_positions);
    if (request->kv_tokens && pages_for(request->kv_tokens) < pages_for(s->max_model_len))
        return pl_fail(
            st, PL_INVALID,
            "--kv-tokens %zu cannot hold one sequence of --max-model-len %u; raise the first or lower "
            "the second",
            request->kv_tokens, s->max_model_len);
    if (s->max_rows && s->max_spans > s->max_rows)
        return pl_fail(
            st, PL_INVALID,
            "--max-num-batched-tokens %u is less than --max-num-seqs %u, but a step takes a token from "
            "each sequence; raise the first or lower the second",
            s->max_rows, s->max_spans);
    return true;
}

bool pl_fit(const pl_fit_request *request, pl_plan *plan, pl_status *st) {
    if (!check_request(request, st)) return false;
    memset(plan, 0, sizeof *plan);
    for (uint32_t r = 0; r < request->settings.ranks; r++) {
        plan->ranks[r].device = request->devices[r].info;
        plan->ranks[r].threads = request->devices[r].threads;
        if (request->devices[r].host == plan->host_count) plan->hosts[plan->host_count++].first_rank = r;
        plan->hosts[plan->host_count - 1].ranks++;
    }
    double proportions[PL_MAX_RANKS];
    if (!find_proportions(request, proportions)) {
        fit_shards(request, NULL, plan);
    } else if (!fit_shards(request, proportions, plan)) {
        /* Whole heads can make a proportional split the worse one. */
        size_t shortfall = plan->shortfall_bytes;
        if (!fit_shards(request, NULL, plan) && plan->shortfall_bytes > shortfall)
            fit_shards(request, proportions, plan);
    }
    return true;
}

void pl_refit(const pl_fit_request *request, pl_plan *plan) {
    uint32_t least = least_pages(request, LEAST_CONTEXT);
    uint32_t wanted = least_pages(request, OFFLOAD_CONTEXT);
    if (may_offload(request) &&
        (fit_pages(request, plan, wanted) || offload_fewest_layers(request, plan, wanted)))
        return;
    if (!fit_pages(request, plan, least) && may_offload(request)) offload_fewest_layers(request, plan, least);
}

size_t pl_plan_window_tokens(const pl_plan *plan) {
    size_t tokens = 0;
    PL_FOR_EACH_WINDOW_POOL(pool, &plan->settings) {
        tokens += (size_t)plan->settings.page_counts[pool] * PL_PAGE_TOKENS;
    }
    return tokens;
}

/* The pages of a window's pool that sequences can reserve. */
static uint32_t all_shares(const pl_settings *s, uint32_t pool) {
    return s->page_counts[pool] - pl_window_slack(s->max_rows);
}

uint32_t pl_plan_concurrency(const pl_plan *plan, uint32_t tokens) {
    const pl_settings *s = &plan->settings;
    uint32_t sequences = PL_MIN(s->page_counts[PL_MAIN_POOL] / pages_for(tokens), pl_most_sequences(s));
    PL_FOR_EACH_WINDOW_POOL(pool, s) {
        uint32_t each = PL_MIN(pages_for(tokens), pl_window_share(s->model.pools[pool].window));
        if (s->page_counts[pool] > 0) sequences = PL_MIN(sequences, all_shares(s, pool) / each);
    }
    return sequences;
}

uint32_t pl_plan_longest_context(const pl_plan *plan, uint32_t sequences) {
    const pl_settings *s = &plan->settings;
    uint32_t pages = sequences > pl_most_sequences(s) ? 0 : s->page_counts[PL_MAIN_POOL] / sequences;
    PL_FOR_EACH_WINDOW_POOL(pool, s) {
        if (s->page_counts[pool] > 0 &&
            all_shares(s, pool) / sequences < pl_window_share(s->model.pools[pool].window))
            pages = PL_MIN(pages, all_shares(s, pool) / sequences);
    }
    return PL_MIN(pages * PL_PAGE_TOKENS, s->max_model_len);
}

double pl_plan_slowdown(const pl_plan *plan) {
    double slowdown = 1;
    for (uint32_t r = 0; r < plan->settings.ranks; r++) {
        const pl_rank_plan *rank = &plan->ranks[r];
        if (rank->offloaded_bytes == 0) continue;
        double read_bytes = (double)rank->weights_bytes + (double)rank->kv_bytes + (double)rank->state_bytes +
                            (double)rank->offloaded_bytes;
        double copy_seconds = (double)rank->offloaded_bytes / pl_gpu_pcie_bandwidth(&rank->device);
        slowdown = fmax(slowdown, copy_seconds / (read_bytes / pl_gpu_memory_bandwidth(&rank->device)));
    }
    return slowdown;
}

bool pl_step_crowds_out_cache(const pl_plan *plan, const pl_plan *best) {
    bool enlarged = plan->settings.max_spans > PL_DEFAULT_GPU_MAX_NUM_SEQS ||
                    plan->settings.max_rows > PL_DEFAULT_GPU_MAX_NUM_BATCHED_TOKENS;
    return enlarged && plan->kv_tokens < best->kv_tokens - best->kv_tokens / 16;
}
