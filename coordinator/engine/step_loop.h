/* step_loop.h: the step thread, which is vLLM's engine core loop. Each pass takes in the results of finished
 * steps, grows the choices that need it, submits new steps, and writes the masks of the step that is running.
 * It keeps every slot for a step filled, so that the ranks never wait for the host. Otherwise it sleeps,
 * since ranks on the CPU need every core. */
#pragma once

/* The thread's body, given the pl_engine. It returns when the engine stops or a rank fails. */
void *pl_step_loop_main(void *engine);
