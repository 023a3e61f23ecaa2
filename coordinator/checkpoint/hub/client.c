#include "coordinator/checkpoint/hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "coordinator/checkpoint/hub/environment.h"

enum {
    ATTEMPTS = 7,       /* in a row without progress: about 16 s of pauses */
    FIRST_ATTEMPTS = 3, /* a hub that has never answered is more likely out of reach than busy */
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_S = 310, /* the hub counts requests in windows of five minutes */
    LONGEST_TIMEOUT_S = 3600,
};

/* A large file is fetched in ranges, because the hub's CDN refuses to send more than 50 GB in one reply, and
 * some mirrors have a lower limit. */
#define RANGE_BYTES PL_GIB
#define LIST_MAX_BYTES (32 * PL_MIB)

struct pl_hub_client {
    CURL *curl;
    struct curl_slist *headers; /* the token's, and then `plain_headers` */
    struct curl_slist *plain_headers;
    bool sends_token;
    const char *endpoint;
    char host[256];
    size_t head_timeout_s, get_timeout_s;
    unsigned attempts;
    char error[CURL_ERROR_SIZE];
};

/* One attempt at a request. It is a HEAD if it has neither a `target` nor a `text`. */
typedef struct {
    pl_hub_target *target; /* takes a file's bytes */
    pl_buffer *text;       /* takes a list of files */
    size_t timeout_s;
    int64_t last_data_ns;
    pl_hub_reply reply;
    bool linked_etag, linked_size; /* a redirect gave these, so the final reply's are ignored */
    size_t retry_after_s;          /* SIZE_MAX if not stated */
    size_t position;               /* in the file, of the body's next byte */
    bool stopped_at_redirect;      /* it had all that a HEAD asks for */
    pl_status failure;             /* set only for a failure that a retry would repeat */
} attempt;

static size_t leading_number(const char *text) {
    return isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : SIZE_MAX;
}

/* Copies a header's value without the quotes and the weak prefix of an ETag. One that does not fit becomes
 * empty. */
static void copy_value(char *out, size_t capacity, const char *value) {
    if (strncmp(value, "W/", 2) == 0) value += 2;
    value += *value == '"';
    size_t length = strcspn(value, "\"\r\n");
    if (length >= capacity) length = 0;
    memcpy(out, value, length);
    out[length] = '\0';
}

/* Returns one of the numbers in a header such as `RateLimit: "resolvers";r=0;t=55`, or SIZE_MAX. */
static size_t header_parameter(const char *value, char letter) {
    for (const char *at = strchr(value, ';'); at; at = strchr(at, ';')) {
        at += strspn(at, "; ");
        if (at[0] == letter && at[1] == '=') return leading_number(at + 2);
    }
    return SIZE_MAX;
}

static void read_header(attempt *a, const char *name, const char *value) {
    pl_hub_reply *r = &a->reply;
    bool is_final = r->status / 100 == 2;
    bool linked_etag = strcasecmp(name, "x-linked-etag") == 0;
    /* A download is checked against the length of its own body, and not against what a redirect says. */
    bool linked_size = !a->target && strcasecmp(name, "x-linked-size") == 0;
    a->linked_etag |= linked_etag;
    a->linked_size |= linked_size;
    if (linked_etag || (is_final && !a->linked_etag && strcasecmp(name, "etag") == 0))
        copy_value(r->etag, sizeof r->etag, value);
    if (linked_size || (is_final && !a->linked_size && strcasecmp(name, "content-length") == 0))
        r->bytes = leading_number(value);
    if (strcasecmp(name, "x-repo-commit") == 0) copy_value(r->commit, sizeof r->commit, value);
    if (strcasecmp(name, "x-error-code") == 0) copy_value(r->error_code, sizeof r->error_code, value);
    if (strcasecmp(name, "retry-after") == 0) a->retry_after_s = leading_number(value);
    if (r->status == 429 && strcasecmp(name, "ratelimit") == 0 && header_parameter(value, 'r') == 0)
        a->retry_after_s = pl_add(header_parameter(value, 't'), 1); /* the seconds left are rounded */
    if (r->status == 206 && strcasecmp(name, "content-range") == 0)
        a->position = leading_number(value + strcspn(value, "0123456789"));
}

