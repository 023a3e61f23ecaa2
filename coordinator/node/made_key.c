/* made_key.c: a key for a server that would otherwise be open. Logs travel, and a job's output is often there
 * for all to read, so the key goes only into a file of the owner's, and the log says which. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "coordinator/net/address.h"
#include "coordinator/options/options.h"
#include "coordinator/util/small_file.h"

#define RANDOM_BYTES 32
#define REMEDY                                                                                               \
    "give a key in PLIMSOLL_API_KEY, another file in --make-api-key, or --allow-keyless to let anyone call"

/* On a cluster's node even loopback is shared with other people's jobs. */
static bool others_could_call(const pl_options *o) {
    bool guarded = o->api_keys.count > 0 || o->api_key_file || o->authorities_file;
    return !guarded && (getenv("SLURM_JOB_ID") || !pl_address_is_loopback(o->host));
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
    if (ftruncate(fd, 0) == 0) errno = cause; /* or the next start would take part of a key for a key */
    return false;
}

/* In a shared folder someone else may have put the file there first, with a key that they know. */
static bool fill_if_empty(int fd, const char *path, bool *made, pl_status *st) {
    struct stat info;
    flock(fd,
          LOCK_EX); /* against servers that start together on one volume; not every file system has locks */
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

/* The demonstration calls the server, and needs a key in hand. */
static bool take_first_key(pl_options *o, pl_status *st) {
    if (!pl_file_read_text(o->made_key_file, PL_MIB, &o->made_key, st)) return false;
    char *rest = NULL, *line = o->made_key.data ? strtok_r(o->made_key.data, "\r\n", &rest) : NULL;
    while (line && is_blank_or_comment(line)) line = strtok_r(NULL, "\r\n", &rest);
    if (line) o->api_keys = (pl_name_list){1, {line}};
    return true;
}

bool pl_options_make_key(pl_options *o, pl_status *st) {
    const char *path = o->made_key_file;
    if (!path || o->allows_keyless || !others_could_call(o)) return true;
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return fail_to_keep(path, st);
    bool made = false, ok = fill_if_empty(fd, path, &made, st);
    close(fd);
    if (!ok) return false;
    pl_log(made ? PL_WARNING : PL_INFO,
           "no API key was given, so callers need the one that %s in %s; --allow-keyless lets anyone call",
           made ? "has just been made and put" : "is kept", path);
    o->api_key_file = path;
    return !o->demo || take_first_key(o, st);
}
