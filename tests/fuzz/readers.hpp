#pragma once

#include <functional>
#include <map>
#include <string>

namespace fusesim::test {

/// Every reader of users' files, by name, with the first work that is done on what it read. Whatever the file holds,
/// each must return or throw an Error.
const std::map<std::string, std::function<void(const std::string& path)>>& file_readers();

}  // namespace fusesim::test