static size_t on_header(char *data, size_t size, size_t count, void *context) {
    attempt *a = context;
    a->last_data_ns = pl_now_ns();
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)PL_MIN(size * count, sizeof line - 1), data);
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        a->reply.status = strtol(line + strcspn(line, " "), NULL, 10);
        a->position = a->reply.status == 206 ? SIZE_MAX : 0; /* a server may ignore the range */
    } else if (colon) {
        *colon = '\0';
        read_header(a, line, colon + 1 + strspn(colon + 1, " \t"));
    } else if (!a->target && !a->text && a->reply.status / 100 == 3 && a->linked_etag && a->linked_size &&
               *a->reply.commit) {
        a->stopped_at_redirect = true; /* the signed URL that it leads to may refuse a HEAD */
        return 0;
    }
    return size * count;
}

/* What has arrived may be anything, such as a proxy's own page, so no later run must resume from it. */
static bool discard_body(attempt *a) {
    if (ftruncate(a->target->fd, 0) != 0)
        return pl_fail(&a->failure, PL_IO, "%s is damaged; delete it", a->target->path);
    return pl_fail(&a->failure, PL_IO,
                   "the server announced %zu bytes but sent others; check any proxy in between",
                   a->target->total_bytes);
}

static bool write_body(attempt *a, const char *data, size_t bytes) {
    pl_hub_target *t = a->target;
    if (a->position > t->done_bytes || pl_add(a->position, bytes) > t->total_bytes) return discard_body(a);
    for (size_t written = 0; written < bytes;) {
        ssize_t count = pwrite(t->fd, data + written, bytes - written, (off_t)(a->position + written));
        if (count < 0 && errno != EINTR)
            return pl_fail(&a->failure, PL_IO, "cannot write %s: %s; free some space, or use --download-dir",
                           t->path, strerror(errno));
        if (count > 0) written += (size_t)count;
    }
    a->position += bytes;
    size_t new_bytes = pl_sub(a->position, t->done_bytes);
    t->done_bytes += new_bytes;
    if (t->progress) pl_progress_update(t->progress, t->progress->done_bytes + new_bytes);
    return true;
}

static bool append_text(attempt *a, const char *data, size_t bytes) {
    if (a->text->size + bytes > LIST_MAX_BYTES)
        return pl_fail(&a->failure, PL_IO, "it is over %s; check HF_ENDPOINT and any proxy",
                       pl_size_text(LIST_MAX_BYTES).text);
    pl_buffer_append(a->text, data, bytes);
    a->last_data_ns = pl_now_ns();
    return !a->text->failed || pl_fail_memory(&a->failure);
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    attempt *a = context;
    if (a->reply.status / 100 != 2) return 0;
    if (!a->target) return a->text && append_text(a, data, size * count) ? size * count : 0;
    if (a->reply.status == 200 && a->reply.bytes != SIZE_MAX && a->reply.bytes != a->target->total_bytes) {
        pl_fail(&a->failure, PL_IO,
                "the server announced %zu bytes but offers %zu; check any proxy in between",
                a->target->total_bytes, a->reply.bytes);
        return 0;
    }
    bool ok = write_body(a, data, size * count);
    a->last_data_ns = pl_now_ns();
    return ok ? size * count : 0;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const attempt *a = context;
    return pl_seconds_since(a->last_data_ns) > (double)a->timeout_s;
}

static void ask_for_range(pl_hub_client *c, const pl_hub_target *target) {
    char range[48] = "";
    if (target && target->total_bytes > RANGE_BYTES) {
        snprintf(range, sizeof range, "%zu-%zu", target->done_bytes,
                 PL_MIN(target->done_bytes + RANGE_BYTES, target->total_bytes) - 1);
    } else if (target && target->done_bytes > 0) {
        snprintf(range, sizeof range, "%zu-", target->done_bytes);
    }
    curl_easy_setopt(c->curl, CURLOPT_RANGE, *range ? range : NULL);
}

