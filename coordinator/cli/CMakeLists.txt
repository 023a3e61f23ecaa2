pl_library(pl_cli
  SOURCES
    ask.c bench_report.c bounds.c chat.c cluster.c command_bench.c command_doctor.c command_join.c command_plan.c command_run.c
    command_serve.c command_verify.c concerns.c config_file.c foreign_options.c help.c host_memory.c machine.c machine_report.c
    demo.c made_key.c model_defaults.c node_load.c
    model_text.c node.c notify.c option_table.c option_value.c options.c plan_json.c plan_text.c planner.c serving.c
    signals.c suggest.c terminal.c
  DEPS pl_api pl_engine pl_ranks pl_text pl_checkpoint pl_plan pl_json)

pl_program(plimsoll SOURCES main.c DEPS pl_cli)

add_executable(write-manual write_manual.c)
target_link_libraries(write-manual PRIVATE pl_cli)

# Each is made under build/share, at the place where it is installed.
function(write_manual form path)
  set(file ${PROJECT_BINARY_DIR}/share/${path})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/${folder})
  add_custom_command(OUTPUT ${file} COMMAND write-manual ${form} ${file} DEPENDS write-manual VERBATIM)
  install(FILES ${file} DESTINATION share/${folder})
  set(manuals ${manuals} ${file} PARENT_SCOPE)
endfunction()

write_manual(man man/man1/plimsoll.1)
write_manual(bash bash-completion/completions/plimsoll)
write_manual(zsh zsh/vendor-completions/_plimsoll)
write_manual(fish fish/vendor_completions.d/plimsoll.fish)
add_custom_target(manual ALL DEPENDS ${manuals})
