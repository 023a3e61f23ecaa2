#include "coordinator/machine/slurm.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"

static uint32_t read_variable(const char *name) {
    const char *text = getenv(name);
    return text ? (uint32_t)PL_MIN(strtoul(text, NULL, 10), UINT32_MAX) : 0;
}

pl_slurm_step pl_slurm_step_read(void) {
    const char *host_list = getenv("SLURM_STEP_NODELIST");
    if (!host_list) return (pl_slurm_step){0};
    return (pl_slurm_step){.job_id = read_variable("SLURM_JOB_ID"),
                           .step_id = read_variable("SLURM_STEP_ID"),
                           .task_count = read_variable("SLURM_STEP_NUM_TASKS"),
                           .host_count = read_variable("SLURM_STEP_NUM_NODES"),
                           .task = read_variable("SLURM_PROCID"),
                           .host_list = host_list};
}

bool pl_slurm_in_job(void) {
    return getenv("SLURM_JOB_ID") != NULL;
}

/* Counts the numbers in ranges such as "[01-03,07]", which start at `text`, and writes the one at `index` to
 * `number`. It returns 0 if they are malformed. */
static size_t read_ranges(const char *text, size_t index, char *number, size_t size) {
    size_t count = 0;
    for (char *end = NULL; isdigit((unsigned char)text[1]); text = end) {
        size_t first = strtoul(text + 1, &end, 10), last = first;
        int digits = (int)(end - text - 1);
        if (*end == '-') last = strtoul(end + 1, &end, 10);
        if (last < first) return 0;
        if (index >= count && index - count <= last - first)
            snprintf(number, size, "%0*zu", PL_MIN(digits, 20), first + (index - count));
        count = pl_add(count, pl_add(last - first, 1));
        if (*end != ',') return *end == ']' ? count : 0;
    }
    return 0;
}

/* Counts the names that the rest of an item of the list stands for, from `text` to the comma at `*end`. It
 * returns 0 if the item is malformed. */
static size_t count_names(const char *text, const char **end) {
    size_t count = 1;
    for (; count > 0 && *text && *text != ','; text++) {
        if (*text != '[') continue;
        count = pl_mul(count, read_ranges(text, SIZE_MAX, NULL, 0));
        if (count > 0) text = strchr(text, ']');
    }
    *end = text;
    return count;
}

bool pl_slurm_host_name(const char *list, uint32_t index, char *name, size_t size) {
    const char *end = NULL;
    size_t left = index;
    for (size_t count = count_names(list, &end); left >= count; count = count_names(list, &end)) {
        if (count == 0 || *end == '\0') return false;
        left -= count;
        list = end + 1;
    }
    size_t length = 0;
    for (const char *at = list; at < end && length < size; at++) {
        char piece[24] = {*at};
        if (*at == '[') {
            size_t later = count_names(strchr(at, ']'), &end);
            if (later == 0) return false;
            read_ranges(at, left / later, piece, sizeof piece);
            left %= later;
            at = strchr(at, ']');
        }
        length += (size_t)snprintf(name + length, size - length, "%s", piece);
    }
    return length > 0 && length < size;
}
