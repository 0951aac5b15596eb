file(GLOB sources CONFIGURE_DEPENDS *.cpp)

add_library(gdncheck_reports STATIC ${sources})
target_include_directories(gdncheck_reports PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gdncheck_reports PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json)
