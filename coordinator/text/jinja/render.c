/* render.c: walks a template's syntax tree. The memory that an output, a condition or one iteration of a loop
 * takes from the sandbox is freed at its end, since only an assignment to a namespace can let a value outlive
 * its scope. */
#include "coordinator/text/jinja/loop.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/syntax.h"

#define MAX_SCALED_BYTES (256 * PL_MIB) /* the limits stop growing with the output's at this size */
#define BASE_BYTES (8 * PL_MIB)
#define BYTES_PER_OUTPUT_BYTE 4
#define BASE_STEPS 20000000
#define STEPS_PER_OUTPUT_BYTE 4

typedef struct binding {
    pl_slice name;
    pl_value value;
    struct binding *next;
} binding;

typedef struct pl_scope {
    struct pl_scope *parent;
    binding *bindings;
} pl_scope;

typedef struct {
    pl_sandbox *sandbox;
    const pl_syntax *body;
    const json_t *input;
    pl_jinja_editor editor;
    pl_value_dict variables;
    pl_taint_buffer *out;
    size_t out_start, max_bytes;
} renderer;

typedef enum { GO_ON, BREAK, CONTINUE } flow;

static pl_value evaluate(renderer *r, pl_scope *scope, const pl_syntax *node);
static flow run(renderer *r, pl_scope *scope, const pl_syntax *body);

static pl_scope *open_scope(renderer *r, pl_scope *parent) {
    pl_scope *scope = pl_sandbox_take(r->sandbox, 1, sizeof *scope);
    scope->parent = parent;
    return scope;
}

static binding *find_binding(renderer *r, const pl_scope *scope, pl_slice name) {
    for (binding *b = scope->bindings; b; b = b->next) {
        pl_sandbox_spend_on(r->sandbox, name);
        if (pl_slice_equal(b->name, name)) return b;
    }
    return NULL;
}

static void bind(renderer *r, pl_scope *scope, pl_slice name, pl_value value) {
    binding *b = find_binding(r, scope, name);
    if (!b) {
        b = pl_sandbox_take(r->sandbox, 1, sizeof *b);
        *b = (binding){.name = name, .next = scope->bindings};
        scope->bindings = b;
    }
    b->value = value;
}

static pl_value look_up(renderer *r, const pl_scope *scope, pl_slice name) {
    for (; scope; scope = scope->parent) {
        const binding *b = find_binding(r, scope, name);
        if (b) return b->value;
    }
    const pl_value *variable = pl_value_find(r->sandbox, r->variables, pl_value_string(name));
    if (variable) return *variable;
    const pl_builtin *global = pl_builtin_global(name);
    return global ? (pl_value){.kind = PL_VALUE_FUNCTION, .function = {global, NULL}}
                  : pl_value_undefined(name);
}

static size_t count_nodes(const pl_syntax *node) {
    size_t count = 0;
    for (; node; node = node->next) count++;
    return count;
}

static void set_attribute(renderer *r, pl_value holder, pl_slice name, pl_value value) {
    pl_sandbox *s = r->sandbox;
    if (holder.kind != PL_VALUE_NAMESPACE) pl_value_reject(s, holder, "a namespace to assign to");
    pl_value_dict *attributes = holder.attributes;
    bool is_new = !pl_value_find(s, *attributes, pl_value_string(name));
    if (is_new) {
        pl_value_pair *grown = pl_sandbox_take(s, attributes->count + 1, sizeof *grown);
        attributes->pairs = memcpy(grown, attributes->pairs, attributes->count * sizeof *grown);
    }
    pl_value_put(s, attributes, pl_value_string(name), value);
    s->escapes += is_new || !(pl_value_is_number(value) || value.kind == PL_VALUE_NONE);
}