static CURLcode perform(pl_hub_client *c, attempt *a) {
    ask_for_range(c, a->target);
    if (a->text) pl_buffer_truncate(a->text, 0);
    curl_easy_setopt(c->curl, CURLOPT_HTTPHEADER, c->sends_token ? c->headers : c->plain_headers);
    curl_easy_setopt(c->curl, a->target || a->text ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(c->curl, CURLOPT_HEADERDATA, a);
    curl_easy_setopt(c->curl, CURLOPT_WRITEDATA, a);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFODATA, a);
    a->last_data_ns = pl_now_ns();
    CURLcode code = curl_easy_perform(c->curl);
    if (a->stopped_at_redirect) a->reply.status = 200;
    if (code == CURLE_OK && a->target && a->reply.status == 200 && a->position != a->target->total_bytes)
        discard_body(a);
    return a->stopped_at_redirect || a->reply.status >= 400 ? CURLE_OK : code;
}

static bool is_transient(long status) {
    return status == 408 || status == 429 || status >= 500;
}

/* Returns whether an attempt failed or is incomplete, and if so writes why in `cause`. */
static bool attempt_failed(const pl_hub_client *c, const attempt *a, CURLcode code, char *cause,
                           size_t capacity) {
    if (code == CURLE_ABORTED_BY_CALLBACK)
        snprintf(cause, capacity, "nothing arrived for %zu s", a->timeout_s);
    else if (code != CURLE_OK)
        snprintf(cause, capacity, "%s", *c->error ? c->error : curl_easy_strerror(code));
    else if (is_transient(a->reply.status) || (a->target && a->reply.status >= 300))
        snprintf(cause, capacity, "HTTP status %ld", a->reply.status);
    else if (a->target && a->target->done_bytes < a->target->total_bytes)
        snprintf(cause, capacity, "only %zu of %zu bytes arrived", a->target->done_bytes,
                 a->target->total_bytes);
    else
        return false;
    return true;
}

/* Returns NULL if a retry may help. */
static const char *permanent_failure_remedy(CURLcode code, long status) {
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return "point CURL_CA_BUNDLE at the certificates that your network uses";
    if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_TOO_MANY_REDIRECTS)
        return "check HF_ENDPOINT and any proxy";
    return code == CURLE_OK && status >= 300 && !is_transient(status) ? "check HF_TOKEN and any proxy" : NULL;
}

static void pause_before_retry(const attempt *a, unsigned failures, const char *name, const char *cause) {
    size_t ms = (size_t)FIRST_PAUSE_MS << (failures - 1);
    if (a->retry_after_s != SIZE_MAX) ms = PL_MIN(a->retry_after_s, LONGEST_PAUSE_S) * 1000;
    pl_log(PL_INFO, "%s: %s; trying again in %.3g s", name, cause, (double)ms / 1000);
    nanosleep(&(struct timespec){.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000) * 1000000},
              NULL);
}

static void append_escaped(pl_buffer *url, const char *text, const char *kept) {
    for (const char *c = text; *c; c++)
        pl_buffer_printf(url, isalnum((unsigned char)*c) || strchr(kept, *c) ? "%c" : "%%%02X",
                         (unsigned char)*c);
}

static bool set_url(pl_hub_client *c, const pl_hub_file *file, bool is_list, pl_status *st) {
    pl_buffer url = {0};
    pl_buffer_append_text(&url, c->endpoint);
    while (url.size > 0 && url.data[url.size - 1] == '/') pl_buffer_truncate(&url, url.size - 1);
    pl_buffer_printf(&url, is_list ? "/api/models/%s/revision/" : "/%s/resolve/", file->model);
    append_escaped(&url, file->revision, "-._");
    if (!is_list) {
        pl_buffer_append_text(&url, "/");
        append_escaped(&url, file->name, "-._/");
    }
    bool ok = !url.failed && curl_easy_setopt(c->curl, CURLOPT_URL, url.data) == CURLE_OK;
    pl_buffer_free(&url);
    return ok || pl_fail_memory(st);
}

