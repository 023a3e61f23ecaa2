/* generated_key.h: carries out --make-api-key, which gives a key to a server that would otherwise be open.
 * Logs are copied about, and a job's output is often there for all to read, so the key goes only into a file
 * of the owner's, and the log says which. A key that the file already holds is kept. */
#pragma once

#include "coordinator/node/api_servers.h"

/* Holds the key for a server that calls itself. Zero it at first, and free `file` afterwards. */
typedef struct {
    pl_buffer file;
    const char *first_key;
} pl_generated_key;

/* If others could call the server without a key, this ensures that `path` holds one, and adds that file to
 * `config`. */
bool pl_generated_key_add(const char *path, pl_generated_key *key, pl_api_config *config, pl_status *st);
