/* yaml_file.h: reads a file of `key: value` lines into libyaml's tree, within bounds. The file may be UTF-8
 * or UTF-16. An error gives the path, the line and a remedy, and never quotes the file, which may hold keys.
 *     yaml_document_t document;
 *     if (!pl_yaml_read(path, &document, st)) return false;
 *     const yaml_node_t *root = yaml_document_get_root_node(&document);   // NULL for an empty file
 *     yaml_document_delete(&document);
 * An alias is a second reference to its anchor's node, so the tree may have cycles. */
#pragma once

#include <yaml.h>

#include "common/base/size.h"
#include "common/base/status.h"

#define PL_YAML_MOST_BYTES PL_MIB

bool pl_yaml_read(const char *path, yaml_document_t *document, pl_status *st);

/* Whether the node is `null`, `~` or nothing at all, without quotes. */
bool pl_yaml_is_null(const yaml_node_t *node);
