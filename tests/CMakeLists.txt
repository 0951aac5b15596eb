find_package(GTest REQUIRED)

foreach(part kernels references reports harness install docs)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
