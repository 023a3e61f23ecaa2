#include "coordinator/checkpoint/hub/http.h"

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

enum {
    ATTEMPTS = 7,       /* in a row without progress: about 16 s of pauses */
    FIRST_ATTEMPTS = 3, /* a hub that has never answered is more likely out of reach than busy */
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_S = 310, /* the hub counts requests in windows of five minutes */
    LONGEST_TIMEOUT_S = 3600,
};

/* The hub's network refuses to send more than 50 GB in one reply, and some mirrors' refuse less. */
#define RANGE_BYTES PL_GIB
#define LIST_MAX_BYTES (32 * PL_MIB)

struct pl_http {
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

/* One attempt at a request. */
typedef struct {
    pl_http_sink *sink; /* where a file's bytes go, */
    pl_buffer *text;    /* or where a list goes; a request with neither is a HEAD */
    size_t timeout_s;
    int64_t heard_ns;
    pl_http_reply reply;
    bool linked_etag, linked_size; /* a redirect described the file, and outranks what follows it */
    size_t retry_after_s;          /* SIZE_MAX if not stated */
    size_t position;               /* in the file, of the body's next byte */
    bool described;                /* stopped at a redirect that told all */
    pl_status failure;             /* one that another attempt would not mend */
} exchange;

const char *pl_http_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool pl_http_is_on(const char *value) {
    static const char *const yes[] = {"1", "on", "true", "yes"};
    for (size_t i = 0; value && i < PL_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0) return true;
    return false;
}

static size_t leading_number(const char *text) {
    return isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : SIZE_MAX;
}

static void copy_value(char *out, size_t capacity, const char *value) {
    if (strncmp(value, "W/", 2) == 0) value += 2;
    value += *value == '"';
    size_t length = strcspn(value, "\"\r\n");
    if (length >= capacity) length = 0;
    memcpy(out, value, length);
    out[length] = '\0';
}

/* One of the numbers in a header such as `RateLimit: "resolvers";r=0;t=55`, or SIZE_MAX. */
static size_t parameter(const char *value, char letter) {
    for (const char *at = strchr(value, ';'); at; at = strchr(at, ';')) {
        at += strspn(at, "; ");
        if (at[0] == letter && at[1] == '=') return leading_number(at + 2);
    }
    return SIZE_MAX;
}

static void note_header(exchange *x, const char *name, const char *value) {
    pl_http_reply *r = &x->reply;
    bool final = r->status / 100 == 2;
    bool linked_etag = strcasecmp(name, "x-linked-etag") == 0;
    bool linked_size = !x->sink && strcasecmp(name, "x-linked-size") == 0; /* a body answers for itself */
    x->linked_etag |= linked_etag;
    x->linked_size |= linked_size;
    if (linked_etag || (final && !x->linked_etag && strcasecmp(name, "etag") == 0))
        copy_value(r->etag, sizeof r->etag, value);
    if (linked_size || (final && !x->linked_size && strcasecmp(name, "content-length") == 0))
        r->bytes = leading_number(value);
    if (strcasecmp(name, "x-repo-commit") == 0) copy_value(r->commit, sizeof r->commit, value);
    if (strcasecmp(name, "x-error-code") == 0) copy_value(r->error_code, sizeof r->error_code, value);
    if (strcasecmp(name, "retry-after") == 0) x->retry_after_s = leading_number(value);
    if (r->status == 429 && strcasecmp(name, "ratelimit") == 0 && parameter(value, 'r') == 0)
        x->retry_after_s = pl_add(parameter(value, 't'), 1); /* the seconds left are rounded */
    if (r->status == 206 && strcasecmp(name, "content-range") == 0)
        x->position = leading_number(value + strcspn(value, "0123456789"));
}

static size_t on_header(char *data, size_t size, size_t count, void *context) {
    exchange *x = context;
    x->heard_ns = pl_now_ns();
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)PL_MIN(size * count, sizeof line - 1), data);
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        x->reply.status = strtol(line + strcspn(line, " "), NULL, 10);
        x->position = x->reply.status == 206 ? SIZE_MAX : 0; /* a server may ignore the range */
    } else if (colon) {
        *colon = '\0';
        note_header(x, line, colon + 1 + strspn(colon + 1, " \t"));
    } else if (!x->sink && !x->text && x->reply.status / 100 == 3 && x->linked_etag && x->linked_size &&
               *x->reply.commit) {
        x->described = true; /* the signed address that follows need not answer HEAD */
        return 0;
    }
    return size * count;
}

/* What has arrived may be anything, such as a proxy's own page, so no later run must resume from it. */
static bool disown_body(exchange *x) {
    if (ftruncate(x->sink->fd, 0) != 0)
        return pl_fail(&x->failure, PL_IO, "%s is damaged; delete it", x->sink->path);
    return pl_fail(&x->failure, PL_IO,
                   "the server announced %zu bytes but sent others; check any proxy in between",
                   x->sink->total_bytes);
}

