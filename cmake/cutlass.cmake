# Finds NVIDIA's CUTLASS, as PLIMSOLL_CUTLASS asks, for the kernels of kernels/cuda/hopper. Sets
# PLIMSOLL_CUTLASS_INCLUDE if the headers are found, and PLIMSOLL_HAVE_HOPPER if those kernels are to be built.
# CUTLASS_ROOT guides the search. scripts/cutlass.sh looks in the same places for ./dev worker.
set(PLIMSOLL_CUTLASS AUTO CACHE STRING "Build the kernels for Hopper: ON, OFF, or AUTO (when CUTLASS is found)")
set(PLIMSOLL_HAVE_HOPPER OFF)
string(TOUPPER "${PLIMSOLL_CUTLASS}" cutlass_wanted)
if(NOT cutlass_wanted MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "PLIMSOLL_CUTLASS is '${PLIMSOLL_CUTLASS}': set it to AUTO, ON or OFF")
endif()

macro(pl_without_hopper level reason)
  if(cutlass_wanted STREQUAL "ON")
    message(FATAL_ERROR "PLIMSOLL_CUTLASS is ON, but ${reason}")
  endif()
  message(${level} "Leaving out the kernels for Hopper's own instructions: ${reason}")
  return()
endmacro()

# Python's nvidia-cutlass has the headers under cutlass_library/source. A root that is named outranks all else.
set(cutlass_roots ${CUTLASS_ROOT} $ENV{CUTLASS_ROOT})
if(NOT cutlass_roots)
  file(GLOB cutlass_roots ${PROJECT_SOURCE_DIR}/.tools/cutlass ${PROJECT_SOURCE_DIR}/.tools/venv/lib/python3*/site-packages)
  list(APPEND cutlass_roots ${python_folders})
  list(TRANSFORM cutlass_roots APPEND /cutlass_library/source)
  list(APPEND cutlass_roots ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT} /usr/local /usr)
endif()
find_path(PLIMSOLL_CUTLASS_INCLUDE cutlass/version.h
  PATHS ${cutlass_roots} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)

if(cutlass_wanted STREQUAL "OFF")
  pl_without_hopper(STATUS "PLIMSOLL_CUTLASS is OFF.")
elseif(NOT ";${PLIMSOLL_CUDA_CARDS};${CMAKE_CUDA_ARCHITECTURES};" MATCHES ";(90a?(-real)?|all|all-major);"
       AND NOT ";${CMAKE_CUDA_ARCHITECTURES_NATIVE};${CMAKE_CUDA_ARCHITECTURES}" MATCHES ";90(-real)?;(.*;)?native$")
  pl_without_hopper(STATUS "CMAKE_CUDA_ARCHITECTURES does not have 90.")
elseif(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
  pl_without_hopper(NOTICE "nvcc is version ${CMAKE_CUDA_COMPILER_VERSION}. Install CUDA 12.4 or later.")
elseif(NOT PLIMSOLL_CUTLASS_INCLUDE)
  pl_without_hopper(NOTICE "CUTLASS was not found. Run pip install --no-deps nvidia-cutlass, or set CUTLASS_ROOT.")
endif()

file(STRINGS ${PLIMSOLL_CUTLASS_INCLUDE}/cutlass/version.h cutlass_version REGEX "^#define CUTLASS_M(AJ|IN)OR ")
string(REGEX MATCHALL "[0-9]+" cutlass_version "${cutlass_version}")
list(JOIN cutlass_version . cutlass_version)
if(cutlass_version VERSION_LESS 4.2)
  pl_without_hopper(NOTICE "${PLIMSOLL_CUTLASS_INCLUDE} has CUTLASS ${cutlass_version}. Install 4.2 or later.")
endif()

set(PLIMSOLL_HAVE_HOPPER ON)
message(STATUS "CUTLASS ${cutlass_version} from ${PLIMSOLL_CUTLASS_INCLUDE}")
