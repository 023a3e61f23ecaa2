/* net.c: the thread that all links' events pass through, and the two ways in which a link begins. */
#include <arpa/inet.h>
#include <errno.h>
#include <grpc/compression.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/base/wait.h"
#include "coordinator/net/address.h"
#include "coordinator/net/inside.h"

#define METHOD "/plimsoll.hosts.v1.Hosts/Join"
#define TICK_NS (PL_SECOND_NS / PL_TICKS_A_SECOND)
#define MOST_LINKS 128
#define MOST_ARRIVING_BYTES (32 * PL_KIB) /* in a frame from a joiner */
#define KEEPALIVE_MS 60000                /* so that connections from hosts that have vanished go too */

static void accept_next(pl_net *net) {
    grpc_call_details_init(&net->details);
    grpc_metadata_array_init(&net->metadata);
    grpc_call_error refusal = grpc_server_request_call(
        net->server, &net->arrival, &net->details, &net->metadata, net->queue, net->queue, &net->on_arrival);
    PL_ASSERT(refusal == GRPC_CALL_OK);
    net->accepting = true;
}

static void on_arrival(void *owner, bool success) {
    pl_net *net = owner;
    net->accepting = false;
    bool joins = success && grpc_slice_str_cmp(net->details.method, METHOD) == 0;
    if (joins && !net->closing && net->link_count < MOST_LINKS) {
        pl_link_start(net, net->arrival, NULL);
    } else if (success) {
        grpc_call_cancel_with_status(net->arrival,
                                     joins ? GRPC_STATUS_UNAVAILABLE : GRPC_STATUS_UNIMPLEMENTED,
                                     "this port is for the hosts of a node", NULL);
        grpc_call_unref(net->arrival);
    }
    grpc_call_details_destroy(&net->details);
    grpc_metadata_array_destroy(&net->metadata);
    if (!net->closing) accept_next(net);
}

static void on_shutdown(void *owner, bool success) {
    (void)success;
    ((pl_net *)owner)->shut_down = true;
}

static void *run(void *context) {
    pl_net *net = context;
    pthread_setname_np(pthread_self(), "hosts");
    for (int64_t tick_ns = 0, closing_ticks = 0;;) {
        pthread_mutex_lock(&net->lock);
        if (pl_now_ns() >= tick_ns) {
            tick_ns = pl_now_ns() + TICK_NS;
            pl_links_tick(net);
            if (net->closing && net->server && ++closing_ticks > PL_TICKS_A_SECOND)
                grpc_server_cancel_all_calls(net->server); /* closes the connections */
        }
        bool done =
            net->closing && net->link_count == 0 && !net->accepting && (!net->server || net->shut_down);
        pthread_mutex_unlock(&net->lock);
        if (done) return NULL;
        pl_grpc_handle_event(net->queue, tick_ns, &net->lock);
    }
}

static void destroy(pl_net *net) {
    if (net->server) grpc_server_destroy(net->server);
    grpc_completion_queue_shutdown(net->queue);
    grpc_completion_queue_destroy(net->queue);
    pl_grpc_library_close();
    pl_credentials_free(&net->credentials);
    if (net->doorbell >= 0) close(net->doorbell);
    pthread_mutex_destroy(&net->lock);
    free(net);
}

pl_net *pl_net_open(const pl_net_config *config, pl_status *st) {
    pl_net *net = calloc(1, sizeof *net);
    if (!net) {
        pl_fail_memory(st);
        return NULL;
    }
    net->config = *config;
    net->on_arrival = (pl_tag){on_arrival, net};
    net->on_shutdown = (pl_tag){on_shutdown, net};
    TAILQ_INIT(&net->links);
    pthread_mutex_init(&net->lock, NULL);
    pl_grpc_library_open();
    net->queue = grpc_completion_queue_create_for_next(NULL);
    net->doorbell = -1;
    if (pl_credentials_load(&net->credentials, config, st)) {
        net->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        int error = net->doorbell < 0 ? errno : pthread_create(&net->thread, NULL, run, net);
        if (error == 0) return net;
        pl_fail(st, PL_IO, "cannot start the hosts' thread: %s; check `ulimit -a`", strerror(error));
    }
    destroy(net);
    return NULL;
}

void pl_net_close(pl_net *net) {
    if (!net) return;
    pthread_mutex_lock(&net->lock);
    net->closing = true;
    pl_links_turn_away_unclaimed(net);
    if (net->server) grpc_server_shutdown_and_notify(net->server, net->queue, &net->on_shutdown);
    pthread_mutex_unlock(&net->lock);
    pthread_join(net->thread, NULL);
    destroy(net);
}

