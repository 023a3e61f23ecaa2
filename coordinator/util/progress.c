#include "coordinator/util/progress.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "common/base/wait.h"

enum { BAR_CELLS = 20 };

static pthread_mutex_t latest_lock = PTHREAD_MUTEX_INITIALIZER;
static pl_transfer latest[PL_TRANSFER_KINDS];

static void publish(const pl_progress *p) {
    pthread_mutex_lock(&latest_lock);
    latest[p->kind] = (pl_transfer){p->done_bytes, p->total_bytes};
    pthread_mutex_unlock(&latest_lock);
}

pl_transfer pl_transfer_read(pl_transfer_kind kind) {
    pthread_mutex_lock(&latest_lock);
    pl_transfer t = latest[kind];
    pthread_mutex_unlock(&latest_lock);
    return t;
}

pl_progress pl_progress_start(pl_transfer_kind kind, const char *label, size_t first_bytes,
                              size_t total_bytes) {
    pl_progress p = {
        .kind = kind, .first_bytes = first_bytes, .done_bytes = first_bytes, .total_bytes = total_bytes};
    p.start_ns = p.shown_ns = pl_now_ns();
    for (size_t i = 0; label[i] && i + 1 < sizeof p.label; i++)
        p.label[i] = iscntrl((unsigned char)label[i]) ? (char)'?' : label[i];
    publish(&p);
    return p;
}

static double bytes_per_second(const pl_progress *p) {
    return (double)pl_sub(p->done_bytes, p->first_bytes) / (pl_seconds_since(p->start_ns) + 1e-9);
}

void pl_progress_update(pl_progress *p, size_t done_bytes) {
    p->done_bytes = done_bytes;
    publish(p);
    int64_t waited_ns = pl_now_ns() - p->shown_ns;
    if (waited_ns < 100 * PL_MILLISECOND_NS || pl_log_settings().lowest > PL_INFO || p->total_bytes == 0)
        return;
    bool terminal = isatty(STDERR_FILENO) && pl_log_settings().format == PL_TEXT_LOG;
    if (!terminal && waited_ns < 5 * PL_SECOND_NS) return;
    p->shown_ns += waited_ns;

    double share = (double)done_bytes / (double)p->total_bytes;
    double rate = bytes_per_second(p);
    char figures[128];
    snprintf(figures, sizeof figures, "%3.0f%% of %s, %s/s, %.0f s left", 100 * share,
             pl_size_text(p->total_bytes).text, pl_size_text((size_t)rate).text,
             (double)pl_sub(p->total_bytes, done_bytes) / (rate + 1));
    if (!terminal) {
        pl_log(PL_INFO, "%s: %s", p->label, figures);
        return;
    }
    char bar[BAR_CELLS + 1] = {0};
    for (int i = 0; i < BAR_CELLS; i++) bar[i] = i + 1 <= share * BAR_CELLS ? '#' : '.';
    /* Wrapping is off while the line is drawn, or a narrow terminal would scroll with each update. */
    char line[sizeof p->label + sizeof bar + sizeof figures + 32];
    snprintf(line, sizeof line, "\r\033[?7l%s [%s] %s\033[K\033[?7h", p->label, bar, figures);
    pl_log_raw(line);
    p->bar_drawn = true;
}

void pl_progress_end(pl_progress *p) {
    if (p->bar_drawn) pl_log_raw("\r\033[K");
    if (p->done_bytes != p->total_bytes) return;
    pl_log(PL_INFO, "%s: %s in %.1f s (%s/s)", p->label, pl_size_text(p->total_bytes).text,
           pl_seconds_since(p->start_ns), pl_size_text((size_t)bytes_per_second(p)).text);
}
