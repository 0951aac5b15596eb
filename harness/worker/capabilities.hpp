#pragma once

#include <nlohmann/json_fwd.hpp>

namespace gdncheck {

/// What `gdncheck info` shows. Each kernel path and attention backend is tried on a small input.
nlohmann::json probe_capabilities();

}  // namespace gdncheck
