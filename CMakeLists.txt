# Builds the native kernels. They are optional: without them Sonant runs the same maths in JAX.
cmake_minimum_required(VERSION 3.19...4.0)
project(sonant LANGUAGES NONE)

option(SONANT_REQUIRE_KERNELS "Fail if the kernels cannot be built, as a release should" OFF)

macro(skip_kernels reason)
  if(SONANT_REQUIRE_KERNELS)
    message(FATAL_ERROR "Sonant's native kernels cannot be built: ${reason}")
  endif()
  message(WARNING "Sonant's native kernels are left out: ${reason}")
  return()
endmacro()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  skip_kernels("no working C++ compiler was found")
endif()
enable_language(CXX)
if(MSVC OR NOT "cxx_std_17" IN_LIST CMAKE_CXX_COMPILE_FEATURES)
  skip_kernels("${CMAKE_CXX_COMPILER} cannot compile them; use a recent GCC or Clang")
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The kernels depend on IEEE rounding, infinities and NaN, whatever CXXFLAGS asks for. They read
# floats as words.
add_compile_options(-fno-strict-aliasing -fno-fast-math -ffp-contract=fast -Wall -Wextra)
add_link_options(-fno-fast-math)

# Beam search, n-gram models and alignment. They run on the host, and need nothing of XLA.
file(GLOB decode_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/sonant/decode/native/*.cc")
add_library(sonant_decode MODULE ${decode_sources})
set_target_properties(sonant_decode PROPERTIES PREFIX lib SUFFIX .so)
install(TARGETS sonant_decode LIBRARY DESTINATION sonant/decode)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import jaxlib.version as v, pathlib; print(v.__version__, pathlib.Path(v.__file__).parent.as_posix(), sep=';', end='')"
  OUTPUT_VARIABLE jaxlib
  RESULT_VARIABLE jaxlib_failed)
if(jaxlib_failed)
  skip_kernels("jaxlib, which has XLA's headers, is not in the build environment")
endif()
list(GET jaxlib 0 jaxlib_version)
list(GET jaxlib 1 jaxlib_folder)

set(native "${PROJECT_SOURCE_DIR}/src/sonant/kernels/native")

# A compiler may work and still lack C++17, POSIX or the vector extensions of GCC and Clang.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES "${native}" "${jaxlib_folder}/include")
check_cxx_source_compiles([[
  #include <stdlib.h>
  #include "softmax.h"
  #include "xla/ffi/api/ffi.h"
  int main() { void* memory; return posix_memalign(&memory, 64, 64); }
]] SONANT_COMPILER_SUFFICES)
if(NOT SONANT_COMPILER_SUFFICES)
  skip_kernels("${CMAKE_CXX_COMPILER} cannot compile them; use a recent GCC or Clang")
endif()
check_cxx_source_compiles([[
  int main() { return __builtin_cpu_supports("avx512vnni"); }
  #ifndef __x86_64__
  #error
  #endif
]] SONANT_X86_64)
check_cxx_source_compiles([[
  int main() { return __builtin_cpu_supports("avxvnni") + __builtin_cpu_supports("amx-int8"); }
]] SONANT_X86_EXTENSIONS)
check_cxx_source_compiles([[
  #if !defined(__aarch64__) || !(defined(__linux__) || defined(__APPLE__))
  #error
  #endif
  int main() {}
]] SONANT_NEON_DOT)

find_package(Threads REQUIRED)
add_library(sonant_kernels MODULE
  "${native}/library.cc" "${native}/ctc_ffi.cc" "${native}/matmul_ffi.cc"
  "${native}/dense_ffi.cc" "${native}/attention_ffi.cc" "${native}/layer_norm_ffi.cc"
  "${native}/depthwise_ffi.cc" "${native}/decoding_ffi.cc" "${native}/transducer_ffi.cc"
  "${native}/activation_ffi.cc")
set_target_properties(sonant_kernels PROPERTIES PREFIX lib SUFFIX .so)
target_include_directories(sonant_kernels SYSTEM PRIVATE "${jaxlib_folder}/include")
target_compile_definitions(sonant_kernels PRIVATE SONANT_JAXLIB_VERSION="${jaxlib_version}")
target_link_libraries(sonant_kernels PRIVATE Threads::Threads)

# Only these objects get instruction set flags, so the library loads on any CPU and then chooses.
function(add_instruction_set name sources)
  list(TRANSFORM sources PREPEND "${native}/")
  add_library(${name} OBJECT ${sources})
  target_compile_definitions(${name} PRIVATE SONANT_INSTRUCTION_SET=${name})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(sonant_kernels PRIVATE ${name})
endfunction()

set(everything
  attention.cc ctc.cc decoding.cc dense.cc depthwise.cc layer_norm.cc matmul.cc pack_weights.cc
  transducer.cc activation.cc)
add_instruction_set(portable "${everything}")
if(SONANT_NEON_DOT)
  add_instruction_set(neon_dot matmul.cc -march=armv8.2-a+dotprod)
  target_compile_definitions(sonant_kernels PRIVATE SONANT_NEON_DOT)
elseif(SONANT_X86_64)
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mfma)
  add_instruction_set(avx2 "${everything}" ${avx2})
  add_instruction_set(avx512 "${everything}" ${avx512})
  add_instruction_set(avx512_vnni matmul.cc ${avx512} -mavx512vnni)
  target_compile_definitions(sonant_kernels PRIVATE SONANT_X86_64)
  if(SONANT_X86_EXTENSIONS)
    set(bf16 ${avx512} -mavx512vnni -mavx512bf16)
    add_instruction_set(avx2_vnni matmul.cc ${avx2} -mavxvnni)
    add_instruction_set(avx512_bf16 "matmul.cc;attention_bf16.cc;dense_bf16.cc" ${bf16})
    add_instruction_set(avx512_amx "matmul.cc;attention_bf16.cc;dense_bf16.cc"
      ${bf16} -mamx-tile -mamx-int8 -mamx-bf16)
    target_compile_definitions(sonant_kernels PRIVATE SONANT_X86_EXTENSIONS)
  else()
    message(WARNING "This compiler is too old for Sonant's AMX, BF16 and AVX2+VNNI kernels")
  endif()
endif()

install(TARGETS sonant_kernels LIBRARY DESTINATION sonant/kernels)
