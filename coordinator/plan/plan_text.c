/* plan_text.c: draws each rank's memory, and lists the host's parts and the capacity or suggestions. */
#include "coordinator/plan/plan_text.h"

#include <stdio.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/plan/caches.h"
#include "coordinator/util/printable.h"

enum { BAR_COLUMNS = 64 };

static void write_row(pl_buffer *out, char mark, const char *name, size_t bytes, const char *note) {
    pl_buffer_printf(out, "  %c %-17s%11s%s%s\n", mark, name, pl_size_text(bytes).text, *note ? "   " : "",
                     note);
}

static size_t needed_bytes(const pl_rank_plan *rank) {
    return pl_add(rank->total_bytes, rank->reserve_bytes);
}

/* The bar spans the budget. When the need is larger it spans that, and a line shows where the budget ends. */
static void write_bar(pl_buffer *out, const pl_rank_plan *rank) {
    const size_t parts[] = {rank->weights_bytes, rank->kv_bytes, rank->state_bytes, rank->workspace_bytes,
                            rank->reserve_bytes};
    double columns_per_byte = BAR_COLUMNS / (double)PL_MAX(rank->budget_bytes, needed_bytes(rank)), bytes = 0;
    char bar[BAR_COLUMNS + 1] = {0};
    memset(bar, '.', BAR_COLUMNS);
    for (size_t i = 0, column = 0; i < PL_COUNT(parts); i++)
        for (bytes += (double)parts[i];
             column < BAR_COLUMNS && (double)column + 0.5 < bytes * columns_per_byte;)
            bar[column++] = "#=~+-"[i];
    if (needed_bytes(rank) > rank->budget_bytes)
        bar[PL_MIN((size_t)((double)rank->budget_bytes * columns_per_byte), (size_t)BAR_COLUMNS - 1)] = '|';
    pl_buffer_printf(out, "  [%s]\n", bar);
}

static bool reserve_is_measured(const pl_planner *p, uint32_t rank) {
    return p->hardware->measured[p->devices.ordinals[rank]] && !pl_budget_was_set(p->config);
}

static void write_rank(pl_buffer *out, const pl_planner *p, const pl_plan *plan, uint32_t first,
                       uint32_t last) {
    const pl_rank_plan *rank = &plan->ranks[first];
    const pl_settings *s = &plan->settings;
    char note[96];
    pl_buffer_printf(out, first == last ? "\nRank %u" : "\nRanks %u", first);
    if (first < last) pl_buffer_printf(out, " to %u, each", last);
    pl_buffer_printf(out, ": %s", rank->device.name);
    if (s->device == PL_CPU)
        pl_buffer_printf(out, ", %u thread%s", rank->threads, rank->threads == 1 ? "" : "s");
    pl_buffer_printf(out, ", budget %s\n", pl_size_text(rank->budget_bytes).text);
    write_bar(out, rank);

    pl_codings_name codings = pl_name_codings(&s->codings, &s->model);
    pl_axis heads = pl_model_axis_size(&s->model, PL_HEADS_AXIS) ? PL_HEADS_AXIS : PL_RECURRENT_HEADS_AXIS;
    snprintf(note, sizeof note, "%s, %u of %u heads", *codings.text ? codings.text : pl_dtype_name(s->dtype),
             pl_shard_axis_size(&s->model, &rank->shard, heads), pl_model_axis_size(&s->model, heads));
    write_row(out, '#', "weights", rank->weights_bytes, note);
    snprintf(note, sizeof note, "%s, %zu tokens", pl_dtype_name(s->kv_dtype), plan->kv_tokens);
    write_row(out, '=', "KV cache", rank->kv_bytes, note);
    for (uint32_t pool = 0; pool < s->model.pool_count; pool++)
        if (s->model.pools[pool].keeps == PL_KEEPS_WINDOW && s->page_counts[pool] > 0)
            pl_buffer_printf(out, "%35s%u of %u layers keep a window of %u, and hold %u tokens\n", "",
                             pl_pool_layers(&s->model, pool), s->model.layer_count,
                             s->model.pools[pool].window, s->page_counts[pool] * PL_PAGE_TOKENS);
    snprintf(note, sizeof note, "%u slots, for %u of %u layers", s->page_counts[PL_STATE_POOL],
             pl_pool_layers(&s->model, PL_STATE_POOL), s->model.layer_count);
    if (pl_model_has_state(&s->model)) write_row(out, '~', "recurrent state", rank->state_bytes, note);
    for (size_t i = 0; i < PL_MAX_WORKSPACES && rank->workspaces[i].name; i++)
        write_row(out, '+', rank->workspaces[i].name, rank->workspaces[i].bytes, "");
    if (s->device == PL_CUDA)
        write_row(out, '-', "reserve", rank->reserve_bytes,
                  reserve_is_measured(p, first) ? "measured: CUDA, NCCL and other programs, plus a margin"
                                                : "estimated: CUDA and NCCL, plus a margin");
    if (needed_bytes(rank) <= rank->budget_bytes) {
        write_row(out, '.', "free", rank->budget_bytes - needed_bytes(rank), "");
    } else {
        write_row(out, '|', "short by", needed_bytes(rank) - rank->budget_bytes, "");
    }
    snprintf(note, sizeof note, "%s of %u layers and weights of %u, out of %u",
             pl_model_has_state(&s->model) ? "caches" : "KV", s->offloaded_kv_layers,
             s->offloaded_weight_layers, s->model.layer_count);
    if (rank->offloaded_bytes > 0) write_row(out, ' ', "on the host", rank->offloaded_bytes, note);
}

