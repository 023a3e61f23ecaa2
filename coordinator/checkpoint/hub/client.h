/* client.h: the hub's HTTP requests, made through libcurl with redirects, time limits and retries.
 * The token goes only to the endpoint: libcurl drops it when a redirect changes the scheme, host or port. The
 * hub rejects an expired token even for a public model, so a request whose token is rejected is tried again
 * without it.
 *     pl_hub_client *client = pl_hub_client_open(token, true, st);
 *     pl_hub_file file = {.model = name, .revision = commit, .name = "config.json"};
 *     pl_hub_reply reply;
 *     if (pl_hub_client_head(client, &file, &reply, st)) use(reply.status);
 *     pl_hub_client_close(client);
 * It reads HF_ENDPOINT, HF_HUB_ETAG_TIMEOUT, HF_HUB_DOWNLOAD_TIMEOUT, CURL_CA_BUNDLE, SSL_CERT_FILE and
 * REQUESTS_CA_BUNDLE. */
#pragma once

#include <stddef.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/util/progress.h"

typedef struct pl_hub_client pl_hub_client;

typedef struct {
    const char *model, *revision, *name;
} pl_hub_file;

/* The texts are as the server sent them: check them before use in a path. */
typedef struct {
    long status;         /* 200 for a file that is there, even if behind a redirect */
    char error_code[32]; /* "GatedRepo", "RevisionNotFound", "EntryNotFound", ... or empty */
    char commit[48];
    char etag[160];
    size_t bytes; /* SIZE_MAX if not stated */
} pl_hub_reply;

/* `token` may be empty. Without `retries_at_first`, a failed request is not retried until the hub has
 * answered once, so a caller that has a cached copy does not wait for a hub that is out of reach. */
pl_hub_client *pl_hub_client_open(const char *token, bool retries_at_first, pl_status *st);
void pl_hub_client_close(pl_hub_client *client);
const char *pl_hub_client_host(const pl_hub_client *client); /* for messages */

/* Fails only if the hub gave no definite answer. A refusal such as 404 is a success, with that status. */
bool pl_hub_client_head(pl_hub_client *client, const pl_hub_file *file, pl_hub_reply *reply, pl_status *st);

/* The same for the hub's description of a revision, whose JSON is left in `text` if the status is 200. */
bool pl_hub_client_list(pl_hub_client *client, const char *model, const char *revision, pl_buffer *text,
                        pl_hub_reply *reply, pl_status *st);

/* The file into which a download is written. */
typedef struct {
    int fd;
    const char *path; /* for messages */
    size_t done_bytes, total_bytes;
    pl_progress *progress; /* advanced by what arrives; may be NULL */
} pl_hub_target;

/* Writes the file's bytes from `done_bytes` on, and succeeds only if they end at exactly `total_bytes`. */
bool pl_hub_client_get(pl_hub_client *client, const pl_hub_file *file, pl_hub_target *target, pl_status *st);
