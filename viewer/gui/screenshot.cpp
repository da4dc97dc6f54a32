#include <stb_image_write.h>

#include "fusesim/base/error.hpp"
#include "fusesim/base/writing.hpp"
#include "fusesim/viewer/gui/app.hpp"
#include "fusesim/viewer/gui/display.hpp"
#include "fusesim/viewer/gui/theme.hpp"

// Dear ImGui's output is only textured triangles, which are drawn here without a GPU.

namespace fusesim::viewer {
namespace {

constexpr int channels = 3;

class Picture {
 public:
  Picture(int width, int height)
      : width_(width), height_(height), pixels_(static_cast<size_t>(width) * height * channels, 0xff) {
    ImGui::GetIO().Fonts->GetTexDataAsAlpha8(&font_, &font_width_, &font_height_);
  }

  void draw(const ImDrawData& data) {
    for (int index = 0; index < data.CmdListsCount; ++index) {
      const ImDrawList& list = *data.CmdLists[index];
      for (const ImDrawCmd& command : list.CmdBuffer) {
        const auto vertex = [&](unsigned number) {
          return &list.VtxBuffer.Data[command.VtxOffset + list.IdxBuffer.Data[command.IdxOffset + number]];
        };
        for (unsigned first = 0; first < command.ElemCount; first += 3)
          triangle({vertex(first), vertex(first + 1), vertex(first + 2)}, command.ClipRect);
      }
    }
  }

  std::string png() const {
    std::string bytes;
    const auto append = [](void* text, void* data, int size) {
      static_cast<std::string*>(text)->append(static_cast<const char*>(data), size);
    };
    if (stbi_write_png_to_func(append, &bytes, width_, height_, channels, pixels_.data(), 0) == 0)
      fail("the picture could not be encoded");
    return bytes;
  }

 private:
  using Corners = std::array<const ImDrawVert*, 3>;

  /// Twice the signed area of the triangle a, b, (x, y).
  static double area(ImVec2 a, ImVec2 b, double x, double y) {
    return (static_cast<double>(b.x) - a.x) * (y - a.y) - (static_cast<double>(b.y) - a.y) * (x - a.x);
  }

  void triangle(const Corners& corners, const ImVec4& clip) {
    const auto [a, b, c] = std::array{corners[0]->pos, corners[1]->pos, corners[2]->pos};
    const double whole = area(a, b, c.x, c.y);
    if (whole == 0) return;
    const auto first = [](float least, float edge) { return static_cast<int>(std::max({least, edge, 0.0F})); };
    const auto end = [](float most, float edge, int size) {
      return static_cast<int>(std::ceil(std::min({most, edge, static_cast<float>(size)})));
    };
    for (int y = first(std::min({a.y, b.y, c.y}), clip.y), bottom = end(std::max({a.y, b.y, c.y}), clip.w, height_);
         y < bottom; ++y) {
      for (int x = first(std::min({a.x, b.x, c.x}), clip.x), right = end(std::max({a.x, b.x, c.x}), clip.z, width_);
           x < right; ++x) {
        // Sample just off the pixel's centre, so that no sample lies on an edge that two triangles share.
        const double across = x + 0.50013;
        const double down = y + 0.50029;
        const std::array weights{area(b, c, across, down) / whole, area(c, a, across, down) / whole,
                                 area(a, b, across, down) / whole};
        if (std::ranges::min(weights) >= 0) blend(x, y, corners, weights);
      }
    }
  }

  void blend(int x, int y, const Corners& corners, const std::array<double, 3>& weights) {
    const auto mixed = [&](const auto& value_of) {
      return weights[0] * value_of(*corners[0]) + weights[1] * value_of(*corners[1]) +
             weights[2] * value_of(*corners[2]);
    };
    const auto channel = [&](unsigned number) {
      return mixed([&](const ImDrawVert& corner) { return corner.col >> (8 * number) & 0xffU; });
    };
    const double alpha = channel(3) / 255 *
                         coverage(mixed([](const ImDrawVert& corner) { return corner.uv.x; }),
                                  mixed([](const ImDrawVert& corner) { return corner.uv.y; }));
    for (unsigned number = 0; number < channels; ++number) {
      unsigned char& pixel = pixels_[(static_cast<size_t>(y) * width_ + x) * channels + number];
      pixel = static_cast<unsigned char>(std::lround(pixel + alpha * (channel(number) - pixel)));
    }
  }

  /// Samples the font's texture with bilinear filtering.
  double coverage(double u, double v) const {
    const double x = std::clamp(u * font_width_ - 0.5, 0.0, font_width_ - 1.001);
    const double y = std::clamp(v * font_height_ - 0.5, 0.0, font_height_ - 1.001);
    const auto [column, row] = std::pair{static_cast<ptrdiff_t>(x), static_cast<ptrdiff_t>(y)};
    const auto along = [&](const unsigned char* texel) {
      return texel[0] + (x - static_cast<double>(column)) * (texel[1] - texel[0]);
    };
    const double upper = along(font_ + row * font_width_ + column);
    return (upper + (y - static_cast<double>(row)) * (along(font_ + (row + 1) * font_width_ + column) - upper)) / 255;
  }

  int width_;
  int height_;
  std::vector<unsigned char> pixels_;
  unsigned char* font_ = nullptr;
  int font_width_ = 0;
  int font_height_ = 0;
};

}  // namespace

std::string write_screenshot(Session& session, const DisplayOptions& options, const std::string& path) {
  // Tables and tabs find their sizes in the first frames.
  constexpr int frames = 4;
  const std::unique_ptr<ImGuiContext, void (*)(ImGuiContext*)> context(ImGui::CreateContext(), ImGui::DestroyContext);
  const float scale = options.scale.value_or(1);
  apply_theme(scale);
  ImGuiIO& io = ImGui::GetIO();
  io.DisplaySize = {std::round(static_cast<float>(options.width) * scale),
                    std::round(static_cast<float>(options.height) * scale)};
  io.BackendFlags |= ImGuiBackendFlags_RendererHasVtxOffset;
  Picture picture(static_cast<int>(io.DisplaySize.x), static_cast<int>(io.DisplaySize.y));
  App app(session, options.search);
  for (int frame = 0; frame < frames; ++frame) {
    ImGui::NewFrame();
    app.draw();
    ImGui::Render();
  }
  picture.draw(*ImGui::GetDrawData());
  write_file(path, picture.png());
  return app.state();
}

}  // namespace fusesim::viewer
