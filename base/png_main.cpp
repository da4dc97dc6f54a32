// fusesim-png: turns the SVG figure on its standard input into a PNG image on its standard output.

#include <cairo.h>
#include <fontconfig/fontconfig.h>
#include <librsvg/rsvg.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <string>

namespace {

int give_up(const char* cause) {
  std::fprintf(stderr, "fusesim-png: %s\n", cause);
  return 2;
}

cairo_status_t put(void* /*unused*/, const unsigned char* bytes, unsigned size) {
  return std::fwrite(bytes, 1, size, stdout) == size ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_WRITE_ERROR;
}

/// A wheel brings its fonts. The machine may have none, or settings for another release of Fontconfig.
void prefer_own_fonts() {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "fonts";
  if (!std::filesystem::is_directory(folder, ignored)) return;
  FcConfig* config = FcConfigCreate();
  for (const auto& font : std::filesystem::directory_iterator(folder, ignored))
    FcConfigAppFontAddFile(config, reinterpret_cast<const FcChar8*>(font.path().c_str()));
  FcConfigSetCurrent(config);
}

}  // namespace

int main() {
  if (isatty(STDIN_FILENO) != 0) return give_up("fusesim starts this program; give that --report FILE.png");
  prefer_own_fonts();
  const std::string svg(std::istreambuf_iterator<char>(std::cin), {});
  GError* error = nullptr;
  RsvgHandle* figure = rsvg_handle_new_from_data(reinterpret_cast<const guint8*>(svg.data()), svg.size(), &error);
  if (figure == nullptr) return give_up(error->message);
  double width = 0;
  double height = 0;
  if (rsvg_handle_get_intrinsic_size_in_pixels(figure, &width, &height) == 0) return give_up("the figure has no size");

  // The usual figure gets 2,000 pixels across, which fills a slide, and gives 300 an inch over a paper's page.
  constexpr double most_pixels_across = 6000;
  const double scale = std::min(4.0, most_pixels_across / std::max(width, height));
  const RsvgRectangle area{0, 0, width * scale, height * scale};
  cairo_surface_t* image =
      cairo_image_surface_create(CAIRO_FORMAT_RGB24, static_cast<int>(area.width), static_cast<int>(area.height));
  if (rsvg_handle_render_document(figure, cairo_create(image), &area, &error) == 0) return give_up(error->message);
  const cairo_status_t status = cairo_surface_write_to_png_stream(image, put, nullptr);
  // The process ends here, so nothing is freed, and a leak checker has nothing to say.
  _exit(status != CAIRO_STATUS_SUCCESS || std::fflush(stdout) != 0 ? give_up("the image cannot be written") : 0);
}
