#include "fusesim/sim/engine/wire.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <span>

namespace fusesim::engine {
namespace {

/// Raise the first number when the meaning of a field changes.
constexpr uint64_t signature = (uint64_t{5} << 32U) | (sizeof(Activity) << 16U) | sizeof(Plan::Header);

template <typename Header, size_t Lists>
struct Envelope {
  uint64_t signature;
  Header header;
  std::array<size_t, Lists> sizes;
};

template <typename Plain>
iovec bytes_of(const Plain* values, size_t count) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  return {const_cast<Plain*>(values), count * sizeof(Plain)};
}

/// Sends or receives all parts in one system call if they fit, since each call may wake the other process.
bool move_all(int socket, std::span<iovec> parts, bool sending, Idle idle) {
  for (size_t moved = 0;;) {
    for (; !parts.empty() && moved >= parts.front().iov_len; parts = parts.subspan(1)) moved -= parts.front().iov_len;
    if (parts.empty()) return true;
    parts.front() = {static_cast<char*>(parts.front().iov_base) + moved, parts.front().iov_len - moved};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t result = sending ? sendmsg(socket, &message, MSG_NOSIGNAL) : recvmsg(socket, &message, 0);
    if (result == 0 || (result < 0 && errno != EINTR && errno != EAGAIN)) return false;
    if (result < 0) idle();
    moved = result < 0 ? 0 : result;
  }
}

template <typename Header, typename... Lists>
bool send_all(int socket, Idle idle, const Header& header, const Lists&... lists) {
  const Envelope<Header, sizeof...(Lists)> envelope{signature, header, {lists.size()...}};
  std::array parts{bytes_of(&envelope, 1), bytes_of(lists.data(), lists.size())...};
  return move_all(socket, parts, true, idle);
}

template <typename Header, typename... Lists>
bool receive_all(int socket, Idle idle, Header& header, Lists&... lists) {
  Envelope<Header, sizeof...(Lists)> envelope{};
  std::array first{bytes_of(&envelope, 1)};
  if (!move_all(socket, first, false, idle) || envelope.signature != signature) return false;
  header = envelope.header;
  size_t list = 0;
  (lists.resize(envelope.sizes.at(list++)), ...);
  std::array parts{bytes_of(lists.data(), lists.size())...};
  return move_all(socket, parts, false, idle);
}

}  // namespace

bool send(int socket, const Plan& plan, Idle idle) {
  return send_all(socket, idle, plan.header, plan.capacities, plan.routes, plan.lanes, plan.activities, plan.targets);
}

bool receive(int socket, Plan& plan) {
  return receive_all(
      socket, [] {}, plan.header, plan.capacities, plan.routes, plan.lanes, plan.activities, plan.targets);
}

bool send(int socket, const Reply& reply) {
  return send_all(
      socket, [] {}, reply.header, reply.spans);
}

bool receive(int socket, Reply& reply, Idle idle) { return receive_all(socket, idle, reply.header, reply.spans); }

}  // namespace fusesim::engine
