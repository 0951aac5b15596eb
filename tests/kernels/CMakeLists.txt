file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(kernel_test_support STATIC ${support})
target_link_libraries(kernel_test_support PUBLIC gdncheck::kernels GTest::gtest OpenMP::OpenMP_CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernel_tests ${sources})
target_link_libraries(kernel_tests PRIVATE kernel_test_support GTest::gtest_main)
set_source_files_properties(support/recurrence.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd")

add_test(NAME kernels.cpu COMMAND kernel_tests --gtest_filter=*cpu* --gtest_brief=1)
if(GDNCHECK_CUDA)
  add_test(NAME kernels.gpu COMMAND kernel_tests --gtest_filter=-*cpu* --gtest_brief=1)
  add_test(NAME kernels.sanitizer COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sanitize $<TARGET_FILE:kernel_tests>)
  set_tests_properties(kernels.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests.\n.  SKIPPED . [0-9]+ tests.\n$" RUN_SERIAL ON)
  set_tests_properties(kernels.sanitizer PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_subdirectory(chunked)
