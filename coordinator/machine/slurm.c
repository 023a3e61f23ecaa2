/* slurm.c: reads Slurm's variables, and expands its lists of hosts. A list has items between commas, and an
 * item has any number of ranges in brackets: "rack[1-2]n[7,9]" stands for rack1n7, rack1n9, rack2n7 and
 * rack2n9. */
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

/* Writes the name at `index` among those of the item from `item` to `end`. */
static bool expand_item(const char *item, const char *end, size_t index, char *name, size_t size) {
    size_t length = 0;
    for (const char *at = item; at < end && length < size; at++) {
        char piece[24] = {*at};
        if (*at == '[') {
            /* The last range varies fastest, so each number here stands for all the names of the rest. */
            size_t names_per_number = count_names(strchr(at, ']'), &end);
            if (names_per_number == 0) return false;
            read_ranges(at, index / names_per_number, piece, sizeof piece);
            index %= names_per_number;
            at = strchr(at, ']');
        }
        length += (size_t)snprintf(name + length, size - length, "%s", piece);
    }
    return length > 0 && length < size;
}

bool pl_slurm_host_name(const char *list, uint32_t index, char *name, size_t size) {
    size_t left = index;
    for (const char *item = list, *end = NULL;; item = end + 1) {
        size_t count = count_names(item, &end);
        if (left < count) return expand_item(item, end, left, name, size);
        if (count == 0 || *end == '\0') return false;
        left -= count;
    }
}
