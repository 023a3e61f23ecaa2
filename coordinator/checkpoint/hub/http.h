/* http.h: the requests that a download makes, through libcurl, with redirects, time limits and retries.
 * The token goes to the endpoint alone: libcurl drops it when a redirect changes scheme, host or port. If
 * the hub rejects the token, as it does an expired one even for a public model, a request is tried without
 * it.
 *     pl_http *http = pl_http_open(token, true, st);
 *     pl_http_reply reply;
 *     if (pl_http_head(http, &(pl_http_file){name, commit, "config.json"}, &reply, st)) look at reply.status;
 *     pl_http_close(http);
 * It reads HF_ENDPOINT, HF_HUB_ETAG_TIMEOUT, HF_HUB_DOWNLOAD_TIMEOUT, CURL_CA_BUNDLE and SSL_CERT_FILE. */
#pragma once

#include <stddef.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/util/progress.h"

typedef struct pl_http pl_http;

typedef struct {
    const char *model, *revision, *name;
} pl_http_file;

/* The texts are as the server sent them: check them before use in a path. */
typedef struct {
    long status;         /* 200 for a file that is there, even if behind a redirect */
    char error_code[32]; /* "GatedRepo", "RevisionNotFound", "EntryNotFound", ... or empty */
    char commit[48];
    char etag[160];
    size_t bytes; /* SIZE_MAX if not stated */
} pl_http_reply;

/* `token` may be empty. `patient` retries a hub that has never answered; one that has is always retried. */
pl_http *pl_http_open(const char *token, bool patient, pl_status *st);
void pl_http_close(pl_http *http);
const char *pl_http_host(const pl_http *http); /* for messages */

/* False only if the hub gave no lasting answer: a refusal such as 404 is a reply. */
bool pl_http_head(pl_http *http, const pl_http_file *file, pl_http_reply *reply, pl_status *st);

/* The same for the hub's description of a revision, whose JSON is left in `text` if the status is 200. */
bool pl_http_list(pl_http *http, const char *model, const char *revision, pl_buffer *text,
                  pl_http_reply *reply, pl_status *st);

typedef struct {
    int fd;
    const char *path; /* for messages */
    size_t done_bytes, total_bytes;
    pl_progress *progress; /* advanced by what arrives; may be NULL */
} pl_http_sink;

/* Writes the file's bytes from `done_bytes` on, and succeeds only if they end at exactly `total_bytes`. */
bool pl_http_get(pl_http *http, const pl_http_file *file, pl_http_sink *sink, pl_status *st);

/* A variable's value, or NULL if it is unset or empty. */
const char *pl_http_variable(const char *name);
/* Whether huggingface_hub takes such a value, which may be NULL, for yes. */
bool pl_http_is_on(const char *value);
