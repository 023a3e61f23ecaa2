/* The transports find routes and methods only in the table that they are given, and the node's own tables
 * keep the rules that the transports rely on. */
#include "coordinator/api/routes/routes.h"
#include "tests/check.h"

static void write_special_error(pl_buffer *out, unsigned status, const char *message) {
    pl_buffer_printf(out, "special %u %s", status, message);
}

static void write_plain_error(pl_buffer *out, unsigned status, const char *message) {
    pl_buffer_printf(out, "plain %u %s", status, message);
}

static const pl_route routes[] = {
    {.method = "POST", .path = "/things/*/run"},
    {.method = "GET", .path = "/things/*"},
    {.method = "GET", .path = "/special"},
};
static const pl_error_format formats[] = {
    {.path_prefix = "/special", .write = write_special_error},
    {.path_prefix = "", .write = write_plain_error},
};
static const pl_route_table table = {.routes = routes,
                                     .route_count = PL_COUNT(routes),
                                     .error_formats = formats,
                                     .error_format_count = PL_COUNT(formats)};

static void the_first_matching_route_wins(void **state) {
    (void)state;
    pl_route_match match = pl_route_find(&table, "POST", "/things/a/b/run");
    assert_ptr_equal(match.route, &routes[0]);
    assert_true(pl_slice_is(match.wildcard, "a/b"));
    assert_ptr_equal(pl_route_find(&table, "HEAD", "/things/a").route, &routes[1]);
    assert_ptr_equal(pl_route_find(&table, "GET", "/special/").route, &routes[2]);
}

static void a_wrong_method_is_told_from_an_unknown_path(void **state) {
    (void)state;
    pl_route_match match = pl_route_find(&table, "GET", "/things/a/run");
    assert_null(match.route);
    assert_string_equal(match.allowed_method, "POST");
    const char *const unknown[] = {"/things/", "/health", ""};
    for (size_t i = 0; i < PL_COUNT(unknown); i++) {
        match = pl_route_find(&table, "GET", unknown[i]);
        assert_null(match.route);
        assert_null(match.allowed_method);
    }
}

static void the_path_decides_the_format_of_errors(void **state) {
    (void)state;
    assert_true(pl_route_find(&table, "GET", "/special/unknown").write_error == write_special_error);
    assert_true(pl_route_find(&table, "GET", "/things/special").write_error == write_plain_error);
}

static void a_method_needs_its_whole_path(void **state) {
    (void)state;
    static const pl_method methods[] = {{.name = "Get"}, {.name = "GetAll"}};
    static const pl_service store = {
        .name = "a.Store", .methods = methods, .method_count = PL_COUNT(methods)};
    const pl_service *const list[] = {&store}, *found = NULL;
    const pl_service_table services = {.services = list, .service_count = PL_COUNT(list)};
    assert_ptr_equal(pl_method_find(&services, pl_slice_of("/a.Store/GetAll"), &found), &methods[1]);
    assert_ptr_equal(found, &store);
    const char *const unknown[] = {
        "/a.Store/Ge", "/a.Store/Get/", "/a.StoreGet", "a.Store/Get", "", "/grpc.health.v1.Health/Check"};
    for (size_t i = 0; i < PL_COUNT(unknown); i++)
        assert_null(pl_method_find(&services, pl_slice_of(unknown[i]), &found));
}

static void no_route_of_the_node_is_hidden_by_an_earlier_one(void **state) {
    (void)state;
    for (size_t i = 0; i < pl_http_routes.route_count; i++) {
        const pl_route *route = &pl_http_routes.routes[i];
        assert_ptr_equal(pl_route_find(&pl_http_routes, route->method, route->path).route, route);
    }
}

/* Otherwise a client without a key could fill the pool of request bodies, or give work to the metrics port,
 * which has no background thread. */
static void routes_that_need_no_key_take_no_body_and_are_quick(void **state) {
    (void)state;
    for (size_t i = 0; i < pl_http_routes.route_count; i++) {
        const pl_route *route = &pl_http_routes.routes[i];
        if (!route->keyless && !route->asks_for_key && !route->probe) continue;
        assert_string_equal(route->method, "GET");
        assert_false(route->slow);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_matching_route_wins),
        cmocka_unit_test(a_wrong_method_is_told_from_an_unknown_path),
        cmocka_unit_test(the_path_decides_the_format_of_errors),
        cmocka_unit_test(a_method_needs_its_whole_path),
        cmocka_unit_test(no_route_of_the_node_is_hidden_by_an_earlier_one),
        cmocka_unit_test(routes_that_need_no_key_take_no_body_and_are_quick),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
