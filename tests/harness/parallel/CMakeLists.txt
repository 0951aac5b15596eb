file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(parallel_test ${sources})
target_link_libraries(parallel_test PRIVATE gdncheck_parallel gdncheck_ops references_test_support)
add_test(NAME parallel COMMAND parallel_test)