/* If the hub rejects the token, this tries without it. If that works, the token is not sent again. */
static CURLcode perform_with_fallback(pl_hub_client *c, attempt *a) {
    attempt anonymous = *a;
    CURLcode code = perform(c, a);
    if (a->reply.status != 401 || !c->sends_token) return code;
    c->sends_token = false;
    CURLcode anonymous_code = perform(c, &anonymous);
    long status = anonymous.reply.status;
    if (status / 100 == 2 || strcmp(anonymous.reply.error_code, "EntryNotFound") == 0) {
        pl_log(PL_WARNING,
               "%s rejects your token, so this public model is fetched without it; renew it with "
               "`hf auth login`, or unset HF_TOKEN",
               c->host);
    } else {
        c->sends_token = true;
        if (status != 0 && !is_transient(status)) return code;
    }
    *a = anonymous;
    return anonymous_code;
}

static bool request(pl_hub_client *c, const pl_hub_file *file, pl_hub_target *target, pl_buffer *text,
                    pl_hub_reply *reply, pl_status *st) {
    if (!set_url(c, file, text != NULL, st)) return false;
    for (unsigned failures = 1;; failures++) {
        size_t before_bytes = target ? target->done_bytes : 0;
        attempt a = {.target = target,
                     .text = text,
                     .timeout_s = target ? c->get_timeout_s : c->head_timeout_s,
                     .reply.bytes = SIZE_MAX,
                     .retry_after_s = SIZE_MAX};
        CURLcode code = perform_with_fallback(c, &a);
        *reply = a.reply;
        char cause[CURL_ERROR_SIZE];
        if (a.failure.code != PL_OK) return pl_fail(st, PL_IO, "%s: %s", file->name, a.failure.text);
        if (!attempt_failed(c, &a, code, cause, sizeof cause)) break;

        bool advanced = target && target->done_bytes > before_bytes;
        if (advanced && code == CURLE_OK) { /* a range arrived whole, so the next is due at once */
            failures = 0;
            continue;
        }
        if (advanced) failures = 1;
        const char *remedy = permanent_failure_remedy(code, a.reply.status);
        if (remedy || failures >= c->attempts)
            return pl_fail(st, PL_IO, "cannot get %s of %s from %s: %s; %s", file->name, file->model, c->host,
                           cause, remedy ? remedy : "check the network, then run again to resume");
        pause_before_retry(&a, failures, file->name, cause);
    }
    c->attempts = ATTEMPTS;
    return true;
}

bool pl_hub_client_head(pl_hub_client *client, const pl_hub_file *file, pl_hub_reply *reply, pl_status *st) {
    return request(client, file, NULL, NULL, reply, st);
}

bool pl_hub_client_list(pl_hub_client *client, const char *model, const char *revision, pl_buffer *text,
                        pl_hub_reply *reply, pl_status *st) {
    const pl_hub_file list = {.model = model, .revision = revision, .name = "the list of files"};
    return request(client, &list, NULL, text, reply, st);
}

bool pl_hub_client_get(pl_hub_client *client, const pl_hub_file *file, pl_hub_target *target, pl_status *st) {
    return target->done_bytes == target->total_bytes ||
           request(client, file, target, NULL, &(pl_hub_reply){0}, st);
}

static bool read_timeout(const char *variable, size_t *seconds, pl_status *st) {
    const char *text = pl_hub_variable(variable);
    if (!text) return true;
    *seconds = PL_MIN(leading_number(text), LONGEST_TIMEOUT_S);
    return (text[strspn(text, "0123456789")] == '\0' && *seconds > 0) ||
           pl_fail(st, PL_INVALID, "%s is \"%.40s\"; set it to a whole number of seconds", variable, text);
}

