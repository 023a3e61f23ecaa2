/* http.c: fuzzes the HTTP routes. The input is a line with a path, and then a body to post there, or none for
 * a GET. Every response must be whole and well formed, and none may have the status 500. */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/api/http/server.h"
#include "coordinator/api/routes/routes.h"
#include "coordinator/net/address.h"
#include "tests/fuzz/frontend.h"
#include "tests/fuzz/fuzz.h"

static size_t keep(char *piece, size_t size, size_t count, void *body) {
    pl_buffer_append(body, piece, size * count);
    return size * count;
}

static bool is_json(pl_slice text) {
    /* A token may be NUL, and jansson takes none in a key. */
    for (char *nul; (nul = memmem(text.data, text.size, "u0000", strlen("u0000")));) nul[1] = 'F';
    json_t *tree = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, NULL);
    json_decref(tree);
    return tree != NULL;
}

static bool are_events(pl_slice text) {
    while (text.size > 0) {
        pl_slice line = fuzz_take_line(&text);
        size_t head = strlen("data: ");
        if (line.size == 0 || pl_slice_is(line, "data: [DONE]") ||
            pl_slice_starts_with(line, pl_slice_of("event: ")))
            continue;
        if (line.size < head || !is_json((pl_slice){line.data + head, line.size - head})) return false;
    }
    return true;
}

/* A response repeats its request's tools and metadata as they came, with any NaN or wide integer. */
static bool may_repeat_wide_numbers(pl_slice path, pl_slice request) {
    if (pl_slice_find(path, 0, pl_slice_of("responses")) == SIZE_MAX) return false;
    json_t *tree = json_loadb(request.data, request.size, JSON_ALLOW_NUL, NULL);
    json_decref(tree);
    return tree == NULL;
}

static void check_answer(CURL *curl, pl_slice path, pl_slice request, pl_slice body) {
    long status = 0;
    const char *type = NULL;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
    bool sound =
        !type || (strstr(type, "json") ? is_json(body) : !strstr(type, "event-stream") || are_events(body));
    fuzz_note(status == 200, body.data);
    if ((sound || may_repeat_wide_numbers(path, request)) && status != 500) return;
    fprintf(stderr, "%.*s gave %ld: %.*s\n", (int)path.size, path.data, status, (int)body.size, body.data);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static pl_http_server *server;
    static CURL *curl;
    if (!server) {
        PL_ASSERT(server =
                      pl_http_start(fuzz_frontend(), &pl_http_routes, (int32_t[]){0, -1}, &(pl_status){0}));
        curl = curl_easy_init();
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep);
    }
    pl_slice body = {(const char *)data, size}, path = fuzz_take_line(&body);
    pl_buffer url = {0}, answer = {0};
    pl_buffer_printf(&url, "http://%s/%.*s",
                     pl_address_text("127.0.0.1", pl_http_port(server, PL_MAIN_PORT)).text,
                     (int)PL_MIN(path.size, (size_t)200), path.data);
    curl_easy_setopt(curl, CURLOPT_URL, url.data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body.size);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data);
    if (body.size == 0) curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    CURLcode result = curl_easy_perform(curl);
    PL_ASSERT(result == CURLE_OK || result == CURLE_URL_MALFORMAT);
    if (result == CURLE_OK) check_answer(curl, path, body, pl_slice_of_buffer(&answer));
    pl_buffer_free(&url);
    pl_buffer_free(&answer);
    fuzz_await_idle();
    return 0;
}