static bool print_alike(const pl_model *m, const pl_rank_plan *a, const pl_rank_plan *b) {
    return strcmp(a->device.name, b->device.name) == 0 && a->threads == b->threads &&
           pl_shard_axis_size(m, &a->shard, PL_HEADS_AXIS) ==
               pl_shard_axis_size(m, &b->shard, PL_HEADS_AXIS) &&
           a->total_bytes == b->total_bytes && a->budget_bytes == b->budget_bytes &&
           a->reserve_bytes == b->reserve_bytes;
}

static size_t host_needed_bytes(const pl_plan *plan) {
    size_t need = plan->host_bytes;
    for (uint32_t r = 0; r < plan->settings.ranks && plan->settings.device == PL_CPU; r++)
        need = pl_add(need, plan->ranks[r].total_bytes);
    return need;
}

/* Only the first host has clients, so only its memory is broken down. */
static void write_first_host_parts(pl_buffer *out, const pl_planner *p, const pl_plan *plan) {
    const pl_client_limits *limits = &p->limits;
    char notes[PL_HOST_PART_COUNT][80] = {[PL_SOCKETS_PART] = "the kernel's, for those and the backlog"};
    snprintf(notes[PL_QUEUE_PART], sizeof *notes, "%u requests in %s", limits->max_queued_requests,
             pl_size_text(limits->max_queued_bytes).text);
    snprintf(notes[PL_MESSAGES_PART], sizeof *notes, "requests of up to %s, and large replies",
             pl_size_text(limits->max_request_bytes).text);
    snprintf(notes[PL_CONNECTIONS_PART], sizeof *notes, "%u HTTP, %u gRPC, %u for metrics%s",
             limits->max_connections[PL_MAIN_PORT], limits->max_connections[PL_GRPC_PORT],
             limits->max_connections[PL_METRICS_PORT], p->config->clients.tls ? ", with TLS" : "");
    pl_host_parts parts = pl_planner_host_parts(p, plan, &plan->hosts[0]);
    for (size_t i = 0; i < PL_HOST_PART_COUNT; i++)
        if (parts.bytes[i] > 0) write_row(out, ' ', pl_host_part_names[i], parts.bytes[i], notes[i]);

    uint32_t idle_seconds = p->config->clients.idle_seconds;
    if (limits->scale < PL_FULL_SCALE)
        pl_buffer_printf(out,
                         "  Bounds that were left open have %u%% of their defaults, for lack of memory.\n",
                         (100 * limits->scale + PL_FULL_SCALE / 2) / PL_FULL_SCALE);
    if (limits->short_of_descriptors) {
        pl_buffer_printf(out, "  Connections are cut to the limit of %zu descriptors; they could use %u.\n",
                         p->descriptor_limit, limits->wanted_descriptors);
    } else {
        pl_buffer_printf(out, "  It opens up to %u descriptors.\n", limits->wanted_descriptors);
    }
    pl_buffer_printf(out,
                     "  A client has %u s for its handshake, and %u s to send a request or to read on.\n",
                     PL_MIN(PL_GREETING_SECONDS, idle_seconds), idle_seconds);
}

