file(GLOB sources CONFIGURE_DEPENDS *.cpp attention/*.cpp)

add_library(gdncheck_parallel STATIC ${sources})
target_link_libraries(gdncheck_parallel PUBLIC gdncheck_references)

if(GDNCHECK_CUDA)
  find_python_package(cudnn CUDNN_FRONTEND_PACKAGE)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_FRONTEND_PACKAGE}/../include)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${TORCH_ROOT}/../nvidia/cudnn/include ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(GDNCHECK_CUDA AND CUDNN_FRONTEND_INCLUDE_DIR AND CUDNN_INCLUDE_DIR)
  # It calls the cuDNN that torch has loaded, so nothing more is linked.
  add_library(gdncheck_cudnn_graph STATIC attention/cudnn_frontend/graph.cpp)
  target_include_directories(gdncheck_cudnn_graph PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(gdncheck_cudnn_graph SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR}
                                                                 ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_definitions(gdncheck_cudnn_graph PRIVATE NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
                                                          CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_compile_options(gdncheck_cudnn_graph PRIVATE -O0)
  target_sources(gdncheck_parallel PRIVATE attention/cudnn_frontend/backend.cpp)
  target_link_libraries(gdncheck_parallel PRIVATE gdncheck_cudnn_graph ${CMAKE_DL_LIBS})
else()
  target_sources(gdncheck_parallel PRIVATE attention/cudnn_frontend/absent.cpp)
endif()
