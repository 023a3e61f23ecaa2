/* generated_key.c: makes the key's file, and checks that no other user can read it. */
#include "coordinator/node/generated_key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "coordinator/machine/slurm.h"
#include "coordinator/net/address.h"
#include "coordinator/util/small_file.h"

#define RANDOM_BYTES 32
#define REMEDY                                                                                               \
    "give a key in PLIMSOLL_API_KEY, another file in --make-api-key, or --allow-keyless to let anyone call"

/* In a Slurm job even the loopback address is shared with other people's jobs. */
static bool others_could_call(const pl_api_config *config) {
    const pl_access_options *access = &config->access;
    bool guarded = access->key_count > 0 || access->key_file || access->authorities_file;
    return !guarded && (pl_slurm_in_job() || !pl_address_is_loopback(config->host));
}

static bool fail_to_keep(const char *path, pl_status *st) {
    return pl_fail(st, PL_INVALID, "no API key was given, and one cannot be kept in %s: %s; " REMEDY, path,
                   errno == ELOOP ? "it is a link" : strerror(errno));
}

static bool write_key(int fd) {
    uint8_t random[RANDOM_BYTES];
    char line[2 * sizeof random + 1];
    if (getrandom(random, sizeof random, 0) != sizeof random) return false;
    for (size_t i = 0; i < sizeof random; i++) snprintf(line + 2 * i, 3, "%02x", random[i]);
    line[sizeof line - 1] = '\n';
    errno = ENOSPC; /* what a short write means */
    if (write(fd, line, sizeof line) == sizeof line && fsync(fd) == 0) return true;
    int cause = errno;
    /* The next start must not accept the part that was written as a whole key. */
    if (ftruncate(fd, 0) == 0) errno = cause;
    return false;
}

/* In a shared folder someone else may have put the file there first, with a key that they know. */
static bool fill_if_empty(int fd, const char *path, bool *made, pl_status *st) {
    struct stat info;
    /* Servers may start together on one volume. Not every file system has locks, so a failure is ignored. */
    flock(fd, LOCK_EX);
    if (fstat(fd, &info) != 0) return fail_to_keep(path, st);
    if (!S_ISREG(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & (S_IRWXG | S_IRWXO)))
        return pl_fail(st, PL_INVALID,
                       "%s is not a file that only this user can read, so a key in it is no secret; delete "
                       "it, or " REMEDY,
                       path);
    *made = info.st_size == 0;
    return !*made || write_key(fd) || fail_to_keep(path, st);
}

static bool is_blank_or_comment(const char *line) {
    char first = line[strspn(line, " \t")];
    return first == '\0' || first == '#';
}

static bool take_first_key(const char *path, pl_generated_key *key, pl_access_options *access,
                           pl_status *st) {
    if (!pl_file_read_text(path, PL_MIB, &key->file, st)) return false;
    char *rest = NULL, *line = key->file.data ? strtok_r(key->file.data, "\r\n", &rest) : NULL;
    while (line && is_blank_or_comment(line)) line = strtok_r(NULL, "\r\n", &rest);
    key->first_key = line;
    access->keys = &key->first_key;
    access->key_count = line != NULL;
    return true;
}

bool pl_generated_key_add(const char *path, pl_generated_key *key, pl_api_config *config, pl_status *st) {
    if (config->allows_keyless || !others_could_call(config)) return true;
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return fail_to_keep(path, st);
    bool made = false, ok = fill_if_empty(fd, path, &made, st);
    close(fd);
    if (!ok) return false;
    pl_log(made ? PL_WARNING : PL_INFO,
           "no API key was given, so callers need the one that %s in %s; --allow-keyless lets anyone call",
           made ? "has just been made and put" : "is kept", path);
    config->access.key_file = path;
    return !config->calls_itself || take_first_key(path, key, &config->access, st);
}
