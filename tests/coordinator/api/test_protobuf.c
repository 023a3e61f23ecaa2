/* Unpacking a client's protobuf message stays within its memory limit, whatever the bytes are. */
#include <stdalign.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/api/grpc/protobuf.h"
#include "proto/plimsoll.pb-c.h"
#include "tests/check.h"

#define REQUEST (&plimsoll__v1__generate_request__descriptor)

/* A GenerateRequest with a field of each kind, in octal so that letters may follow. */
static const char sample[] = "\012\003a\000b"                       /* prompt */
                             "\022\003\001\254\002"                 /* prompt_token_ids: 1, 300 */
                             "\032\012\012\004user\022\002hi"       /* messages */
                             "\042\007\032\005\022\003bye"          /* prompts, holding messages */
                             "\120\000"                             /* max_tokens: 0 */
                             "\241\001\0\0\0\0\0\0\340\077"         /* temperature: 0.5 */
                             "\342\001\007\010\011\025\0\0\200\277" /* logit_bias: 9 is -1 */
                             "\302\002\003END";                     /* stop */
#define SAMPLE_BYTES (sizeof sample - 1)

static void *parse(const void *bytes, size_t size, pl_scratch *scratch, pl_status *st) {
    return pl_protobuf_parse(REQUEST, (ProtobufCBinaryData){size, (uint8_t *)bytes}, scratch, st);
}

static void fields_keep_their_nuls_and_their_presence(void **state) {
    (void)state;
    pl_scratch scratch = {.limit_bytes = PL_MIB};
    pl_status st = {0};
    const Plimsoll__V1__GenerateRequest *request = parse(sample, SAMPLE_BYTES, &scratch, &st);
    assert_succeeds(request && pl_protobuf_check_known(&request->base, &st), st);
    assert_int_equal(request->prompt.len, 3);
    assert_memory_equal(request->prompt.data, "a\0b", 3);
    assert_int_equal(request->prompt_token_ids[1], 300);
    assert_true(pl_field_equals(request->prompts[0]->messages[0]->content, "bye"));
    assert_true(request->optional_max_tokens_case && !request->optional_top_p_case);
    assert_true(request->temperature == 0.5 && request->logit_bias[0]->value == -1);
    pl_scratch_free(&scratch);
}

static void an_unknown_field_is_found_at_any_depth(void **state) {
    (void)state;
    static const char deep[] = "\042\002\012\000"
                               "\042\004\032\002\070\001"; /* prompts[1].messages[0] has field 7 */
    pl_scratch scratch = {.limit_bytes = PL_MIB};
    pl_status st = {0};
    const ProtobufCMessage *request = parse(deep, sizeof deep - 1, &scratch, &st);
    assert_non_null(request);
    assert_false(pl_protobuf_check_known(request, &st));
    assert_contains(st.text, "ChatMessage has no field number 7");
    pl_scratch_free(&scratch);
}

static void every_shortage_of_scratch_is_a_refusal(void **state) {
    (void)state;
    pl_buffer many = {0};
    for (int i = 0; i < 100; i++) pl_buffer_append(&many, sample, SAMPLE_BYTES);
    size_t refusals = 0;
    for (bool parsed = false; !parsed; refusals += !parsed) {
        pl_scratch scratch = {.limit_bytes = refusals * 512};
        pl_status st = {0};
        parsed = parse(many.data, many.size, &scratch, &st) != NULL;
        assert_int_equal(st.code, parsed ? PL_OK : PL_EXHAUSTED);
        assert_true(scratch.held_bytes <= scratch.limit_bytes);
        pl_scratch_free(&scratch);
    }
    assert_true(refusals > 10);
    pl_buffer_free(&many);
}

static void damaged_requests_are_parsed_or_refused(void **state) {
    (void)state;
    enum { ROUNDS = 50000 };
    pl_random random = {.key = 1};
    size_t accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t size = round % 2 ? SAMPLE_BYTES : 1 + pl_random_next(&random) % SAMPLE_BYTES;
        uint8_t *bytes = memcpy(test_malloc(size), sample, size);
        for (int i = 0; i <= round % 3; i++) {
            size_t place = pl_random_next(&random) % size;
            bytes[place] = (uint8_t)pl_random_next(&random);
        }
        pl_scratch scratch = {.limit_bytes = PL_MIB};
        pl_status st = {0};
        const ProtobufCMessage *request = parse(bytes, size, &scratch, &st);
        bool ok = request && pl_protobuf_check_known(request, &st);
        assert_int_equal(st.code, ok ? PL_OK : PL_INVALID);
        if (ok) grpc_byte_buffer_destroy(pl_protobuf_pack(request)); /* reads all that it points to */
        accepted += ok;
        pl_scratch_free(&scratch);
        test_free(bytes);
    }
    assert_in_range(accepted, ROUNDS / 20, ROUNDS - ROUNDS / 20);
}

static void scratch_is_zeroed_aligned_and_safe_from_overflow(void **state) {
    (void)state;
    pl_scratch scratch = {.limit_bytes = PL_MIB};
    for (size_t bytes = 0; bytes < 6000; bytes += 37) {
        char *piece = pl_scratch_take(&scratch, 1, bytes);
        assert_non_null(piece);
        assert_int_equal((uintptr_t)piece % alignof(max_align_t), 0);
        for (size_t i = 0; i < bytes; i++) assert_int_equal(piece[i], 0);
        memset(piece, 1, bytes);
    }
    assert_null(pl_scratch_take(&scratch, SIZE_MAX / 2 + 2, 2));
    assert_true(scratch.failed);
    pl_scratch_free(&scratch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_keep_their_nuls_and_their_presence),
        cmocka_unit_test(an_unknown_field_is_found_at_any_depth),
        cmocka_unit_test(every_shortage_of_scratch_is_a_refusal),
        cmocka_unit_test(damaged_requests_are_parsed_or_refused),
        cmocka_unit_test(scratch_is_zeroed_aligned_and_safe_from_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
