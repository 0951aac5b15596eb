# The same compiler as here, so that ccache spares the wheel a second build.
add_test(NAME install COMMAND ${Python_EXECUTABLE} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(install PROPERTIES ENVIRONMENT
                                        "CXX=${CMAKE_CXX_COMPILER};GDNCHECK_BUILD=${PROJECT_BINARY_DIR};GDNCHECK_CUDA=${GDNCHECK_CUDA}")
