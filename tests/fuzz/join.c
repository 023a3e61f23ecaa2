/* join.c: fuzzes what the leader receives from other hosts, and the steps that a follower receives. The first
 * byte chooses what the rest of the input is:
 *   'S'  a packed step;
 *   'M'  a step's packed masks;
 *   'F'  the frames of a stranger, who does not have the secret;
 *   'H'  a host with the secret. The input gives its offer up to the second GPU, the locations of two GPUs,
 *        and then a message, as a byte for its kind and a body. Whatever the input does not reach is zeros.
 */
#include <poll.h>
#include <sys/socket.h>

#include "common/base/wait.h"
#include "common/step/slot.h"
#include "coordinator/cluster/remote_ranks.h"
#include "coordinator/net/link.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use.h"

#define ADDRESS "127.0.0.1"

static pl_hosts *hosts;
static pl_net *joiners;

static void take(pl_slice *input, void *to, size_t bytes) {
    bytes = PL_MIN(bytes, input->size);
    memcpy(to, input->data, bytes);
    *input = (pl_slice){input->data + bytes, input->size - bytes};
}

static void await(const pl_connection *c, bool writing) {
    poll(&(struct pollfd){.fd = c->fd, .events = writing ? POLLOUT : POLLIN}, 1, -1);
}

