add_executable(write-manual completions.c main.c man_page.c markdown_page.c markdown_tables.c)
target_link_libraries(write-manual PRIVATE pl_options pl_sampling pl_util)
target_compile_definitions(write-manual PRIVATE PL_VERSION="${PROJECT_VERSION}")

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

# These pages are committed, so they are rewritten only on request. A test fails when they are stale.
add_custom_target(update-docs
  COMMAND write-manual markdown ${PROJECT_SOURCE_DIR}/docs/options.md
  COMMAND write-manual markdown ${PROJECT_SOURCE_DIR}/docs/sampling.md
  VERBATIM)