static void assign(renderer *r, pl_scope *scope, const pl_syntax *target, pl_value value) {
    if (target->kind == PL_SYNTAX_NAME) {
        bind(r, scope, target->name, value);
    } else if (target->kind == PL_SYNTAX_ATTRIBUTE) {
        set_attribute(r, evaluate(r, scope, target->left), target->name, value);
    } else {
        pl_value_list values = pl_value_iterate(r->sandbox, value);
        if (values.count != count_nodes(target->items))
            pl_sandbox_fail(r->sandbox, "%zu values are assigned to %zu names", values.count,
                            count_nodes(target->items));
        for (const pl_syntax *item = target->items; item; item = item->next)
            assign(r, scope, item, *values.items++);
    }
}

/* Runs a body, and takes what it wrote back out of the output. */
static pl_value capture(renderer *r, pl_scope *scope, const pl_syntax *body) {
    size_t start = r->out->text.size;
    run(r, scope, body);
    if (r->out->text.failed) return pl_value_string(pl_slice_of("")); /* the rendering fails at its end */
    size_t copy = r->sandbox->text_end;
    pl_taint_slice out = pl_taint_view(r->out);
    pl_sandbox_write_from(r->sandbox, pl_slice_between(out.text, start, out.text.size), out);
    pl_buffer_truncate(&r->out->text, start);
    return pl_value_string(pl_sandbox_written(r->sandbox, copy));
}

/* These two expand *sequence and **dict in a call. Each leaves room for the `later` arguments that follow. */
static void unpack_sequence(pl_sandbox *s, pl_value sequence, size_t later, pl_value_list *positional) {
    pl_value_list more = pl_value_iterate(s, sequence);
    pl_value_list all = pl_value_reserve(s, positional->count + more.count + later);
    for (size_t i = 0; i < positional->count; i++) all.items[all.count++] = positional->items[i];
    for (size_t i = 0; i < more.count; i++) all.items[all.count++] = more.items[i];
    *positional = all;
}

static void unpack_dict(pl_sandbox *s, pl_value dict, size_t later, pl_value_dict *named) {
    if (dict.kind != PL_VALUE_DICT) pl_value_reject(s, dict, "a dict to unpack");
    pl_value_dict all = {pl_sandbox_take(s, named->count + dict.dict.count + later, sizeof(pl_value_pair)),
                         0};
    for (size_t i = 0; i < named->count; i++) all.pairs[all.count++] = named->pairs[i];
    for (size_t i = 0; i < dict.dict.count; i++) {
        pl_value_pair pair = dict.dict.pairs[i];
        pl_slice name = pl_value_need_string(s, pair.key);
        if (pl_value_find(s, *named, pair.key)) pl_sandbox_fail(s, "'%.*s' is given twice", PL_EXCERPT(name));
        all.pairs[all.count++] = pair;
    }
    *named = all;
}

/* Evaluates the items of a call, a list or a dict. */
static pl_invocation gather(renderer *r, pl_scope *scope, const pl_syntax *items) {
    size_t pairs = 0;
    for (const pl_syntax *item = items; item; item = item->next) pairs += item->kind == PL_SYNTAX_PAIR;
    pl_invocation call = {.positional = pl_value_reserve(r->sandbox, count_nodes(items) - pairs),
                          .named = {.pairs = pl_sandbox_take(r->sandbox, pairs, sizeof(pl_value_pair))}};
    for (const pl_syntax *item = items; item; item = item->next) {
        if (item->kind == PL_SYNTAX_PAIR) {
            pl_value key = evaluate(r, scope, item->left);
            pl_value_put(r->sandbox, &call.named, key, evaluate(r, scope, item->right));
        } else if (item->kind == PL_SYNTAX_STAR) {
            unpack_sequence(r->sandbox, evaluate(r, scope, item->left), count_nodes(item->next),
                            &call.positional);
        } else if (item->kind == PL_SYNTAX_TWO_STARS) {
            unpack_dict(r->sandbox, evaluate(r, scope, item->left), count_nodes(item->next), &call.named);
        } else {
            call.positional.items[call.positional.count++] = evaluate(r, scope, item);
        }
    }
    return call;
}

