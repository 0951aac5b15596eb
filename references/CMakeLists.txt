# What a model is, without LibTorch, so that commands which only read scenarios start at once.
set(config_sources checkpoint/config_file.cpp checkpoint/files.cpp model/config.cpp model/layout.cpp
                   model/parameters.cpp model/presets.cpp)
add_library(gdncheck_config STATIC ${config_sources})
target_include_directories(gdncheck_config PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gdncheck_config PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources ${config_sources})
add_library(gdncheck_references STATIC ${sources})
target_link_libraries(gdncheck_references PUBLIC gdncheck_config libtorch
                                          PRIVATE nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# Billions of seeded weights come from one loop, and must have the same bits on every machine.
set_source_files_properties(random.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