static bool read_endpoint(pl_hub_client *c, pl_status *st) {
    c->endpoint = pl_hub_variable("HF_ENDPOINT");
    if (!c->endpoint) c->endpoint = "https://huggingface.co";
    bool secure = strncasecmp(c->endpoint, "https://", 8) == 0;
    if (!secure && strncasecmp(c->endpoint, "http://", 7) != 0)
        return pl_fail(st, PL_INVALID,
                       "HF_ENDPOINT must start with https:// or http://; correct it, or unset it");
    curl_easy_setopt(c->curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    const char *at = strrchr(c->endpoint, '@'); /* keeps a password out of messages */
    const char *host = at ? at + 1 : strstr(c->endpoint, "//") + 2;
    snprintf(c->host, sizeof c->host, "%.*s", (int)strcspn(host, "/"), host);
    return true;
}

/* Returns NULL if libcurl's default will do. A bundled libcurl knows only where the system that built it
 * keeps certificates, so the usual places are tried too. */
static const char *find_certificates(CURL *curl) {
    static const char *const variables[] = {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < PL_COUNT(variables); i++)
        if (pl_hub_variable(variables[i])) return pl_hub_variable(variables[i]);
    char *built_in = NULL;
    curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
    if (!built_in || access(built_in, R_OK) == 0) return NULL;
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    for (size_t i = 0; i < PL_COUNT(usual); i++)
        if (access(usual[i], R_OK) == 0) return usual[i];
    return NULL;
}

static bool configure(pl_hub_client *c, const char *token, pl_status *st) {
    const char *certificates = find_certificates(c->curl);
    if (certificates) curl_easy_setopt(c->curl, CURLOPT_CAINFO, certificates);
    curl_easy_setopt(c->curl, CURLOPT_USERAGENT, "plimsoll");
    curl_easy_setopt(c->curl, CURLOPT_NOSIGNAL, 1L); /* other threads are running */
    curl_easy_setopt(c->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(c->curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(c->curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(c->curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(c->curl, CURLOPT_ERRORBUFFER, c->error);
    curl_easy_setopt(c->curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(c->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(c->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(c->curl, CURLOPT_NOPROGRESS, 0L);

    pl_buffer line = {0};
    pl_buffer_printf(&line, "Authorization: Bearer %s", token);
    c->headers = line.failed ? NULL : curl_slist_append(NULL, line.data);
    pl_buffer_free(&line);
    /* Unless told so, a server may compress, and then its sizes and ranges are not the file's. */
    bool ok = c->headers && curl_slist_append(c->headers, "Accept-Encoding: identity");
    c->plain_headers = ok ? c->headers->next : NULL;
    c->sends_token = *token != '\0';
    return ok || pl_fail_memory(st);
}

pl_hub_client *pl_hub_client_open(const char *token, bool retries_at_first, pl_status *st) {
    pl_hub_client *c = malloc(sizeof *c);
    if (!c) {
        pl_fail_memory(st);
        return NULL;
    }
    *c = (pl_hub_client){.curl = curl_easy_init(),
                         .head_timeout_s = 10,
                         .get_timeout_s = 30,
                         .attempts = retries_at_first ? FIRST_ATTEMPTS : 1};
    if ((c->curl || pl_fail_memory(st)) && read_endpoint(c, st) && configure(c, token, st) &&
        read_timeout("HF_HUB_ETAG_TIMEOUT", &c->head_timeout_s, st) &&
        read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &c->get_timeout_s, st))
        return c;
    pl_hub_client_close(c);
    return NULL;
}

void pl_hub_client_close(pl_hub_client *client) {
    if (!client) return;
    if (client->curl)
        curl_easy_setopt(client->curl, CURLOPT_NOPROGRESS, 1L); /* the callback's data is gone */
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    free(client);
}

const char *pl_hub_client_host(const pl_hub_client *client) {
    return client->host;
}