static grpc_server *create_server(void) {
    grpc_resource_quota *quota = grpc_resource_quota_create("hosts");
    grpc_resource_quota_resize(quota, PL_NET_BYTES / 2);
    grpc_arg args[] = {
        {.type = GRPC_ARG_POINTER,
         .key = (char *)GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        pl_grpc_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, (int)MOST_ARRIVING_BYTES),
        pl_grpc_integer_arg(GRPC_ARG_ALLOW_REUSEPORT, 0),
        pl_grpc_integer_arg(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        pl_grpc_integer_arg(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_TIME_MS, KEEPALIVE_MS),
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_CHANNELZ, 0),
    };
    grpc_server *server = grpc_server_create(&(grpc_channel_args){PL_COUNT(args), args}, NULL);
    grpc_resource_quota_unref(quota);
    return server;
}

/* A name may mean one address here and another there, as a host's own often means loopback. */
static const char *address_to_listen_on(const char *host) {
    struct in6_addr room;
    pl_status st = {0};
    if (!host || (inet_pton(AF_INET, host, &room) != 1 && inet_pton(AF_INET6, host, &room) != 1))
        return "0.0.0.0"; /* to which gRPC adds IPv6 */
    return pl_address_check(host, 0, "--master-port", &st) ? host : "0.0.0.0";
}

bool pl_net_listen(pl_net *net, const char *host, uint16_t *port, pl_status *st) {
    host = address_to_listen_on(host);
    if (!pl_address_check(host, *port, "--master-port", st)) return false;
    pl_address_string address = pl_address_text(host, *port);
    pthread_mutex_lock(&net->lock);
    net->server = create_server();
    grpc_server_register_completion_queue(net->server, net->queue, NULL);
    grpc_server_credentials *credentials = pl_credentials_for_server(&net->credentials);
    *port = (uint16_t)grpc_server_add_http2_port(net->server, address.text, credentials);
    grpc_server_credentials_release(credentials);
    if (*port != 0) {
        grpc_server_start(net->server);
        accept_next(net);
    }
    pthread_mutex_unlock(&net->lock);
    if (*port == 0 && net->config.certificate_file)
        return pl_fail(
            st, PL_INVALID,
            "gRPC refuses %s and its key; give --join-certfile and --join-keyfile a matching pair in "
            "PEM, without a password",
            net->config.certificate_file);
    return *port != 0 ||
           pl_fail(st, PL_IO, "cannot listen on %s; choose another port with --master-port", address.text);
}

pl_link *pl_net_take_arrival(pl_net *net) {
    pthread_mutex_lock(&net->lock);
    pl_link *link = pl_links_claim_one(net);
    pthread_mutex_unlock(&net->lock);
    return link;
}

pl_status pl_net_last_refusal(pl_net *net) {
    pthread_mutex_lock(&net->lock);
    pl_status refusal = net->last_refusal;
    pthread_mutex_unlock(&net->lock);
    return refusal;
}

/* Each link has a channel of its own, so that none inherits a dead connection or gRPC's long back-off. */
pl_link *pl_net_dial(pl_net *net, const char *host, uint16_t port, pl_status *st) {
    grpc_arg args[] = {
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        pl_grpc_integer_arg(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        pl_grpc_integer_arg(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_RETRIES, 0),
        pl_grpc_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH,
                            -1), /* a step is as large as the plan says */
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_CHANNELZ, 0),
    };
    char target[sizeof "dns:///" + sizeof(pl_address_string)];
    snprintf(target, sizeof target, "dns:///%s", pl_address_text(host, port).text);
    grpc_channel_credentials *credentials = pl_credentials_for_channel(&net->credentials);
    grpc_channel *channel =
        grpc_channel_create(target, credentials, &(grpc_channel_args){PL_COUNT(args), args});
    grpc_channel_credentials_release(credentials);
    grpc_call *call = grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, net->queue,
                                               grpc_slice_from_static_string(METHOD), NULL,
                                               gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    pthread_mutex_lock(&net->lock);
    pl_link *link = pl_link_start(net, call, channel);
    pthread_mutex_unlock(&net->lock);
    if (!link) pl_fail_memory(st);
    return link;
}

int pl_net_fd(const pl_net *net) {
    return net->doorbell;
}

void pl_net_wait(pl_net *net, int64_t deadline_ns) {
    int64_t wait_ns = PL_MIN(deadline_ns - pl_now_ns(), PL_SECOND_NS);
    if (wait_ns > 0)
        poll(&(struct pollfd){.fd = net->doorbell, .events = POLLIN}, 1,
             (int)(wait_ns / PL_MILLISECOND_NS) + 1);
    eventfd_read(net->doorbell, &(eventfd_t){0});
}
