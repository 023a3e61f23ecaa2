# The programs again, with inject.c between our own code and each call that can fail.
set(calls malloc calloc realloc aligned_alloc strdup strndup mmap64 open64 fopen64 opendir fstat64 read pread64
  posix_spawn pthread_create socketpair socket bind listen sendmsg recvmsg memfd_create posix_fallocate64 eventfd
  epoll_create1 epoll_ctl timerfd_create)
list(TRANSFORM calls PREPEND LINKER:--wrap=)

function(faulty_program name main)
  add_executable(faulty-${name} ${PROJECT_SOURCE_DIR}/${main} inject.c)
  target_link_libraries(faulty-${name} PRIVATE ${ARGN})
  target_link_options(faulty-${name} PRIVATE ${calls})
  set_target_properties(faulty-${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

faulty_program(plimsoll coordinator/cli/main.c pl_cli)
target_sources(faulty-plimsoll PRIVATE preempt.c)
faulty_program(plimsoll-worker-cpu worker/main.c pl_worker pl_cpu)
