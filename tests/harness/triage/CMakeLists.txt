# Keeps the fuzzer compiling. The script beside it builds it with libFuzzer.
add_library(report_fuzzer OBJECT report_fuzzer.cpp)
target_link_libraries(report_fuzzer PRIVATE gdncheck_front)