static void write_host(pl_buffer *out, const pl_planner *p, const pl_plan *plan) {
    const pl_memory_limit *host = &p->hardware->memory;
    pl_buffer_printf(out, "\nHost RAM: at most %s", pl_size_text(host_needed_bytes(plan)).text);
    if (plan->settings.device == PL_CPU)
        pl_buffer_printf(out, ", of which %s is outside the ranks' blocks",
                         pl_size_text(plan->host_bytes).text);
    pl_buffer_append_text(out, "\n");
    if (p->config->serves_clients) write_first_host_parts(out, p, plan);
    pl_buffer_printf(out, "  Weights stream through a ring of %s.\n", pl_size_text(p->staging_bytes).text);
    if (host->available_bytes == SIZE_MAX) return;
    pl_buffer_printf(out, "  %s is available, by ", pl_size_text(host->available_bytes).text);
    pl_append_printable(out, host->source, strlen(host->source));
    pl_buffer_append_text(out, ".\n");
}

static void write_hosts(pl_buffer *out, const pl_planner *p, const pl_plan *plan) {
    pl_buffer_printf(out, "\nHost RAM, with a ring of %s on each for the weights:\n",
                     pl_size_text(p->staging_bytes).text);
    for (uint32_t h = 0; h < plan->host_count; h++) {
        const pl_host_plan *host = &plan->hosts[h];
        const char *name = p->hardware->hosts[h].name.text;
        size_t available = p->request.host_available_bytes[h];
        pl_buffer_printf(out, *name ? "  host %u (%s)" : "  host %u", h, name);
        pl_buffer_printf(out, host->ranks > 1 ? ", ranks %u to %u" : ", rank %u", host->first_rank,
                         host->first_rank + host->ranks - 1);
        pl_buffer_printf(out, ": at most %s", pl_size_text(host->bytes).text);
        if (available != SIZE_MAX)
            pl_buffer_printf(out, ", and %s is available", pl_size_text(available).text);
        pl_buffer_append_text(out, "\n");
        if (h == 0 && p->config->serves_clients) write_first_host_parts(out, p, plan);
    }
}

static void write_capacity(pl_buffer *out, const pl_planner *p, const pl_plan *plan) {
    const pl_settings *s = &plan->settings;
    pl_buffer_printf(out, "\nIt fits, with a context of %u tokens", s->max_model_len);
    if (!p->config->max_model_len && s->max_model_len < s->model.max_positions)
        pl_buffer_printf(out, " (shortened from the model's %u to fit)", s->model.max_positions);
    pl_buffer_printf(out, ".\n  A step takes up to %u tokens from up to %u sequences.\n", s->max_rows,
                     s->max_spans);
    if (pl_model_has_state(&s->model))
        pl_buffer_printf(out,
                         "  A sequence's state takes a slot of %s, and the free slots keep saved states.\n",
                         pl_size_text(pl_pool_page_bytes(plan, PL_STATE_POOL)).text);
    if (s->offloaded_kv_layers > 0)
        pl_buffer_printf(
            out, "  Offload makes decoding up to %.1f times slower (an estimate, with the cache full).\n",
            pl_plan_slowdown(plan));
    pl_buffer_append_text(out, "  Requests at once:");
    for (uint32_t n = 0; (n = pl_next_reported_size(n, PL_LEAST_REPORTED_TOKENS, s->max_model_len));)
        pl_buffer_printf(out, " %u of %u tokens%s", pl_plan_concurrency(plan, n), n,
                         n < s->max_model_len ? "," : ".\n");
    pl_buffer_append_text(out, "  Longest context:");
    for (uint32_t n = 0; (n = pl_next_reported_size(n, 1, pl_most_sequences(s)));)
        pl_buffer_printf(out, " %u at batch %u%s", pl_plan_longest_context(plan, n), n,
                         n < pl_most_sequences(s) ? "," : ".\n");
}

