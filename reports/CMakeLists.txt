find_package(Boost REQUIRED CONFIG)

# The page's style and scripts are compiled in. The scripts share one scope, in this order.
set(script "")
foreach(file elements.js charts.js case.js list.js overview.js)
  file(READ html/${file} text)
  string(APPEND script "${text}")
endforeach()
file(READ html/style.css style)
file(GLOB assets html/*.js html/*.css)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${assets})
configure_file(html/assets.cpp.in assets.cpp @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(gdncheck_reports STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
target_include_directories(gdncheck_reports PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gdncheck_reports PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json PRIVATE Boost::headers)
