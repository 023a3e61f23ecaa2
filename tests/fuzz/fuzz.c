#include "tests/fuzz/fuzz.h"

#include <ctype.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"

static char folder[PATH_MAX / 2];
static bool noted, refused;
static char refusal[sizeof(pl_status) + 16];

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 2, FTW_DEPTH);
    remove(folder);
}

__attribute__((constructor)) static void prepare(void) {
    pl_log_configure((pl_log_style){PL_ERROR, PL_TEXT_LOG}, NULL);
    snprintf(folder, sizeof folder, "%s/plimsoll-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    PL_ASSERT(mkdtemp(folder));
    atexit(remove_folder);
}

const char *fuzz_path(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

pl_slice fuzz_take_line(pl_slice *input) {
    const char *end = memchr(input->data, '\n', input->size);
    pl_slice line = {input->data, end ? (size_t)(end - input->data) : input->size};
    size_t taken = line.size + (end != NULL);
    *input = (pl_slice){input->data + taken, input->size - taken};
    return line;
}

static void write_file(pl_slice contents) {
    pl_slice line = fuzz_take_line(&contents);
    char name[64] = "";
    for (size_t i = 0; i < PL_MIN(line.size, sizeof name - 1); i++)
        name[i] = (char)(isgraph((unsigned char)line.data[i]) && line.data[i] != '/' ? line.data[i] : '_');
    FILE *file = fopen(fuzz_path(name), "we");
    if (!file) return; /* such as ".." */
    PL_ASSERT(fwrite(contents.data, 1, contents.size, file) == contents.size && fclose(file) == 0);
}

const char *fuzz_folder(const uint8_t *data, size_t size) {
    static const char mark[] = "\n==FILE ";
    nftw(folder, remove_entry, 2, FTW_DEPTH);
    const char *end = (const char *)data + size, *next = memmem(data, size, mark, strlen(mark));
    while (next) {
        const char *start = next + strlen(mark);
        next = memmem(start, (size_t)(end - start), mark, strlen(mark));
        write_file((pl_slice){start, (size_t)((next ? next : end) - start)});
    }
    return folder;
}

void fuzz_note(bool accepted, const char *why) {
    if (!accepted && !refused) snprintf(refusal, sizeof refusal, "refused: %s", why);
    noted = true;
    refused |= !accepted;
}

const char *fuzz_take_outcome(void) {
    const char *outcome = refused ? refusal : noted ? "accepted" : "refused: no parser saw it";
    noted = refused = false;
    return outcome;
}

void fuzz_check_verdict(bool accepted, const pl_status *st) {
    fuzz_note(accepted, st->text);
    if (accepted ? st->code == PL_OK : st->code != PL_OK && st->code != PL_INTERNAL && *st->text) return;
    fprintf(stderr, "%s with code %d: %s\n", accepted ? "accepted" : "refused", (int)st->code, st->text);
    abort();
}