static void write_suggestions(pl_buffer *out, const pl_plan *plan) {
    pl_buffer_printf(out, "\nIt does not fit with a context of %u tokens: %s more is needed.\n",
                     plan->settings.max_model_len, pl_size_text(plan->shortfall_bytes).text);
    if (plan->suggestion_count > 0) pl_buffer_append_text(out, "Each of these was planned, and fits:\n");
    int width = 0;
    for (uint32_t i = 0; i < plan->suggestion_count; i++)
        width = PL_MAX(width, (int)strlen(plan->suggestions[i].flags));
    for (uint32_t i = 0; i < plan->suggestion_count; i++)
        pl_buffer_printf(out, "  %-*s   %s\n", width, plan->suggestions[i].flags,
                         plan->suggestions[i].effect);
}

void pl_plan_write_text(const pl_planner *p, const pl_plan *plan, pl_buffer *out) {
    const char *name = p->config->model_name;
    double parameters = (double)pl_model_parameters(&plan->settings.model);
    pl_buffer_append_text(out, "Memory plan for ");
    pl_append_printable(out, name, strlen(name));
    pl_buffer_printf(out, ": %s, %.3g %s parameters\n", p->model->family->architectures[0],
                     parameters / (parameters < 999.5e6 ? 1e6 : 1e9),
                     parameters < 999.5e6 ? "million" : "billion");
    for (uint32_t first = 0, last = 0; first < plan->settings.ranks; first = ++last) {
        while (last + 1 < plan->settings.ranks &&
               print_alike(&plan->settings.model, &plan->ranks[first], &plan->ranks[last + 1]))
            last++;
        write_rank(out, p, plan, first, last);
    }
    (plan->host_count > 1 ? write_hosts : write_host)(out, p, plan);
    if (plan->fits) {
        write_capacity(out, p, plan);
    } else {
        write_suggestions(out, plan);
    }
}

bool pl_plan_fail_no_fit(const pl_planner *p, const pl_plan *plan, pl_status *st) {
    char remedy[256] = "use a smaller model, or more memory";
    if (plan->suggestion_count > 0)
        snprintf(remedy, sizeof remedy, "it fits with %s", plan->suggestions[0].flags);
    const pl_hardware *hw = p->hardware;
    uint32_t h = plan->short_host;
    if (plan->short_rank < 0 && plan->host_count > 1)
        return pl_fail(st, PL_NO_FIT, "the model does not fit: host %u (%s) needs %s of RAM and has %s; %s",
                       h, hw->hosts[h].name.text, pl_size_text(plan->hosts[h].bytes).text,
                       pl_size_text(p->request.host_available_bytes[h]).text, remedy);
    if (plan->short_rank < 0)
        return pl_fail(st, PL_NO_FIT,
                       "the model does not fit: it needs %s of host memory, and %s is available by %s; %s",
                       pl_size_text(host_needed_bytes(plan)).text,
                       pl_size_text(hw->memory.available_bytes).text, hw->memory.source, remedy);

    const pl_rank_plan *rank = &plan->ranks[plan->short_rank];
    uint32_t id = p->devices.ordinals[plan->short_rank];
    char device[160] = "CPU", free_now[64] = "";
    if (plan->settings.device == PL_CUDA)
        snprintf(device, sizeof device, "device %u, %s", pl_planner_device_id(p, (uint32_t)plan->short_rank),
                 rank->device.name);
    if (hw->measured[id])
        snprintf(free_now, sizeof free_now, " (%s of the device is free)",
                 pl_size_text(hw->free_bytes[id]).text);
    return pl_fail(
        st, PL_NO_FIT, "the model does not fit: rank %d (%s) needs %s and has %s%s, so it is short by %s; %s",
        (int)plan->short_rank, device, pl_size_text(needed_bytes(rank)).text,
        pl_size_text(rank->budget_bytes).text, free_now, pl_size_text(plan->shortfall_bytes).text, remedy);
}
