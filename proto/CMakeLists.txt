# pl_proto: C types for the schemas, included as "proto/NAME.pb-c.h", and the descriptors for reflection.
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(PLIMSOLL_PROTOC protoc REQUIRED)
find_program(PLIMSOLL_PROTOC_GEN_C protoc-gen-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(sources)

# protobuf-c ends a `string` at its first NUL, and cannot compile proto3's `optional`. So the C types come from
# a copy of the schema with `bytes` and one-member oneofs, which are the same on the wire. Clients and
# reflection see the original.
function(generate_c_types schema)
  cmake_path(GET schema STEM name)
  file(READ ${schema} text)
  string(REGEX REPLACE "string( +[a-z0-9_]+ *= *[0-9]+)" "bytes\\1" text "${text}")
  # A map is a list of pairs on the wire, and may not have `bytes` for its key.
  string(REGEX REPLACE "map<string, ([A-Za-z]+)> parameters"
         "message ParametersEntry { bytes key = 1; \\1 value = 2; } repeated ParametersEntry parameters" text "${text}")
  string(REGEX REPLACE "optional ([a-z0-9]+ ([a-z0-9_]+) = [0-9]+;)" "oneof optional_\\2 { \\1 }" text "${text}")
  file(CONFIGURE OUTPUT ${generated}/proto/${name}.proto CONTENT "@text@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})

  set(stem ${generated}/proto/${name})
  add_custom_command(OUTPUT ${stem}.pb-c.c ${stem}.pb-c.h
    COMMAND ${PLIMSOLL_PROTOC} --plugin=protoc-gen-c=${PLIMSOLL_PROTOC_GEN_C} -I${generated}
            --c_out=${generated} ${stem}.proto
    DEPENDS ${stem}.proto
    VERBATIM)
  set(sources ${sources} ${stem}.pb-c.c PARENT_SCOPE)
endfunction()

set(inference ${CMAKE_CURRENT_SOURCE_DIR}/plimsoll.proto)
set(open_inference ${CMAKE_CURRENT_SOURCE_DIR}/open_inference.proto)
set(health ${CMAKE_CURRENT_SOURCE_DIR}/grpc/health/v1/health.proto)
set(reflection ${CMAKE_CURRENT_SOURCE_DIR}/grpc/reflection/v1/reflection.proto)

# Older clients ask for the same protocol under the name v1alpha.
set(reflection_alpha ${generated}/alpha/grpc/reflection/v1alpha/reflection.proto)
file(READ ${reflection} text)
string(REPLACE "package grpc.reflection.v1;" "package grpc.reflection.v1alpha;" text "${text}")
file(CONFIGURE OUTPUT ${reflection_alpha} CONTENT "@text@" @ONLY)

foreach(schema ${inference} ${open_inference} ${health} ${reflection}
               ${CMAKE_CURRENT_SOURCE_DIR}/descriptor_outline.proto)
  generate_c_types(${schema})
endforeach()

set(served ${inference} ${open_inference} ${health} ${reflection} ${reflection_alpha})
add_custom_command(OUTPUT ${generated}/descriptors.pb
  COMMAND ${PLIMSOLL_PROTOC} -I${CMAKE_CURRENT_SOURCE_DIR} -I${generated}/alpha --include_imports
          --include_source_info --descriptor_set_out=${generated}/descriptors.pb ${served}
  DEPENDS ${served}
  VERBATIM)
pl_embed(pl_descriptor_set ${generated}/descriptors.pb ${generated}/descriptors.c)

pl_library(pl_proto SOURCES ${sources} ${generated}/descriptors.c SYSTEM PkgConfig::protobuf_c)
# Generated code is no business of the linters.
target_include_directories(pl_proto SYSTEM PUBLIC ${generated})
set_target_properties(pl_proto PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

install(FILES plimsoll.proto open_inference.proto DESTINATION share/plimsoll)
install(FILES ${generated}/proto/plimsoll.proto DESTINATION share/plimsoll/protobuf-c)