/* Anyone can get as far as TLS. */
static void call_as_stranger(pl_slice input) {
    struct sockaddr_in first = {
        .sin_family = AF_INET, .sin_port = htons(hosts->config.port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct addrinfo address = {
        .ai_family = AF_INET, .ai_addr = (struct sockaddr *)&first, .ai_addrlen = sizeof first};
    pl_connection c = {0};
    pl_status st = {0};
    PL_ASSERT(pl_connection_dial(&c, &joiners->credentials, ADDRESS, &address, &st));
    do await(&c, c.writes_next);
    while (pl_connection_secure(&c, &st) == PL_WOULD_BLOCK);
    PL_ASSERT(st.code == PL_OK);
    for (size_t sent = 0; pl_connection_send(&c, input.data, input.size, &sent) == PL_WOULD_BLOCK;)
        await(&c, true);
    shutdown(c.fd, SHUT_WR);
    uint32_t answer[2 * sizeof(pl_status)] = {0};
    size_t heard = 0;
    while (pl_connection_receive(&c, answer, sizeof answer, &heard, &st) == PL_WOULD_BLOCK) await(&c, false);
    pl_connection_close(&c);
    PL_ASSERT(heard == 0 || answer[0] == PL_CLOSE_FRAME);
    fuzz_note(false, "a stranger may not join");
}

static void plan_with(const pl_offer *offer) {
    static pl_hardware hardware;
    static pl_source source;
    static pl_config config;
    static const char model[] =
        "\n==FILE config.json\n{\"model_type\": \"gpt2\", \"n_embd\": 64, \"n_head\": 4, "
        "\"n_layer\": 1, \"n_positions\": 64, \"vocab_size\": 64}";
    pl_options o = pl_options_defaults(PL_PLAN_COMMAND);
    o.model = "the model";
    pl_status st = {0};
    if (!config.family)
        PL_ASSERT(pl_source_find(fuzz_folder((const uint8_t *)model, strlen(model)), PL_NEED_CONFIG,
                                 &(pl_source_options){0}, &source, &st) &&
                  pl_config_read(&source, &config, &st));
    o.gpus = "T4";
    o.ranks = 2 + offer->gpu_count / 2;
    PL_ASSERT(fuzz_survey(&o, &hardware, &st));
    if (pl_hardware_add_host(&hardware, offer, &st)) fuzz_plan(&o, &config, &hardware);
}

static void send_to_leader(pl_link *link, pl_slice input) {
    static const size_t sizes[] = {[PL_REPLY_MESSAGE] = sizeof(pl_host_reply),
                                   [PL_HEARTBEAT_MESSAGE] = sizeof(pl_heartbeat),
                                   [PL_FAILURE_MESSAGE] = sizeof(pl_status),
                                   [PL_STEP_MESSAGE] = 1};
    uint8_t kind = 0, body[sizeof(pl_host_reply) + sizeof(pl_status)] = {0};
    take(&input, &kind, 1);
    take(&input, body, sizeof body);
    if (kind == 0) return;
    pl_link_send(link, kind, body, kind < PL_COUNT(sizes) ? sizes[kind] : input.size % 9);
    while (!pl_link_peek(hosts->members[1].link, &(pl_link_message){0})) pl_net_wait(hosts->net, PL_FOREVER);
    static const pl_plan plan = {.host_count = 2, .hosts[1] = {.first_rank = 1, .ranks = 2}};
    pl_remote_ranks remote = {.hosts = hosts, .plan = &plan, .followers[1].owes_reply = true};
    pl_remote_ranks_hooks(&remote).watcher.on_wake(&remote, &(pl_status){0});
}

static bool has_links(pl_net *net) {
    pthread_mutex_lock(&net->lock);
    bool linked = !TAILQ_EMPTY(&net->links);
    pthread_mutex_unlock(&net->lock);
    return linked;
}

static void await_offer(void) {
    pthread_mutex_lock(&hosts->net->lock);
    pl_link *link = TAILQ_FIRST(&hosts->net->links); /* the only one */
    pthread_mutex_unlock(&hosts->net->lock);
    while (!pl_link_peek(link, &(pl_link_message){0}))
        pl_net_wait(hosts->net, pl_now_ns() + PL_MILLISECOND_NS);
}

static void offer_and_send(pl_link *link, pl_slice input) {
    static pl_offer offer;
    memset(&offer, 0, sizeof offer);
    take(&input, &offer, offsetof(pl_offer, gpus[2]));
    take(&input, offer.locations, 2 * sizeof *offer.locations);
    pl_link_send(link, PL_OFFER_MESSAGE, &offer, sizeof offer);
    hosts->members[1].is_planned = false;
    await_offer();
    pl_status st = {0};
    fuzz_note(pl_hosts_gather(hosts, &st), st.text);
    if (st.code != PL_OK) return;
    plan_with(&hosts->members[1].offer);
    send_to_leader(link, input);
}

static void join(pl_slice input) {
    pl_status st = {0};
    pl_link *link = pl_net_dial(joiners, ADDRESS, hosts->config.port, &st);
    PL_ASSERT(link);
    while (pl_link_state_of(link, &st) == PL_LINK_OPENING) pl_net_wait(joiners, PL_FOREVER);
    PL_ASSERT(st.code == PL_OK);
    offer_and_send(link, input);
    pl_hosts_dismiss(hosts, &st);
    pl_link_close(link, PL_LINK_DISMISSED, &st);
}

static const pl_settings step_settings = {
    .model.vocab = 100, .max_rows = 8, .max_spans = 2, .max_model_len = 64, .page_counts = {4, 4}};

static pl_batch *empty_batch(void) {
    static pl_step_slot slot;
    static _Alignas(4096) char memory[PL_MIB];
    if (!slot.header)
        PL_ASSERT(pl_step_slot_carve(pl_step_limit(&step_settings), step_settings.model.vocab, memory,
                                     &slot) <= sizeof memory);
    return &slot.batch;
}

static void expect_same(pl_buffer *packed, pl_slice input) {
    PL_ASSERT(packed->size == input.size && memcmp(packed->data, input.data, input.size) == 0);
    pl_buffer_free(packed);
}

static void unpack_step(pl_slice input) {
    pl_batch *batch = empty_batch();
    bool whole = pl_step_unpack(pl_step_limit(&step_settings), input.data, input.size, batch);
    fuzz_note(whole, "the step cannot be unpacked");
    if (!whole) return;
    PL_ASSERT(batch->header.masks <= step_settings.max_spans);
    pl_buffer again = {0};
    pl_step_pack(batch, &again);
    expect_same(&again, input);
}

static void unpack_masks(pl_slice input) {
    pl_masks *masks = &empty_batch()->masks;
    bool whole = pl_masks_unpack(input.data, input.size, step_settings.max_spans, masks);
    fuzz_note(whole, "the masks cannot be unpacked");
    if (!whole) return;
    pl_buffer again = {0};
    pl_masks_pack(masks, step_settings.max_spans, &again);
    expect_same(&again, input);
}

static void ignore_leaving(void) {}

static void open_both_ends(void) {
    pl_net_config net = {.secret = "the fuzzer's own secret", .version = "1", .silence_seconds = 600};
    pl_status st = {0};
    PL_ASSERT(joiners = pl_net_open(&net, &st));
    net.listens = true;
    PL_ASSERT(
        hosts = pl_hosts_open(
            &(pl_hosts_config){.net = net, .address = ADDRESS, .count = 2, .on_leave = ignore_leaving}, &st));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!hosts) open_both_ends();
    pl_slice input = {(const char *)data, size};
    char role = 0;
    take(&input, &role, 1);
    if (role == 'S') unpack_step(input);
    if (role == 'M') unpack_masks(input);
    if (role == 'F') call_as_stranger(input);
    if (role == 'H') join(input);
    while (has_links(hosts->net) || has_links(joiners)) sched_yield(); /* or a link has leaked */
    return 0;
}
