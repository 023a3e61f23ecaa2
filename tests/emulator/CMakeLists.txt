# The emulated GPU, and the CUDA worker on it. docs/emulator.md is the manual.
if(NOT TARGET pl_cuda OR NOT PLIMSOLL_EMULATOR)
  return()
elseif(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR NOT CMAKE_C_COMPILER_ID STREQUAL "GNU"
       OR PLIMSOLL_SANITIZE MATCHES "thread")
  message(STATUS "Leaving out the emulated GPU: it needs x86-64, GCC and AddressSanitizer")
  return()
endif()
pkg_check_modules(unpackers IMPORTED_TARGET liblz4 libzstd)
if(NOT unpackers_FOUND)
  message(WARNING "Leaving out the emulated GPU: install liblz4-dev and libzstd-dev, which read the device code")
  return()
endif()

# The emulator checks its own accesses, a range at a time, and so is built without the sanitizer's checks.
file(GLOB sources CONFIGURE_DEPENDS core/*.c device/*.c doubles/*.c)
add_library(pl_emulator STATIC ${sources})
target_compile_options(pl_emulator PRIVATE -O3 -g1 -fno-sanitize=all -fno-strict-aliasing -fcf-protection=none)
target_include_directories(pl_emulator SYSTEM PUBLIC ${PLIMSOLL_CUDA_INCLUDE_DIRS})
target_link_libraries(pl_emulator PUBLIC PkgConfig::unpackers INTERFACE pl_tensor_checked stdc++)
target_link_options(pl_emulator INTERFACE -fsanitize=alignment,bounds LINKER:--undefined=__asan_default_options
                                          LINKER:--require-defined=__ubsan_default_options)
foreach(size 1 2 4 8 16 N)
  target_link_options(pl_emulator INTERFACE LINKER:--wrap=__asan_load${size},--wrap=__asan_store${size})
endforeach()

# pl_emulate(NAME REAL DEPS ...): the sources of the CUDA library REAL, compiled for the emulated GPU.
# REAL is built too, since its device code gives each kernel's registers.
function(pl_emulate name real)
  cmake_parse_arguments(arg "" "" "DEPS" ${ARGN})
  get_target_property(folder ${real} SOURCE_DIR)
  get_target_property(real_sources ${real} SOURCES)
  add_library(${name} STATIC)
  foreach(source ${real_sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
    if(source MATCHES "([^/]+)\\.cu$")
      set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${name}/${CMAKE_MATCH_1}.cpp)
      file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"${source}\"\n")
      set(source ${wrapper})
    endif()
    target_sources(${name} PRIVATE ${source})
  endforeach()
  target_compile_definitions(${name} PRIVATE PL_EMULATED
    "$<$<COMPILE_LANGUAGE:CXX>:PL_EMU_DEVICE_CODE=\"$<TARGET_FILE:${real}>\">")
  # Every access calls the sanitizer, so that device/access.c can stand in between.
  # -O2 would take half as long again to compile, and most of the time goes to those calls anyway.
  set(kernel_options -O1 -fno-strict-aliasing -fno-exceptions -Wno-unknown-pragmas -fsanitize=alignment,bounds
    -fno-sanitize-recover=all --param=asan-instrumentation-with-call-threshold=0 --param=asan-use-after-return=0)
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${kernel_options}>")
  target_link_libraries(${name} PUBLIC pl_emulator pl_checked ${arg_DEPS})
  add_dependencies(${name} ${real})
endfunction()

pl_emulate(pl_cuda_emulated pl_cuda DEPS pl_sizes_checked)
if(TARGET pl_hopper)
  pl_emulate(pl_hopper_emulated pl_hopper DEPS pl_sizes_checked)
  target_link_libraries(pl_cuda_emulated PUBLIC pl_hopper_emulated)
endif()

add_executable(plimsoll-worker-emulated ${PROJECT_SOURCE_DIR}/worker/main.c)
target_link_libraries(plimsoll-worker-emulated PRIVATE pl_worker_checked pl_cuda_emulated)
set_target_properties(plimsoll-worker-emulated PROPERTIES
  OUTPUT_NAME plimsoll-worker-cuda RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator EXPORT_COMPILE_COMMANDS OFF)

add_subdirectory(self)
