#include "fusesim/base/report_file.hpp"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/programs.hpp"
#include "fusesim/base/text.hpp"
#include "fusesim/base/writing.hpp"

namespace fusesim {
namespace {

constexpr const char* png_program = "fusesim-png";

std::string ending_of(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : lower_case(name.substr(dot));
}

/// Sends all of `question`, and then reads until the other end closes.
std::string answer_over(int socket, std::string_view question) {
  while (!question.empty()) {
    const ssize_t sent = send(socket, question.data(), question.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    if (sent > 0) question.remove_prefix(sent);
  }
  shutdown(socket, SHUT_WR);
  std::string answer;
  std::array<char, 1U << 14U> block{};
  for (ssize_t size = 0; (size = read(socket, block.data(), block.size())) != 0;) {
    if (size < 0 && errno != EINTR) break;
    if (size > 0) answer.append(block.data(), size);
  }
  return answer;
}

/// Another program draws the image, since loading its libraries would slow the start of every command.
std::string png_of(const std::string& svg) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start {}: {}", png_program, last_failure());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  std::string program = sibling_program(png_program);
  const std::array<char*, 2> words{program.data(), nullptr};
  pid_t child = 0;
  const bool has_started = posix_spawn(&child, program.c_str(), &actions, nullptr, words.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string image = has_started ? answer_over(ends[0], svg) : "";
  close(ends[0]);
  int status = 0;
  while (has_started && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0 || image.empty()) fail("{} could not draw the figure; name an .svg file instead", program);
  return image;
}

}  // namespace

void require_report_format(const std::string& path) {
  const std::string ending = ending_of(path);
  if (ending == ".png" && access(sibling_program(png_program).c_str(), X_OK) != 0) {
    fail(
        "{}: PNG files need {} beside fusesim, which is built only where librsvg is installed; an .svg file does "
        "without",
        printable(path), png_program);
  }
  if (ending.empty() || ending == ".html" || ending == ".htm" || names_a_figure(path)) return;
  fail("{}: '{}' is no format of a report; end the name in .html for a page, or in .svg or .png for a figure",
       printable(path), printable(ending));
}

bool names_a_figure(const std::string& path) { return ending_of(path) == ".svg" || ending_of(path) == ".png"; }

void write_report(const std::string& path, const std::function<std::string()>& page,
                  const std::function<std::string()>& figure) {
  require_report_format(path);
  if (!names_a_figure(path)) return write_file(path, page());
  // Only a file of its own needs the namespace.
  const std::string svg = figure().insert(std::string_view("<svg").size(), R"( xmlns="http://www.w3.org/2000/svg")");
  write_file(path, ending_of(path) == ".png" ? png_of(svg) : svg);
}

}  // namespace fusesim
