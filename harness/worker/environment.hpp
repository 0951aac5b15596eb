#pragma once

#include <c10/core/Device.h>

#include <map>
#include <string>

namespace gdncheck {

/// What results may depend on, apart from the subject: versions, and the device that the references run on.
std::map<std::string, std::string> describe_environment(c10::Device device);

}  // namespace gdncheck
