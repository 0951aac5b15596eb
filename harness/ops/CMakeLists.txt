file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(gdncheck_ops STATIC ${sources})
add_library(gdncheck::ops ALIAS gdncheck_ops)
target_link_libraries(gdncheck_ops PUBLIC gdncheck::kernels libtorch PRIVATE ${CMAKE_DL_LIBS})

# What gdncheck.ops loads into Python. It uses none of Python's C interface, so it suits every version.
file(GENERATE OUTPUT module.cpp CONTENT "")
add_library(gdncheck_torch_ops MODULE ${CMAKE_CURRENT_BINARY_DIR}/module.cpp)
target_link_libraries(gdncheck_torch_ops PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,gdncheck_ops>)
set_target_properties(gdncheck_torch_ops PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(gdncheck_oracle_op MODULE oracle/library.cpp)
target_link_libraries(gdncheck_oracle_op PRIVATE gdncheck_references)
set_target_properties(gdncheck_oracle_op PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
