pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)

pl_library(pl_util
  SOURCES json.c json_events.cpp json_number.c json_request.c json_tree.c json_writer.c path.c printable.c progress.c small_file.c thread.c
  DEPS pl_base
  SYSTEM PkgConfig::jansson)

find_path(PLIMSOLL_RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)
target_include_directories(pl_util SYSTEM PRIVATE ${PLIMSOLL_RAPIDJSON_INCLUDE})
# Version 1.1.0 tests for room by adding to the null pointer of an empty stack, which clang's sanitizer reports.
set_source_files_properties(json_events.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-exceptions;-fno-rtti;-fno-sanitize=pointer-overflow")
