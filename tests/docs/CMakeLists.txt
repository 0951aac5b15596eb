add_test(NAME manual COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(manual PROPERTIES ENVIRONMENT "GDNCHECK_PROGRAM=$<TARGET_FILE:gdncheck>;OMP_NUM_THREADS=1")
