#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static pl_log_level lowest_level = PL_INFO;
static const char *log_source;

void pl_log_configure(pl_log_level lowest, const char *source) {
    lowest_level = lowest;
    log_source = source;
}

pl_log_level pl_log_lowest(void) {
    return lowest_level;
}

void pl_log(pl_log_level level, const char *format, ...) {
    static const char *const labels[] = {"debug: ", "", "warning: ", "error: "};
    if (level < lowest_level) return;

    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    char line[4 * sizeof message + 128];
    size_t used = (size_t)snprintf(line, sizeof line, "plimsoll%s%.32s: %s", log_source ? " " : "",
                                   log_source ? log_source : "", labels[level]);
    for (const char *c = message; *c; c++) {
        unsigned char byte = (unsigned char)*c;
        if (byte < 0x20 || byte == 0x7F) {
            used += (size_t)snprintf(line + used, sizeof line - used, "\\x%02x", byte);
        } else {
            line[used++] = *c;
        }
    }
    line[used++] = '\n';
    if (write(STDERR_FILENO, line, used) < 0) return; /* there is nowhere left to say so */
}
