if(NOT GDNCHECK_CUDA)
  return()
endif()
find_package(Boost REQUIRED COMPONENTS context)

set(kernel ${PROJECT_SOURCE_DIR}/kernels/delta_rule/chunked)
set(as_cxx emulator/passes.cu ${kernel}/plan_segments.cu ${kernel}/plan_replays.cu ${kernel}/chain_pieces.cu
           ${kernel}/tiny.cu)
set_source_files_properties(${as_cxx} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-Wno-unknown-pragmas")
add_executable(emulated_kernel_tests emulated_test.cpp emulator/block.cpp ${kernel}/workspace.cpp ${as_cxx})

# The emulator's ptx.cuh is found first, and its own namespace keeps these kernels apart from the real ones.
target_include_directories(emulated_kernel_tests BEFORE PRIVATE emulator)
target_compile_definitions(emulated_kernel_tests PRIVATE chunked=emulated)
target_compile_options(emulated_kernel_tests PRIVATE -O2 -fno-strict-aliasing)
target_link_libraries(emulated_kernel_tests PRIVATE kernel_test_support CUDA::toolkit Boost::context GTest::gtest_main)
add_test(NAME kernels.emulated COMMAND emulated_kernel_tests --gtest_brief=1)
