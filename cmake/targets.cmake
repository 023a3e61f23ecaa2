# The few kinds of target that the folders declare.

# Flags of the "checked" twins, which go into the emulated GPU's worker in any preset.
add_library(pl_checked INTERFACE)
target_compile_definitions(pl_checked INTERFACE PL_CHECKED)
target_compile_options(pl_checked INTERFACE -fsanitize=address -fno-omit-frame-pointer -g1)
target_link_options(pl_checked INTERFACE -fsanitize=address)

# pl_library(NAME SOURCES ... [DEPS our libraries] [SYSTEM other libraries] [TWIN])
# TWIN also declares NAME_checked: the same sources under AddressSanitizer, over the twins of DEPS.
function(pl_library name)
  cmake_parse_arguments(arg "TWIN" "" "SOURCES;DEPS;SYSTEM" ${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_DEPS} ${arg_SYSTEM})
  if(arg_TWIN)
    list(TRANSFORM arg_DEPS APPEND _checked)
    add_library(${name}_checked STATIC EXCLUDE_FROM_ALL ${arg_SOURCES})
    target_link_libraries(${name}_checked PUBLIC pl_checked ${arg_DEPS} ${arg_SYSTEM})
    set_target_properties(${name}_checked PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endfunction()

# pl_program(NAME SOURCES ... DEPS ... [COMPONENT package]): a program that users get, in bin/.
function(pl_program name)
  cmake_parse_arguments(arg "" "COMPONENT" "SOURCES;DEPS" COMPONENT main ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_DEPS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                                           INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${name} COMPONENT ${arg_COMPONENT})
endfunction()

# pl_test(NAME SOURCES ... DEPS ... [LABELS ...]): a cmocka program, run by ctest.
function(pl_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS;LABELS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_DEPS} PkgConfig::cmocka)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 300)
endfunction()

# pl_embed(NAME INPUT OUTPUT): generates the C file OUTPUT, which holds the file INPUT as NAME[NAME_bytes].
function(pl_embed name input output)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DINPUT=${input} -DOUTPUT=${output} -P ${script}
    DEPENDS ${input} ${script}
    VERBATIM)
endfunction()
