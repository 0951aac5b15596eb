add_test(NAME ops.python COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(ops.python PROPERTIES ENVIRONMENT
  "PYTHONPATH=${PROJECT_SOURCE_DIR}/harness/python;GDNCHECK_OPS_LIBRARY=$<TARGET_FILE:gdncheck_torch_ops>")
