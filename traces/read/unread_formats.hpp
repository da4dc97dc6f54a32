#pragma once

#include <string>
#include <string_view>

namespace fusesim {

/// Fails with advice if the file's name and first bytes show a profiler format that fusesim does not read.
void refuse_unread_format(const std::string& path, std::string_view start);

/// This overload reads the first bytes from a regular file.
void refuse_unread_format(const std::string& path);

}  // namespace fusesim
