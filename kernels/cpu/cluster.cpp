#include "fusesim/kernels/cpu/cluster.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <future>
#include <utility>

#include "fusesim/base/launcher.hpp"

namespace fusesim::kernels {
namespace {

using namespace std::chrono_literals;

/// Little data is in flight at a time, or signals would queue behind it on a slow link.
constexpr int64_t segment_bytes = 256 << 10;
constexpr size_t segments_in_flight = 3;

/// The thread polls again soon after a message, and backs off while none comes.
constexpr Seconds shortest_sleep = 20us;
constexpr Seconds longest_sleep = 500us;
constexpr double sleep_share_of_quiet = 0.125;
constexpr Seconds heartbeat = 200ms;

/// Exits at once, since no thread can be unwound while it waits inside MPI or for a peer. The launcher then ends the
/// other processes.
[[noreturn]] void give_up(const std::string& message) {
  fmt::print(stderr, "fusesim: {}\n", message);
  std::_Exit(1);
}

/// Runs `call`, and exits with `message` on a timeout. MPI's own calls wait for all processes with no time limit.
void within(Seconds timeout, const std::string& message, const std::function<void()>& call) {
  // A large job is slow to start, however short the timeout for a running job is.
  constexpr Seconds least = 30s;
  std::promise<void> done;
  const std::jthread watch([&, ended = done.get_future()] {
    if (ended.wait_for(std::max(timeout, least)) == std::future_status::timeout) give_up(message);
  });
  const std::promise<void> ends_with_this_scope = std::move(done);
  call();
}

}  // namespace

struct Cluster::Header {
  enum class Kind : uint8_t { put, get, answer, signal, exchange, heartbeat, goodbye };