static bool write_body(exchange *x, const char *data, size_t bytes) {
    pl_http_sink *s = x->sink;
    if (x->position > s->done_bytes || pl_add(x->position, bytes) > s->total_bytes) return disown_body(x);
    for (size_t written = 0; written < bytes;) {
        ssize_t count = pwrite(s->fd, data + written, bytes - written, (off_t)(x->position + written));
        if (count < 0 && errno != EINTR)
            return pl_fail(&x->failure, PL_IO, "cannot write %s: %s; free some space, or use --download-dir",
                           s->path, strerror(errno));
        if (count > 0) written += (size_t)count;
    }
    x->position += bytes;
    size_t new_bytes = pl_sub(x->position, s->done_bytes);
    s->done_bytes += new_bytes;
    if (s->progress) pl_progress_update(s->progress, s->progress->done_bytes + new_bytes);
    return true;
}

static bool keep_text(exchange *x, const char *data, size_t bytes) {
    if (x->text->size + bytes > LIST_MAX_BYTES)
        return pl_fail(&x->failure, PL_IO, "it is over %s; check HF_ENDPOINT and any proxy",
                       pl_size_text(LIST_MAX_BYTES).text);
    pl_buffer_append(x->text, data, bytes);
    x->heard_ns = pl_now_ns();
    return !x->text->failed || pl_fail_memory(&x->failure);
}

static size_t on_body(char *data, size_t size, size_t count, void *context) {
    exchange *x = context;
    if (x->reply.status / 100 != 2) return 0;
    if (!x->sink) return x->text && keep_text(x, data, size * count) ? size * count : 0;
    if (x->reply.status == 200 && x->reply.bytes != SIZE_MAX && x->reply.bytes != x->sink->total_bytes) {
        pl_fail(&x->failure, PL_IO,
                "the server announced %zu bytes but offers %zu; check any proxy in between",
                x->sink->total_bytes, x->reply.bytes);
        return 0;
    }
    bool ok = write_body(x, data, size * count);
    x->heard_ns = pl_now_ns();
    return ok ? size * count : 0;
}

static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent) {
    (void)to_get, (void)got, (void)to_send, (void)sent;
    const exchange *x = context;
    return pl_seconds_since(x->heard_ns) > (double)x->timeout_s;
}

static void ask_for_range(pl_http *h, const pl_http_sink *sink) {
    char range[48] = "";
    if (sink && sink->total_bytes > RANGE_BYTES) {
        snprintf(range, sizeof range, "%zu-%zu", sink->done_bytes,
                 PL_MIN(sink->done_bytes + RANGE_BYTES, sink->total_bytes) - 1);
    } else if (sink && sink->done_bytes > 0) {
        snprintf(range, sizeof range, "%zu-", sink->done_bytes);
    }
    curl_easy_setopt(h->curl, CURLOPT_RANGE, *range ? range : NULL);
}

