# Two components: "program", which is also all that a wheel holds, and "kernels", for find_package(gdncheck).

include(CMakePackageConfigHelpers)

# The runner tells the worker where LibTorch is, so no path of this machine is needed here.
set_target_properties(gdncheck gdncheck-worker PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS gdncheck gdncheck-worker RUNTIME_DEPENDENCY_SET libraries DESTINATION bin COMPONENT program)
install(TARGETS gdncheck_torch_ops gdncheck_oracle_op DESTINATION lib COMPONENT program)
install(DIRECTORY harness/python scenarios DESTINATION share/gdncheck COMPONENT program PATTERN __pycache__ EXCLUDE)
install(FILES reports/results.schema.json DESTINATION share/gdncheck COMPONENT program)
if(SKBUILD)
  # A wheel goes to machines that lack these.
  set_target_properties(gdncheck_torch_ops gdncheck_oracle_op PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib COMPONENT program PRE_INCLUDE_REGEXES "^lib(re2|fmt|absl)"
          PRE_EXCLUDE_REGEXES ".")
endif()

set_target_properties(gdncheck_kernels PROPERTIES EXPORT_NAME kernels)
install(TARGETS gdncheck_kernels EXPORT targets DESTINATION lib COMPONENT kernels)
foreach(header common/types.hpp conv/conv.hpp delta_rule/delta_rule.hpp gated_norm/gated_norm.hpp mixer/mixer.hpp)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES kernels/${header} DESTINATION include/gdncheck/kernels/${folder} COMPONENT kernels)
endforeach()
install(EXPORT targets NAMESPACE gdncheck:: FILE gdncheck-targets.cmake DESTINATION lib/cmake/gdncheck COMPONENT kernels)
configure_file(cmake/gdncheck-config.cmake.in package/gdncheck-config.cmake @ONLY)
write_basic_package_version_file(package/gdncheck-config-version.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION lib/cmake/gdncheck COMPONENT kernels)