  Kind kind = Kind::heartbeat;
  DType wire = DType::int8;
  bool accumulate = false;
  int flag = -1;
  uint64_t number = 0;  ///< A ticket, or a heartbeat's pulse.
  Region region;
};

std::unique_ptr<Cluster> Cluster::join(Seconds timeout) {
  const auto place = launched_as();
  return place ? std::make_unique<Cluster>(place->first, place->second, timeout) : nullptr;
}

Cluster::Cluster(int rank, int size, Seconds timeout) : rank_(rank), size_(size), timeout_(timeout) {
  within(timeout, fmt::format("rank {} has started, and still waits for the others to", rank),
         [&] { postbox_ = std::make_unique<Postbox>(); });
  peers_.resize(size, {Clock::now()});
  thread_ = std::thread([this] { move_messages(); });
}

Cluster::~Cluster() {
  // After an error of this process alone, the others are not coming.
  const bool in_order = std::uncaught_exceptions() == 0;
  if (in_order) exchange("");
  {
    const std::scoped_lock lock(mutex_);
    phase_ = in_order ? Phase::leaving : Phase::abandoning;
  }
  posted_.notify_one();
  thread_.join();
  if (in_order)
    within(timeout_, fmt::format("rank {} has ended, and still waits for the others to", rank_), Postbox::close);
}

void Cluster::serve(const Host* host) {
  const std::scoped_lock lock(host_mutex_);
  host_ = host;
}

void Cluster::post(int to, const Header& header, const Matrix& payload) {
  Postbox::Letter letter{
      to, std::vector<std::byte>(sizeof header + payload.rows * payload.columns * bytes_of(header.wire))};
  std::memcpy(letter.bytes.data(), &header, sizeof header);
  kernels_.convert(payload, packed(letter.bytes.data() + sizeof header, payload.rows, payload.columns, header.wire));
  {
    const std::scoped_lock lock(mutex_);
    outbox_.push_back(std::move(letter));
  }
  posted_.notify_one();
}

void Cluster::await_unanswered(size_t leaving) {
  std::unique_lock lock(mutex_);
  answered_.wait(lock, [&] {
    std::erase_if(unanswered_, [&](uint64_t ticket) { return !open_tickets_.contains(ticket); });
    return unanswered_.size() <= leaving;
  });
}

/// Calls `send(rows, columns, ticket, is_last)` for boxes that tile the matrix.
template <typename Send>
void Cluster::in_segments(const Matrix& matrix, DType wire, bool leaves_unanswered, const Send& send) {
  await_unanswered(leaves_unanswered ? segments_in_flight - 1 : 0);
  const int64_t columns = std::min(matrix.columns, segment_bytes / bytes_of(wire));
  const int64_t rows = segment_bytes / bytes_of(wire) / columns;
  std::deque<uint64_t> waiting;
  const auto wait_until_fewer_than = [&](size_t count) {
    std::unique_lock lock(mutex_);
    for (; waiting.size() >= count; waiting.pop_front())
      answered_.wait(lock, [&] { return !open_tickets_.contains(waiting.front()); });
  };
  for (int64_t top = 0; top < matrix.rows; top += rows) {
    for (int64_t left = 0; left < matrix.columns; left += columns) {
      const Range some_rows{top, std::min(top + rows, matrix.rows)};
      const Range some_columns{left, std::min(left + columns, matrix.columns)};
      wait_until_fewer_than(segments_in_flight);
      {
        const std::scoped_lock lock(mutex_);
        waiting.push_back(next_ticket_++);
        open_tickets_[waiting.back()] = matrix.box(some_rows, some_columns);
      }
      send(some_rows, some_columns, waiting.back(), some_rows.end == matrix.rows && some_columns.end == matrix.columns);
    }
  }
  if (!leaves_unanswered) return wait_until_fewer_than(1);
  const std::scoped_lock lock(mutex_);
  unanswered_.insert(unanswered_.end(), waiting.begin(), waiting.end());
}

void Cluster::put(int to, const Matrix& values, const Transfer& transfer) {
  const Region& target = transfer.target;
  const std::optional<Flag> notify = transfer.notify;
  if (values.empty() && notify) signal(to, *notify);
  if (values.empty()) return;
  in_segments(
      values, transfer.dtype, transfer.pipelined && !notify,
      [&](Range rows, Range columns, uint64_t ticket, bool is_last) {
        const Region part{target.buffer, rows.shifted(target.rows.begin), columns.shifted(target.columns.begin)};
        const int flag = is_last && notify ? static_cast<int>(*notify) : -1;
        post(to, {Header::Kind::put, transfer.dtype, transfer.accumulate, flag, ticket, part},
             values.box(rows, columns));
      });
}

void Cluster::get(int from, const Region& source, const Matrix& into, DType wire) {
  if (into.empty()) return;
  in_segments(into, wire, false, [&](Range rows, Range columns, uint64_t ticket, bool /*is_last*/) {
    const Region part{source.buffer, rows.shifted(source.rows.begin), columns.shifted(source.columns.begin)};
    post(from, {.kind = Header::Kind::get, .wire = wire, .number = ticket, .region = part});
  });
}

void Cluster::signal(int to, Flag flag) {
  await_unanswered(0);
  post(to, {.kind = Header::Kind::signal, .flag = static_cast<int>(flag)});
}

std::vector<std::string> Cluster::exchange(const std::string& own) {
  await_unanswered(0);
  std::string copy = own;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    post(peer, {Header::Kind::exchange},
         packed(reinterpret_cast<std::byte*>(copy.data()), 1, std::ssize(copy), DType::int8));
  }
  std::unique_lock lock(mutex_);
  peers_[rank_].exchanged.push_back(own);
  std::vector<std::string> all;
  for (Peer& peer : peers_) {
    answered_.wait(lock, [&] { return !peer.exchanged.empty(); });
    all.push_back(std::move(peer.exchanged.front()));
    peer.exchanged.pop_front();
  }
  return all;
}

