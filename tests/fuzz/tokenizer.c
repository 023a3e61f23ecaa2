/* tokenizer.c: a line of text, and then a folder with a tokenizer and its settings. */
#include "common/base/size.h"
#include "coordinator/text/custom_code.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *folder = fuzz_folder(data, size);
    pl_slice text = fuzz_take_line(&(pl_slice){(const char *)data, size});
    /* The line's length picks the custom code. The entries that are left out have none. */
    static const pl_custom_code codes[8] = {PL_NO_CUSTOM_CODE, PL_CHATGLM2, PL_CHATGLM3, PL_XVERSE};
    pl_custom_code code = codes[text.size % PL_COUNT(codes)];
    pl_status st = {0};
    pl_tokenizer *t = pl_custom_code_tokenizer(code, folder, &st);
    fuzz_check_verdict(t, &st);
    fuzz_use_tokenizer(t, text);
    fuzz_use_template(pl_custom_code_template(code, folder, NULL, &(pl_status){0}));
    return 0;
}
