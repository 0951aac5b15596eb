file(GLOB sources CONFIGURE_DEPENDS *.cpp attention/*.cpp)

add_library(gdncheck_parallel STATIC ${sources})
target_link_libraries(gdncheck_parallel PUBLIC gdncheck_references)
