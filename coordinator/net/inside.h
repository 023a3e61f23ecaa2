/* inside.h: what net.c, link.c and credentials.c share. One lock guards a net and all of its links. */
#pragma once

#include <sys/queue.h>

#include "common/base/buffer.h"
#include "coordinator/net/library.h"
#include "coordinator/net/net.h"

#define PL_TICKS_A_SECOND 4
#define PL_NONCE_BYTES 32
#define PL_PROOF_BYTES 32

/* credentials.c */
typedef struct {
    pl_buffer secret, certificate, private_key, authorities;
} pl_credentials;

bool pl_credentials_load(pl_credentials *c, const pl_net_config *config, pl_status *st);
void pl_credentials_free(pl_credentials *c); /* after a failure too */
grpc_server_credentials *pl_credentials_for_server(const pl_credentials *c);
grpc_channel_credentials *pl_credentials_for_channel(const pl_credentials *c);

/* What a proof covers. The side's letter keeps one side's proof from passing for the other's. */
typedef struct {
    uint8_t side;
    uint8_t listeners_nonce[PL_NONCE_BYTES], joiners_nonce[PL_NONCE_BYTES];
} pl_challenge;

bool pl_credentials_prove(const pl_credentials *c, const pl_challenge *challenge, uint8_t *proof);
bool pl_credentials_accept(const pl_credentials *c, const pl_challenge *challenge, const uint8_t *proof,
                           size_t bytes);

struct pl_net {
    pl_net_config config;
    pl_credentials credentials;
    grpc_completion_queue *queue;
    pthread_t thread;
    int doorbell;

    pthread_mutex_t lock;
    TAILQ_HEAD(, pl_link) links;
    uint32_t link_count;
    pl_status last_refusal;
    bool closing;

    grpc_server *server; /* NULL unless it listens */
    bool accepting, shut_down;
    pl_tag on_arrival, on_shutdown;
    grpc_call *arrival;
    grpc_call_details details;
    grpc_metadata_array metadata;
};

/* link.c. These need the lock. The first takes the call and the channel, which only a dialled link has. */
pl_link *pl_link_start(pl_net *net, grpc_call *call, grpc_channel *channel);
pl_link *pl_links_claim_one(pl_net *net);
void pl_links_tick(pl_net *net);
void pl_links_turn_away_unclaimed(pl_net *net);
