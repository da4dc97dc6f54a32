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

/// Fails if the document says that it is of another format, or of a later version. It need not say either.
void require_format(const Json& document, std::string_view format, int version);

/// An object whose keys are among `known`, in any letter case, with those keys. A null counts as left out.
Json with_known_keys(const Json& object, const std::vector<std::string>& known);

/// A number, a text or a truth value, as it would be written after a flag.
std::string flag_text(const Json& value);

}  // namespace fusesim
