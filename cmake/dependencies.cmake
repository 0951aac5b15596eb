# Third-party libraries. LibTorch and CuTe come from the wheels in Python_EXECUTABLE's environment.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# By flag rather than by path, so that CMake has no quarrel with the copy of libgomp in torch's folder.
set_target_properties(OpenMP::OpenMP_CXX PROPERTIES INTERFACE_LINK_LIBRARIES ${OpenMP_CXX_FLAGS})
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)

# Sets `result` to the folder of an installed Python package, or to nothing.
function(find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

find_python_package(torch TORCH_ROOT)
if(NOT TORCH_ROOT)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Run ./dev, which installs it.")
endif()
file(STRINGS ${TORCH_ROOT}/version.py torch_version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+" TORCH_RELEASE "${torch_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_ROOT}/version.py)

# TorchConfig.cmake demands a CUDA toolkit whenever the wheel has CUDA, even for a CPU-only build.
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_ROOT}/include
                                                     ${TORCH_ROOT}/include/torch/csrc/api/include)
# The wheel's own fmt headers shadow the system's, and it has no library to go with them.
target_compile_definitions(libtorch INTERFACE FMT_HEADER_ONLY=1)
target_link_libraries(libtorch INTERFACE ${TORCH_ROOT}/lib/libtorch_cpu.so ${TORCH_ROOT}/lib/libc10.so)

if(GDNCHECK_CUDA)
  find_python_package(cutlass_library CUTLASS_PACKAGE)
  find_path(CUTE_INCLUDE_DIR cute/arch/mma_sm90.hpp HINTS ${CUTLASS_PACKAGE}/source/include REQUIRED)
endif()