static pl_value call_macro(renderer *r, pl_value macro, pl_invocation call) {
    const pl_syntax *definition = macro.macro.definition;
    pl_scope *scope = open_scope(r, macro.macro.scope);
    size_t index = 0, used = 0;
    for (const pl_syntax *parameter = definition->items; parameter; parameter = parameter->next, index++) {
        const pl_value *given = index < call.positional.count
                                    ? &call.positional.items[index]
                                    : pl_value_find(r->sandbox, call.named, pl_value_string(parameter->name));
        pl_value value = given ? *given : pl_value_undefined(parameter->name);
        if (!given && parameter->right) value = evaluate(r, scope, parameter->right);
        bind(r, scope, parameter->name, value);
        used += given != NULL;
    }
    if (used < call.positional.count + call.named.count)
        pl_sandbox_fail(r->sandbox, "the macro '%.*s' is given an argument that it does not declare",
                        PL_EXCERPT(definition->name));
    return capture(r, scope, definition->body);
}

static pl_value evaluate_call(renderer *r, pl_scope *scope, const pl_syntax *node, pl_value left) {
    pl_invocation call = gather(r, scope, node->items);
    r->sandbox->line = node->line;
    if (node->kind == PL_SYNTAX_BUILTIN) {
        if (!node->builtin)
            pl_sandbox_fail(r->sandbox, "the filter or test '%.*s' is not supported", PL_EXCERPT(node->name));
        call.self = left;
        return pl_builtin_call(r->sandbox, node->builtin, call);
    }
    if (left.kind == PL_VALUE_MACRO) return call_macro(r, left, call);
    if (left.kind != PL_VALUE_FUNCTION) pl_value_reject(r->sandbox, left, "a function");
    if (left.function.self) call.self = *left.function.self;
    return pl_builtin_call(r->sandbox, left.function.builtin, call);
}

static bool holds(renderer *r, pl_scope *scope, const pl_syntax *condition) {
    pl_sandbox_mark mark = pl_sandbox_here(r->sandbox);
    bool truth = pl_value_truth(evaluate(r, scope, condition));
    pl_sandbox_rewind(r->sandbox, mark);
    return truth;
}

static bool compare(renderer *r, pl_scope *scope, pl_value left, const pl_syntax *links) {
    for (; links; links = links->next) {
        pl_value right = evaluate(r, scope, links->right);
        if (!pl_value_truth(pl_value_operate(r->sandbox, links->op, left, right))) return false;
        left = right;
    }
    return true;
}

/* Frees the temporaries of a right operand. A string then lies directly after the left operand, so joining
 * the two copies neither. */
static pl_value evaluate_operand(renderer *r, pl_scope *scope, const pl_syntax *node) {
    pl_sandbox_mark mark = pl_sandbox_here(r->sandbox);
    pl_value value = evaluate(r, scope, node);
    if (value.kind == PL_VALUE_STRING) value.text = pl_sandbox_keep_only(r->sandbox, mark, value.text);
    return value;
}

/* Evaluates the kinds of node whose left side is always evaluated first. */
static pl_value evaluate_from(renderer *r, pl_scope *scope, const pl_syntax *node, pl_value left) {
    pl_sandbox *s = r->sandbox;
    switch (node->kind) {
    case PL_SYNTAX_ATTRIBUTE: return pl_value_attribute(s, left, node->name);
    case PL_SYNTAX_SUBSCRIPT: return pl_value_subscript(s, left, evaluate(r, scope, node->right));
    case PL_SYNTAX_SLICE: {
        const pl_value *bounds = gather(r, scope, node->items).positional.items;
        return pl_value_slice(s, left, bounds[0], bounds[1], bounds[2]);
    }
    case PL_SYNTAX_SIGN:
        if (!pl_value_is_number(left)) pl_value_reject(s, left, "a number");
        return pl_value_operate(s, PL_OPERATOR_MULTIPLY, left, node->literal);
    case PL_SYNTAX_NOT: return pl_value_boolean(!pl_value_truth(left));
    case PL_SYNTAX_AND: return pl_value_truth(left) ? evaluate(r, scope, node->right) : left;
    case PL_SYNTAX_OR: return pl_value_truth(left) ? left : evaluate(r, scope, node->right);
    case PL_SYNTAX_OPERATOR:
        return pl_value_operate(s, node->op, left, evaluate_operand(r, scope, node->right));
    case PL_SYNTAX_COMPARE: return pl_value_boolean(compare(r, scope, left, node->items));
    default: return evaluate_call(r, scope, node, left);
    }
}

