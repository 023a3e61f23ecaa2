/* offer.c: keeps the names in an offer printable. */
#include "coordinator/cluster/offer.h"

#include <unistd.h>

static void make_printable(char *text, size_t size) {
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~') *text = '?';
}

pl_host_name pl_host_own_name(void) {
    pl_host_name name = {0};
    gethostname(name.text, sizeof name.text);
    make_printable(name.text, sizeof name.text);
    return name;
}

bool pl_offer_sanitise(pl_offer *offer) {
    if (offer->gpu_count == 0 || offer->gpu_count > PL_MAX_RANKS) return false;
    make_printable(offer->name.text, sizeof offer->name.text);
    for (pl_device_info *gpu = offer->gpus; gpu < offer->gpus + offer->gpu_count; gpu++) {
        make_printable(gpu->name, sizeof gpu->name);
        make_printable(gpu->bus_id, sizeof gpu->bus_id);
    }
    return true;
}
