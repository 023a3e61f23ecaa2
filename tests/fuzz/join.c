/* join.c: what the first host takes in from another, and a step on its way back. The first byte chooses:
 * a stranger's frame, a step, or a host with the secret. That sends the start of its offer, of its first two
 * GPUs and of their places, and then a parcel: a byte for its kind, and its start. The rest of each is zeros.
 */
#include "common/base/wait.h"
#include "coordinator/net/inside.h"
#include "coordinator/ranks/group.h"
#include "proto/hosts.pb-c.h"
#include "tests/fuzz/call.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use.h"

typedef Plimsoll__Hosts__V1__Frame frame;

static pl_hosts *hosts;

static void take(pl_slice *input, void *to, size_t bytes) {
    bytes = PL_MIN(bytes, input->size);
    memcpy(to, input->data, bytes);
    *input = (pl_slice){input->data + bytes, input->size - bytes};
}

static void send_frame(grpc_call *call, frame f) {
    static uint8_t packed[2 * sizeof(pl_offer)];
    f.base.descriptor = &plimsoll__hosts__v1__frame__descriptor;
    fuzz_call_send(call, (pl_slice){(const char *)packed, protobuf_c_message_pack(&f.base, packed)});
}

static void prove(grpc_call *call) {
    pl_buffer opening = {0};
    PL_ASSERT(fuzz_call_receive(call, &opening) && opening.size > PL_NONCE_BYTES);
    pl_challenge challenge = {.side = 'J'};
    memcpy(challenge.listeners_nonce, opening.data + opening.size - PL_NONCE_BYTES, PL_NONCE_BYTES);
    uint8_t proof[PL_PROOF_BYTES];
    PL_ASSERT(pl_credentials_prove(&hosts->net->credentials, &challenge, proof));
    send_frame(call, (frame){.version = {1, (uint8_t *)"1"}, .proof = {sizeof proof, proof}});
    PL_ASSERT(fuzz_call_receive(call, &opening));
    pl_buffer_free(&opening);
}

static void plan_with(const pl_offer *offer) {
    static pl_machine machine;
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
    PL_ASSERT(pl_machine_survey(&o, &machine, &st));
    if (pl_machine_add_host(&machine, offer, &st)) fuzz_plan(&o, &config, &machine);
}

static void hear_parcel(grpc_call *call, pl_slice input) {
    static const size_t sizes[] = {[PL_REPORT_PARCEL] = sizeof(pl_report),
                                   [PL_PULSE_PARCEL] = sizeof(pl_pulse),
                                   [PL_FAILURE_PARCEL] = sizeof(pl_status),
                                   [PL_STEP_PARCEL] = 1};
    uint8_t kind = 0, body[sizeof(pl_report) + sizeof(pl_status)] = {0};
    take(&input, &kind, 1);
    take(&input, body, sizeof body);
    if (kind == 0) return;
    send_frame(call,
               (frame){.kind = kind, .body = {kind < PL_COUNT(sizes) ? sizes[kind] : input.size % 9, body}});
    while (!pl_link_peek(hosts->seats[1].link, &(pl_parcel){0})) pl_net_wait(hosts->net, PL_FOREVER);
    static pl_ranks r;
    r.config.hosts = hosts;
    r.plan.host_count = 2;
    r.plan.hosts[1] = (pl_host_plan){.first_rank = 1, .ranks = 2};
    r.asked[1] = true;
    pl_group_hear_hosts(&r, &(pl_status){0});
}

static bool is_under_way(void) {
    pthread_mutex_lock(&hosts->net->lock);
    bool linked = hosts->net->link_count > 0;
    pthread_mutex_unlock(&hosts->net->lock);
    return linked;
}

static void await_offer(void) {
    pthread_mutex_lock(&hosts->net->lock);
    pl_link *link = TAILQ_FIRST(&hosts->net->links); /* the only one */
    pthread_mutex_unlock(&hosts->net->lock);
    while (!pl_link_peek(link, &(pl_parcel){0})) pl_net_wait(hosts->net, pl_now_ns() + PL_MILLISECOND_NS);
}

static void join(grpc_call *call, pl_slice input) {
    static pl_offer offer;
    memset(&offer, 0, sizeof offer);
    take(&input, &offer, offsetof(pl_offer, gpus[2]));
    take(&input, offer.places, 2 * sizeof *offer.places);
    prove(call);
    send_frame(call, (frame){.kind = PL_OFFER_PARCEL, .body = {sizeof offer, (uint8_t *)&offer}});
    hosts->seats[1].known = false;
    await_offer();
    pl_status st = {0};
    fuzz_note(pl_hosts_gather(hosts, &st), st.text);
    if (st.code != PL_OK) return;
    plan_with(&hosts->seats[1].offer);
    hear_parcel(call, input);
}

static void unpack_step(pl_slice input) {
    static const pl_settings settings = {
        .max_rows = 8, .max_spans = 2, .max_model_len = 64, .window_page_count = 4};
    static pl_step_slot slot;
    static _Alignas(4096) char memory[PL_MIB];
    if (!slot.header) PL_ASSERT(pl_step_slot_carve(&settings, memory, &slot) <= sizeof memory);
    bool whole = pl_step_unpack(&settings, input.data, input.size, &slot.batch);
    fuzz_note(whole, "the step cannot be unpacked");
    if (!whole) return;
    pl_buffer again = {0};
    pl_step_pack(&slot.batch, &again);
    PL_ASSERT(again.size == input.size && memcmp(again.data, input.data, input.size) == 0);
    pl_buffer_free(&again);
}

static void ignore_leaving(void) {}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pl_net_config net = {
        .secret = "the fuzzer's own secret", .version = "1", .silence_seconds = 600, .listens = true};
    if (!hosts)
        PL_ASSERT(hosts = pl_hosts_open(
                      &(pl_hosts_config){net, "127.0.0.1", .count = 2, .on_leave = ignore_leaving},
                      &(pl_status){0}));
    pl_slice input = {(const char *)data, size};
    char role = 0;
    take(&input, &role, 1);
    if (role == 'S') unpack_step(input);
    if (role != 'F' && role != 'H') return 0;
    grpc_call *call = fuzz_call_start(hosts->config.port, "/plimsoll.hosts.v1.Hosts/Join");
    if (role == 'F') fuzz_call_send(call, input);
    if (role == 'H') join(call, input);
    pl_hosts_dismiss(hosts, &(pl_status){0});
    grpc_status_code code = fuzz_call_finish(call);
    PL_ASSERT(role == 'H' || code != GRPC_STATUS_OK);
    if (role == 'F') fuzz_note(false, "a stranger may not join");
    while (is_under_way()) sched_yield(); /* or the link has leaked */
    return 0;
}
