#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace fusesim {

using Json = nlohmann::ordered_json;

/// Parses a user's JSON, which may have comments, and hands it to `read`. A fault of the syntax, too deep a nesting,
/// and a missing key or wrong type met within `read` all become an Error.
void read_json(std::string_view text, const std::function<void(const Json&)>& read);

/// Fails if the document declares another format or a later version. Both fields are optional.
void require_format(const Json& document, std::string_view format, int version);

/// Returns the object with its keys spelled as in `known`, and without nulls. Fails on an unknown key.
Json with_known_keys(const Json& object, const std::vector<std::string>& known);

/// Formats a number, string or boolean as it would be written after a flag.
std::string flag_text(const Json& value);

}  // namespace fusesim