static pl_value evaluate_node(renderer *r, pl_scope *scope, const pl_syntax *node) {
    switch (node->kind) {
    case PL_SYNTAX_LITERAL: return node->literal;
    case PL_SYNTAX_NAME: return look_up(r, scope, node->name);
    case PL_SYNTAX_LIST:
        return (pl_value){.kind = PL_VALUE_LIST, .list = gather(r, scope, node->items).positional};
    case PL_SYNTAX_TUPLE:
        return (pl_value){.kind = PL_VALUE_TUPLE, .list = gather(r, scope, node->items).positional};
    case PL_SYNTAX_DICT:
        return (pl_value){.kind = PL_VALUE_DICT, .dict = gather(r, scope, node->items).named};
    case PL_SYNTAX_CHOICE:
        return evaluate(r, scope, holds(r, scope, node->condition) ? node->left : node->right);
    case PL_SYNTAX_CAPTURE: return capture(r, open_scope(r, scope), node->body);
    default: return evaluate_from(r, scope, node, evaluate(r, scope, node->left));
    }
}

static pl_value evaluate(renderer *r, pl_scope *scope, const pl_syntax *node) {
    pl_sandbox_enter(r->sandbox);
    pl_value value = evaluate_node(r, scope, node);
    r->sandbox->line = node->line;
    pl_sandbox_leave(r->sandbox);
    return value;
}

static void output(renderer *r, pl_scope *scope, const pl_syntax *expression) {
    pl_sandbox *s = r->sandbox;
    pl_sandbox_mark mark = pl_sandbox_here(s);
    pl_slice text = pl_value_str(s, evaluate(r, scope, expression));
    if (text.size > r->max_bytes - (r->out->text.size - r->out_start))
        pl_sandbox_stop(s, PL_EXHAUSTED, "the prompt is over %s long; shorten the conversation",
                        pl_size_text(r->max_bytes).text);
    pl_sandbox_spend_on(s, text);
    pl_taint_append(r->out, text, pl_sandbox_taint_of(s, text));
    pl_sandbox_rewind(s, mark);
}

static flow run_if(renderer *r, pl_scope *scope, const pl_syntax *node) {
    while (!holds(r, scope, node->condition)) {
        node = node->otherwise;
        if (!node || node->kind != PL_SYNTAX_IF || node->next) return run(r, scope, node);
    }
    return run(r, scope, node->body);
}

typedef struct {
    pl_loop loop;
    renderer *renderer;
    pl_scope *scope;
    const pl_syntax *node;
} running_loop;

static bool passes_condition(void *context, pl_value item) {
    const running_loop *l = context;
    renderer *r = l->renderer;
    pl_sandbox_mark mark = pl_sandbox_here(r->sandbox);
    pl_scope *scope = open_scope(r, l->scope);
    assign(r, scope, l->node->left, item);
    bool passes = holds(r, scope, l->node->condition);
    pl_sandbox_rewind(r->sandbox, mark);
    return passes;
}

