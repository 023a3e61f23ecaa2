/* intake.h: takes a request from pl_engine_submit to a running call. Text is tokenized away from the step
 * thread, so that a long prompt delays nobody's tokens. There is one intake for short requests and one for
 * long ones, so that it does not delay the start of short requests either. A call that needs rules then goes
 * to one of two more intakes, which compile (compile.h). That comes second because the rules depend on
 * whether the rendered prompt has opened the reasoning. */
#pragma once

/* The body of an intake's thread, given its pl_intake. It returns when the engine stops. */
void *pl_intake_main(void *intake_address);