void Cluster::serve_request(int peer, Header header, const Matrix& values) {
  const std::scoped_lock lock(host_mutex_);
  // This rank has failed, and is on its way out.
  if (host_ == nullptr) return;
  const Header::Kind kind = std::exchange(header.kind, Header::Kind::answer);
  if (kind == Header::Kind::get) return post(peer, header, host_->view(header.region));
  if (kind == Header::Kind::put) {
    host_->store(header.region, values, header.accumulate);
    post(peer, {.kind = Header::Kind::answer, .number = header.number});
  }
  if (header.flag >= 0) host_->raise(Flag{header.flag});
}

void Cluster::handle(Postbox::Letter& letter) {
  Header header;
  std::memcpy(&header, letter.bytes.data(), sizeof header);
  const std::span payload = std::span(letter.bytes).subspan(sizeof header);
  const Region& region = header.region;
  const Matrix values = packed(payload.data(), region.rows.size(), region.columns.size(), header.wire);
  Peer& peer = peers_[letter.peer];
  peer.last_heard = Clock::now();

  switch (header.kind) {
    case Header::Kind::put:
    case Header::Kind::get:
    case Header::Kind::signal:
      return serve_request(letter.peer, header, values);
    case Header::Kind::heartbeat:
      peers_pulse_ += header.number - std::exchange(peer.pulse, header.number);
      return;
    case Header::Kind::goodbye:
      peer.has_left = true;
      return;
    default:
      break;
  }
  const std::scoped_lock lock(mutex_);
  if (header.kind == Header::Kind::exchange) {
    peer.exchanged.emplace_back(reinterpret_cast<const char*>(payload.data()), payload.size());
  } else {
    if (!values.empty()) kernels_.convert(values, open_tickets_.at(header.number));
    open_tickets_.erase(header.number);
    note_progress();
  }
  answered_.notify_all();
}

void Cluster::keep_in_touch(Clock::time_point now) {
  if (now - last_heartbeat_ < heartbeat) return;
  // If this process was itself held up, the peers' silence says nothing yet.
  const bool was_away = now - std::exchange(last_heartbeat_, now) > timeout_ / 2;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_ || peers_[peer].has_left) continue;
    if (was_away) peers_[peer].last_heard = now;
    if (now - peers_[peer].last_heard > timeout_) {
      give_up(fmt::format("rank {} is dead or stuck: rank {} has heard nothing from it for {:.0f} s (--timeout)", peer,
                          rank_, timeout_.count()));
    }
  }
}

void Cluster::move_messages() {
  // The kernel would otherwise stretch every sleep by 50 us.
  prctl(PR_SET_TIMERSLACK, 1000);
  const auto to_all = [&](const Header& header) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) post(peer, header);
    }
  };
  bool said_goodbye = false;
  for (Clock::time_point last_message = Clock::now();;) {
    std::vector<Postbox::Letter> letters;
    Phase phase{};
    {
      std::unique_lock lock(mutex_);
      const Seconds sleep =
          std::clamp<Seconds>((Clock::now() - last_message) * sleep_share_of_quiet, shortest_sleep, longest_sleep);
      posted_.wait_for(lock, sleep, [&] { return !outbox_.empty(); });
      letters.swap(outbox_);
      phase = phase_;
    }
    if (phase == Phase::abandoning) return;
    if (!letters.empty()) last_message = Clock::now();
    const bool had_nothing_to_send = letters.empty();
    for (Postbox::Letter& letter : letters) postbox_->send(std::move(letter));
    for (Postbox::Letter& letter : postbox_->poll()) {
      handle(letter);
      last_message = Clock::now();
    }

    const Clock::time_point before = last_heartbeat_;
    keep_in_touch(Clock::now());
    // A goodbye is a process's last message, so nothing is in flight once every peer's has arrived.
    const bool all_left = std::ranges::count(peers_, true, &Peer::has_left) == size_ - 1;
    if (said_goodbye && all_left && had_nothing_to_send && !postbox_->is_sending()) return;
    if (said_goodbye) continue;
    said_goodbye = phase == Phase::leaving;
    if (said_goodbye) to_all({Header::Kind::goodbye});
    if (!said_goodbye && last_heartbeat_ != before) to_all({.number = own_pulse_});
  }
}

}  // namespace fusesim::kernels