static flow run_for(renderer *r, pl_scope *scope, const pl_syntax *node) {
    pl_sandbox *s = r->sandbox;
    pl_sandbox_mark before = pl_sandbox_here(s);
    pl_value_list items = pl_value_iterate(s, evaluate(r, scope, node->right));
    running_loop *l = pl_sandbox_take(s, 1, sizeof *l);
    *l = (running_loop){.loop = {.kept = items}, .renderer = r, .scope = scope, .node = node};
    if (node->condition)
        l->loop = (pl_loop){.kept = pl_value_reserve(s, items.count),
                            .untested = items,
                            .keeps = passes_condition,
                            .context = l};
    /* In Jinja, `else` runs unless some iteration has reached its end without a break or a continue. */
    bool completed_one = false;
    flow last = GO_ON;
    for (size_t index = 0; last != BREAK && pl_loop_has(&l->loop, index); index++) {
        pl_sandbox_mark mark = pl_sandbox_here(s);
        l->loop.index = index;
        pl_scope *iteration = open_scope(r, scope);
        bind(r, iteration, pl_slice_of("loop"), (pl_value){.kind = PL_VALUE_LOOP, .loop = &l->loop});
        assign(r, iteration, node->left, l->loop.kept.items[index]);
        last = run(r, iteration, node->body);
        completed_one = completed_one || last == GO_ON;
        pl_sandbox_rewind(s, mark);
    }
    last = completed_one ? GO_ON : run(r, open_scope(r, scope), node->otherwise);
    pl_sandbox_rewind(s, before);
    return last;
}

static flow run_statement(renderer *r, pl_scope *scope, const pl_syntax *node) {
    switch (node->kind) {
    case PL_SYNTAX_IF: return run_if(r, scope, node);
    case PL_SYNTAX_FOR: return run_for(r, scope, node);
    case PL_SYNTAX_BREAK: return BREAK;
    case PL_SYNTAX_CONTINUE: return CONTINUE;
    case PL_SYNTAX_SET: assign(r, scope, node->left, evaluate(r, scope, node->right)); break;
    case PL_SYNTAX_MACRO:
        bind(r, scope, node->name, (pl_value){.kind = PL_VALUE_MACRO, .macro = {node, scope}});
        break;
    default: output(r, scope, node->left); break;
    }
    return GO_ON;
}

static flow run(renderer *r, pl_scope *scope, const pl_syntax *body) {
    pl_sandbox_enter(r->sandbox);
    flow last = GO_ON;
    for (; body && last == GO_ON; body = body->next) last = run_statement(r, scope, body);
    pl_sandbox_leave(r->sandbox);
    return last;
}

static void render(void *context) {
    renderer *r = context;
    pl_value variables = pl_value_from_json(r->sandbox, r->input);
    if (r->editor.edit) r->editor.edit(r->sandbox, &variables, r->editor.context);
    r->variables = variables.dict;
    run(r, open_scope(r, NULL), r->body);
}

static size_t sandbox_bytes(size_t max_bytes) {
    return BASE_BYTES + BYTES_PER_OUTPUT_BYTE * PL_MIN(max_bytes, MAX_SCALED_BYTES);
}

size_t pl_jinja_working_bytes(size_t max_bytes) {
    return pl_sandbox_mapped_bytes(sandbox_bytes(max_bytes));
}

bool pl_jinja_render(const pl_jinja *t, const json_t *variables, size_t max_bytes, pl_taint_buffer *out,
                     pl_status *st) {
    return pl_jinja_render_edited(t, variables, (pl_jinja_editor){0}, max_bytes, out, st);
}

bool pl_jinja_render_edited(const pl_jinja *t, const json_t *variables, pl_jinja_editor editor,
                            size_t max_bytes, pl_taint_buffer *out, pl_status *st) {
    PL_ASSERT(json_is_object(variables));
    pl_sandbox sandbox = {0};
    renderer r = {.sandbox = &sandbox,
                  .body = t->body,
                  .input = variables,
                  .editor = editor,
                  .out = out,
                  .out_start = out->text.size,
                  .max_bytes = max_bytes};
    size_t steps = BASE_STEPS + STEPS_PER_OUTPUT_BYTE * PL_MIN(max_bytes, MAX_SCALED_BYTES);
    if (!pl_sandbox_open(&sandbox, sandbox_bytes(max_bytes), steps, st)) {
        out->text.failed = true;
        return false;
    }
    sandbox.literals = pl_all_trusted(pl_jinja_literal_text(t));
    bool ok = pl_sandbox_run(&sandbox, render, &r, st) && (!out->text.failed || pl_fail_memory(st));
    pl_sandbox_close(&sandbox);
    if (!ok) pl_buffer_truncate(&out->text, r.out_start);
    return ok;
}
