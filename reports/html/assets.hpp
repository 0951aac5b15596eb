#pragma once

#include <string_view>

// The files of this folder, which the build compiles in.
namespace gdncheck::reports::assets {

extern const std::string_view kStyle;
extern const std::string_view kScript;

}  // namespace gdncheck::reports::assets