static CURLcode perform(pl_http *h, exchange *x) {
    ask_for_range(h, x->sink);
    if (x->text) pl_buffer_truncate(x->text, 0);
    curl_easy_setopt(h->curl, CURLOPT_HTTPHEADER, h->sends_token ? h->headers : h->plain_headers);
    curl_easy_setopt(h->curl, x->sink || x->text ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(h->curl, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, x);
    curl_easy_setopt(h->curl, CURLOPT_XFERINFODATA, x);
    x->heard_ns = pl_now_ns();
    CURLcode code = curl_easy_perform(h->curl);
    if (x->described) x->reply.status = 200;
    if (code == CURLE_OK && x->sink && x->reply.status == 200 && x->position != x->sink->total_bytes)
        disown_body(x);
    return x->described || x->reply.status >= 400 ? CURLE_OK : code;
}

static bool may_pass(long status) {
    return status == 408 || status == 429 || status >= 500;
}

/* Says in `cause` why an attempt fell short, or returns false if it did not. */
static bool fell_short(const pl_http *h, const exchange *x, CURLcode code, char *cause, size_t capacity) {
    if (code == CURLE_ABORTED_BY_CALLBACK)
        snprintf(cause, capacity, "nothing arrived for %zu s", x->timeout_s);
    else if (code != CURLE_OK)
        snprintf(cause, capacity, "%s", *h->error ? h->error : curl_easy_strerror(code));
    else if (may_pass(x->reply.status) || (x->sink && x->reply.status >= 300))
        snprintf(cause, capacity, "HTTP status %ld", x->reply.status);
    else if (x->sink && x->sink->done_bytes < x->sink->total_bytes)
        snprintf(cause, capacity, "only %zu of %zu bytes arrived", x->sink->done_bytes, x->sink->total_bytes);
    else
        return false;
    return true;
}

/* The remedy for a failure that another attempt would only repeat, or NULL. */
static const char *lasting_remedy(CURLcode code, long status) {
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return "point CURL_CA_BUNDLE at the certificates that your network uses";
    if (code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_TOO_MANY_REDIRECTS)
        return "check HF_ENDPOINT and any proxy";
    return code == CURLE_OK && status >= 300 && !may_pass(status) ? "check HF_TOKEN and any proxy" : NULL;
}

static void pause_before_retry(const exchange *x, unsigned failures, const char *name, const char *cause) {
    size_t ms = (size_t)FIRST_PAUSE_MS << (failures - 1);
    if (x->retry_after_s != SIZE_MAX) ms = PL_MIN(x->retry_after_s, LONGEST_PAUSE_S) * 1000;
    pl_log(PL_INFO, "%s: %s; trying again in %.3g s", name, cause, (double)ms / 1000);
    nanosleep(&(struct timespec){.tv_sec = (time_t)(ms / 1000), .tv_nsec = (long)(ms % 1000) * 1000000},
              NULL);
}

static void append_escaped(pl_buffer *url, const char *text, const char *kept) {
    for (const char *c = text; *c; c++)
        pl_buffer_printf(url, isalnum((unsigned char)*c) || strchr(kept, *c) ? "%c" : "%%%02X",
                         (unsigned char)*c);
}

static bool aim_at(pl_http *h, const pl_http_file *file, bool lists, pl_status *st) {
    pl_buffer url = {0};
    pl_buffer_append_text(&url, h->endpoint);
    while (url.size > 0 && url.data[url.size - 1] == '/') pl_buffer_truncate(&url, url.size - 1);
    pl_buffer_printf(&url, lists ? "/api/models/%s/revision/" : "/%s/resolve/", file->model);
    append_escaped(&url, file->revision, "-._");
    if (!lists) {
        pl_buffer_append_text(&url, "/");
        append_escaped(&url, file->name, "-._/");
    }
    bool ok = !url.failed && curl_easy_setopt(h->curl, CURLOPT_URL, url.data) == CURLE_OK;
    pl_buffer_free(&url);
    return ok || pl_fail_memory(st);
}

/* Gives up the token for good if the hub rejects it, but answers without it. */
static CURLcode perform_as_allowed(pl_http *h, exchange *x) {
    exchange anonymous = *x;
    CURLcode code = perform(h, x);
    if (x->reply.status != 401 || !h->sends_token) return code;
    h->sends_token = false;
    CURLcode anonymous_code = perform(h, &anonymous);
    long status = anonymous.reply.status;
    if (status / 100 == 2 || strcmp(anonymous.reply.error_code, "EntryNotFound") == 0) {
        pl_log(PL_WARNING,
               "%s rejects your token, so this public model is fetched without it; renew it with "
               "`hf auth login`, or unset HF_TOKEN",
               h->host);
    } else {
        h->sends_token = true;
        if (status != 0 && !may_pass(status)) return code;
    }
    *x = anonymous;
    return anonymous_code;
}

static bool request(pl_http *h, const pl_http_file *file, pl_http_sink *sink, pl_buffer *text,
                    pl_http_reply *reply, pl_status *st) {
    if (!aim_at(h, file, text != NULL, st)) return false;
    for (unsigned failures = 1;; failures++) {
        size_t before_bytes = sink ? sink->done_bytes : 0;
        exchange x = {.sink = sink,
                      .text = text,
                      .timeout_s = sink ? h->get_timeout_s : h->head_timeout_s,
                      .reply.bytes = SIZE_MAX,
                      .retry_after_s = SIZE_MAX};
        CURLcode code = perform_as_allowed(h, &x);
        *reply = x.reply;
        char cause[CURL_ERROR_SIZE];
        if (x.failure.code != PL_OK) return pl_fail(st, PL_IO, "%s: %s", file->name, x.failure.text);
        if (!fell_short(h, &x, code, cause, sizeof cause)) break;

        bool advanced = sink && sink->done_bytes > before_bytes;
        if (advanced && code == CURLE_OK) { /* a range arrived whole, so the next is due at once */
            failures = 0;
            continue;
        }
        if (advanced) failures = 1;
        const char *remedy = lasting_remedy(code, x.reply.status);
        if (remedy || failures >= h->attempts)
            return pl_fail(st, PL_IO, "cannot get %s of %s from %s: %s; %s", file->name, file->model, h->host,
                           cause, remedy ? remedy : "check the network, then run again to resume");
        pause_before_retry(&x, failures, file->name, cause);
    }
    h->attempts = ATTEMPTS;
    return true;
}

bool pl_http_head(pl_http *http, const pl_http_file *file, pl_http_reply *reply, pl_status *st) {
    return request(http, file, NULL, NULL, reply, st);
}

bool pl_http_list(pl_http *http, const char *model, const char *revision, pl_buffer *text,
                  pl_http_reply *reply, pl_status *st) {
    const pl_http_file list = {.model = model, .revision = revision, .name = "the list of files"};
    return request(http, &list, NULL, text, reply, st);
}

bool pl_http_get(pl_http *http, const pl_http_file *file, pl_http_sink *sink, pl_status *st) {
    return sink->done_bytes == sink->total_bytes || request(http, file, sink, NULL, &(pl_http_reply){0}, st);
}

static bool read_timeout(const char *variable, size_t *seconds, pl_status *st) {
    const char *text = pl_http_variable(variable);
    if (!text) return true;
    *seconds = PL_MIN(leading_number(text), LONGEST_TIMEOUT_S);
    return (text[strspn(text, "0123456789")] == '\0' && *seconds > 0) ||
           pl_fail(st, PL_INVALID, "%s is \"%.40s\"; set it to a whole number of seconds", variable, text);
}

static bool read_endpoint(pl_http *h, pl_status *st) {
    h->endpoint = pl_http_variable("HF_ENDPOINT");
    if (!h->endpoint) h->endpoint = "https://huggingface.co";
    bool secure = strncasecmp(h->endpoint, "https://", 8) == 0;
    if (!secure && strncasecmp(h->endpoint, "http://", 7) != 0)
        return pl_fail(st, PL_INVALID,
                       "HF_ENDPOINT must start with https:// or http://; correct it, or unset it");
    curl_easy_setopt(h->curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    const char *at = strrchr(h->endpoint, '@'); /* keeps a password out of messages */
    const char *host = at ? at + 1 : strstr(h->endpoint, "//") + 2;
    snprintf(h->host, sizeof h->host, "%.*s", (int)strcspn(host, "/"), host);
    return true;
}

/* A bundled libcurl knows only where the system that built it keeps its certificates. */
static const char *find_certificates(CURL *curl) {
    static const char *const variables[] = {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < PL_COUNT(variables); i++)
        if (pl_http_variable(variables[i])) return pl_http_variable(variables[i]);
    char *built_in = NULL;
    curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
    if (!built_in || access(built_in, R_OK) == 0) return NULL;
    static const char *const usual[] = {"/etc/ssl/certs/ca-certificates.crt",
                                        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    for (size_t i = 0; i < PL_COUNT(usual); i++)
        if (access(usual[i], R_OK) == 0) return usual[i];
    return NULL;
}

static bool configure(pl_http *h, const char *token, pl_status *st) {
    const char *certificates = find_certificates(h->curl);
    if (certificates) curl_easy_setopt(h->curl, CURLOPT_CAINFO, certificates);
    curl_easy_setopt(h->curl, CURLOPT_USERAGENT, "plimsoll");
    curl_easy_setopt(h->curl, CURLOPT_NOSIGNAL, 1L); /* other threads are running */
    curl_easy_setopt(h->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h->curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(h->curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(h->curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(h->curl, CURLOPT_ERRORBUFFER, h->error);
    curl_easy_setopt(h->curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(h->curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(h->curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(h->curl, CURLOPT_NOPROGRESS, 0L);

    pl_buffer line = {0};
    pl_buffer_printf(&line, "Authorization: Bearer %s", token);
    h->headers = line.failed ? NULL : curl_slist_append(NULL, line.data);
    pl_buffer_free(&line);
    /* Unless told so, a server may compress, and then its sizes and ranges are not the file's. */
    bool ok = h->headers && curl_slist_append(h->headers, "Accept-Encoding: identity");
    h->plain_headers = ok ? h->headers->next : NULL;
    h->sends_token = *token != '\0';
    return ok || pl_fail_memory(st);
}

pl_http *pl_http_open(const char *token, bool patient, pl_status *st) {
    pl_http *h = malloc(sizeof *h);
    if (!h) {
        pl_fail_memory(st);
        return NULL;
    }
    *h = (pl_http){.curl = curl_easy_init(),
                   .head_timeout_s = 10,
                   .get_timeout_s = 30,
                   .attempts = patient ? FIRST_ATTEMPTS : 1};
    if ((h->curl || pl_fail_memory(st)) && read_endpoint(h, st) && configure(h, token, st) &&
        read_timeout("HF_HUB_ETAG_TIMEOUT", &h->head_timeout_s, st) &&
        read_timeout("HF_HUB_DOWNLOAD_TIMEOUT", &h->get_timeout_s, st))
        return h;
    pl_http_close(h);
    return NULL;
}

void pl_http_close(pl_http *http) {
    if (!http) return;
    if (http->curl) curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 1L); /* its last exchange is gone */
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->headers);
    free(http);
}

const char *pl_http_host(const pl_http *http) {
    return http->host;
}
