#include "common/base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "common/base/log_queue.h"
#include "common/base/utf8.h"

#define MESSAGE_BYTES 2048
#define LINE_BYTES (5 * MESSAGE_BYTES + 160) /* enough if every byte is escaped */

static pl_log_style log_style = {PL_INFO, PL_TEXT_LOG};
static const char *log_source;

void pl_log_configure(pl_log_style style, const char *source) {
    log_style = style;
    log_source = source;
}

pl_log_style pl_log_settings(void) {
    return log_style;
}

static int begin_text(char *line, size_t size, pl_log_level level) {
    static const char *const labels[] = {"debug: ", "", "warning: ", "error: "};
    return snprintf(line, size, "plimsoll%s%.32s: %s", log_source ? " " : "", log_source ? log_source : "",
                    labels[level]);
}

static int begin_json(char *line, size_t size, pl_log_level level) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    struct timespec now;
    struct tm utc;
    char time[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(time, sizeof time, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    return snprintf(line, size,
                    "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"source\":\"%.32s\",\"message\":\"", time,
                    now.tv_nsec / 1000000, names[level], log_source ? log_source : "coordinator");
}

/* The length of the printable character that `text` starts with, or 0. A path need not be UTF-8. */
static size_t printable_length(const uint8_t *text) {
    size_t length = pl_utf8_size(text[0]);
    for (size_t i = 1; i < length; i++)
        if (!pl_utf8_may_follow(text[0], i, text[i])) return 0;
    bool is_control = text[0] < 0x20 || text[0] == 0x7F || (text[0] == 0xC2 && text[1] < 0xA0);
    return is_control ? 0 : length;
}

static size_t compose(char line[LINE_BYTES], pl_log_level level, const char *message) {
    bool json = log_style.format == PL_JSON_LOG;
    size_t used = (size_t)(json ? begin_json : begin_text)(line, LINE_BYTES, level);
    for (const unsigned char *c = (const unsigned char *)message; *c;) {
        size_t length = printable_length(c);
        if (json && (length == 0 || *c == '"' || *c == '\\')) line[used++] = '\\';
        if (length == 0) used += (size_t)snprintf(line + used, LINE_BYTES - used, "\\x%02x", *c++);
        while (length-- > 0) line[used++] = (char)*c++;
    }
    return used + (size_t)snprintf(line + used, LINE_BYTES - used, json ? "\"}\n" : "\n");
}

PL_PRINTF(2, 0) static void put(pl_log_level level, const char *format, va_list args) {
    char message[MESSAGE_BYTES], line[LINE_BYTES];
    vsnprintf(message, sizeof message, format, args);
    pl_log_queue_put(line, compose(line, level, message), level >= PL_WARNING);
}

void pl_log(pl_log_level level, const char *format, ...) {
    if (level < log_style.lowest) return;
    va_list args;
    va_start(args, format);
    put(level, format, args);
    va_end(args);
}

void pl_log_raw(const char *text) {
    pl_log_queue_put(text, strlen(text), false);
}

static size_t compose_drops(char line[LINE_BYTES], uint64_t lines) {
    char message[128];
    snprintf(message, sizeof message,
             "%" PRIu64 " lines of this log were dropped, since it was not read fast enough", lines);
    return compose(line, PL_WARNING, message);
}

static void report_drops(uint64_t lines) {
    char line[LINE_BYTES];
    pl_log_write(line, compose_drops(line, lines));
}

int pl_log_start_queue(void) {
    return pl_log_queue_start(report_drops);
}

void pl_log_fatal(const char *format, ...) {
    pl_log_flush();
    char line[LINE_BYTES];
    uint64_t dropped = pl_log_queue_discard();
    if (dropped > 0) pl_log_queue_put(line, compose_drops(line, dropped), true);
    va_list args;
    va_start(args, format);
    put(PL_ERROR, format, args);
    va_end(args);
    pl_log_flush();
}
