/* config_refusals.h: refuses, by name, the settings in config.json that would change the answer in a way that
 * is not implemented. */
#pragma once

#include <jansson.h>

#include "common/model/family.h"

bool pl_check_file_keys(const json_t *root, pl_status *st);
bool pl_check_implemented(const json_t *root, const pl_family *f, pl_status *st);
