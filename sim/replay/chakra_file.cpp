#include "fusesim/sim/replay/chakra_file.hpp"

#include <optional>
#include <protozero/pbf_reader.hpp>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/text.hpp"

// The field numbers are those of et_def.proto in mlcommons/chakra.

namespace fusesim::replay {
namespace {

using protozero::pbf_reader;
using protozero::tag_and_type;
using WireType = protozero::pbf_wire_type;

constexpr size_t largest_file = size_t{256} << 20U;

void read_attribute(pbf_reader message, ChakraNode& node) {
  std::string name;
  std::string text;
  std::optional<int64_t> number;
  while (message.next()) {
    const uint32_t field = message.tag();
    if (message.wire_type() == WireType::varint) {
      number = field == 15 || field == 17 ? message.get_sint64() : message.get_int64();
    } else if (message.wire_type() == WireType::fixed32 && field >= 19) {
      number = message.get_sfixed32();
    } else if (message.wire_type() == WireType::fixed64 && field >= 19) {
      number = message.get_sfixed64();
    } else if (message.wire_type() == WireType::length_delimited && (field == 1 || field == 29)) {
      (field == 1 ? name : text) = message.get_string();
    } else {
      message.skip();
    }
  }
  if (number) text = std::to_string(*number);
  if ((name == "pg_name" || name == "comm_group") && !text.empty() && text != "0") node.group = printable(text);
  if (number) node.numbers[name] = *number;
}

void read_ids(pbf_reader& message, std::vector<uint64_t>& ids) {
  if (message.wire_type() == WireType::varint) return ids.push_back(message.get_uint64());
  for (const uint64_t id : message.get_packed_uint64()) ids.push_back(id);
}

/// Checks that a record is metadata, which has only strings and messages. A node has numeric fields too.
void require_metadata(pbf_reader message) {
  for (; message.next(); message.skip()) {
    if (message.wire_type() != WireType::length_delimited) fail("it is no metadata, with which a Chakra trace begins");
  }
}

ChakraNode read_node(pbf_reader message) {
  ChakraNode node;
  while (message.next()) {
    switch (message.tag_and_type()) {
      case tag_and_type(1, WireType::varint):
        node.id = message.get_uint64();
        break;
      case tag_and_type(2, WireType::length_delimited):
        node.name = printable(message.get_string());
        break;
      case tag_and_type(3, WireType::varint): {
        const uint64_t type = message.get_uint64();
        if (type > static_cast<uint64_t>(ChakraNode::Type::collective)) fail("its type {} is not known", type);
        node.type = static_cast<ChakraNode::Type>(type);
        break;
      }
      case tag_and_type(4, WireType::varint):
      case tag_and_type(4, WireType::length_delimited):
        read_ids(message, node.control_dependencies);
        break;
      case tag_and_type(5, WireType::varint):
      case tag_and_type(5, WireType::length_delimited):
        read_ids(message, node.data_dependencies);
        break;
      case tag_and_type(7, WireType::varint):
        node.microseconds = message.get_uint64();
        if (node.microseconds > uint64_t{1} << 36U) fail("it lasts {} us, which is past the limit", node.microseconds);
        break;
      case tag_and_type(8, WireType::length_delimited):
        if (pbf_reader inputs = message.get_message(); inputs.next(1, WireType::length_delimited))
          node.inputs = inputs.get_string();
        break;
      case tag_and_type(10, WireType::length_delimited):
        read_attribute(message.get_message(), node);
        break;
      default:
        message.skip();
    }
  }
  if (!node.name.starts_with("c10d::") && node.name.find("process_group") == std::string::npos &&
      node.type != ChakraNode::Type::metadata)
    node.inputs = std::string();
  return node;
}

}  // namespace

std::vector<ChakraNode> read_chakra(const std::string& path) {
  const std::string bytes = read_unpacked(path, largest_file);
  const char* next = bytes.data();
  const char* const end = next + bytes.size();
  std::vector<ChakraNode> nodes;
  // The first record is the file's metadata.
  for (size_t record = 1; next != end; ++record) {
    if (record > most_chakra_nodes) fail("{}: it has more than the limit of {} nodes", path, most_chakra_nodes);
    try {
      const uint64_t size = protozero::decode_varint(&next, end);
      if (size > static_cast<uint64_t>(end - next)) fail("it is cut off, or this is no Chakra trace");
      if (record > 1 && size == 0) fail("it is empty");
      record > 1 ? nodes.push_back(read_node({next, size})) : require_metadata({next, size});
      next += size;
    } catch (const protozero::exception& error) {
      fail("{}: record {}: it is damaged, or this is no Chakra trace ({})", path, record, error.what());
    } catch (const Error& error) {
      fail("{}: record {}: {}", path, record, error.what());
    }
  }
  if (nodes.empty()) fail("{}: it holds no nodes", path);
  return nodes;
}

}  // namespace fusesim::replay
