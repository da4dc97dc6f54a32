#include <GLFW/glfw3.h>
#include <backends/imgui_impl_glfw.h>
#include <backends/imgui_impl_opengl3.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/viewer/gui/app.hpp"
#include "fusesim/viewer/gui/display.hpp"
#include "fusesim/viewer/gui/theme.hpp"

namespace fusesim::viewer {
namespace {

/// Dear ImGui needs a few frames to settle after an event. Then nothing runs until the next.
constexpr int frames_an_event = 3;

[[noreturn]] void fail_without_display(std::string_view what) {
  const char* cause = nullptr;
  glfwGetError(&cause);
  fail("{} ({}); write a picture instead with --screenshot FILE.png", what,
       cause != nullptr ? cause : "no cause given");
}

void on_drop(GLFWwindow* window, int count, const char** paths) {
  double y = 0;
  int height = 0;
  glfwGetCursorPos(window, nullptr, &y);
  glfwGetWindowSize(window, nullptr, &height);
  static_cast<Session*>(glfwGetWindowUserPointer(window))->open({paths, paths + count}, 2 * y > height);
}

class Window {
 public:
  Window(Session& session, const DisplayOptions& options) : session_(session) {
    if (glfwInit() == 0) fail_without_display("there is no display to open a window on");
    float scale = 1;
    if (GLFWmonitor* monitor = glfwGetPrimaryMonitor()) glfwGetMonitorContentScale(monitor, &scale, nullptr);
    scale = options.scale.value_or(scale);
    glfwWindowHint(GLFW_CONTEXT_VERSION_MAJOR, 3);
    window_ =
        glfwCreateWindow(static_cast<int>(static_cast<float>(options.width) * scale),
                         static_cast<int>(static_cast<float>(options.height) * scale), "fusesim", nullptr, nullptr);
    if (window_ == nullptr) fail_without_display("the display has no OpenGL 3");
    glfwMakeContextCurrent(window_);
    glfwSwapInterval(1);
    glfwSetWindowUserPointer(window_, &session);
    glfwSetDropCallback(window_, on_drop);
    ImGui::CreateContext();
    apply_theme(scale);
    ImGui_ImplGlfw_InitForOpenGL(window_, true);
    ImGui_ImplOpenGL3_Init();
    keep_short_presses();
    session.set_wake(glfwPostEmptyEvent);
  }

  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  ~Window() {
    session_.set_wake({});
    ImGui_ImplOpenGL3_Shutdown();
    ImGui_ImplGlfw_Shutdown();
    ImGui::DestroyContext();
    glfwDestroyWindow(window_);
    glfwTerminate();
  }

  bool is_closed() const { return glfwWindowShouldClose(window_) != 0; }

  void draw(App& app) {
    ImGui_ImplOpenGL3_NewFrame();
    ImGui_ImplGlfw_NewFrame();
    ImGui::NewFrame();
    app.draw();
    ImGui::Render();
    release_keys();
    int width = 0;
    int height = 0;
    glfwGetFramebufferSize(window_, &width, &height);
    glViewport(0, 0, width, height);
    ImGui_ImplOpenGL3_RenderDrawData(ImGui::GetDrawData());
    glfwSwapBuffers(window_);
  }

 private:
  // Dear ImGui 1.86 has no input queue, and would miss a key that goes down and up between two frames. So presses are
  // passed on at once, and releases only after a frame.
  void keep_short_presses() {
    glfwSetKeyCallback(window_, [](GLFWwindow* window, int key, int code, int action, int modifiers) {
      if (action != GLFW_RELEASE) ImGui_ImplGlfw_KeyCallback(window, key, code, action, modifiers);
    });
  }

  void release_keys() {
    for (int key = GLFW_KEY_SPACE; key <= GLFW_KEY_LAST; ++key) {
      if (ImGui::GetIO().KeysDown[key] && glfwGetKey(window_, key) == GLFW_RELEASE)
        ImGui_ImplGlfw_KeyCallback(window_, key, 0, GLFW_RELEASE, 0);
    }
  }

  Session& session_;
  GLFWwindow* window_ = nullptr;
};

}  // namespace

std::string show_window(Session& session, const DisplayOptions& options) {
  Window window(session, options);
  App app(session, options.search);
  std::string written;
  while (true) {
    for (int frame = 0; frame < frames_an_event; ++frame) window.draw(app);
    if (!options.state_file.empty() && app.state() != written) write_file(options.state_file, written = app.state());
    if (window.is_closed() || app.wants_to_quit()) return app.state();
    glfwWaitEvents();
  }
}

}  // namespace fusesim::viewer
