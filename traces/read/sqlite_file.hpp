#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct sqlite3;       // NOLINT(readability-identifier-naming): SQLite's.
struct sqlite3_stmt;  // NOLINT(readability-identifier-naming)

namespace fusesim {

bool is_sqlite(std::string_view start);

/// Reads the tables of an untrusted SQLite database, plain or gzipped. SQLite is given the bytes and not the path, so
/// it can neither lock the file nor leave others beside it. No SQL from the file is run.
class SqliteFile {
 public:
  class Row {
   public:
    /// Nothing for a null or a value of another type.
    std::optional<int64_t> integer(int column) const;
    /// "" for a null or a value of another type. The view is valid until the next row.
    std::string_view text(int column) const;

   private:
    friend SqliteFile;
    Row(SqliteFile& file, sqlite3_stmt* statement) : file_(file), statement_(statement) {}

    SqliteFile& file_;
    sqlite3_stmt* statement_;
  };

  using Visit = std::function<void(const Row&)>;

  explicit SqliteFile(const std::string& path);

  /// Visits these columns of each row. A missing table has no rows, and a missing column is null. Views and computed
  /// columns count as missing.
  void scan(const char* table, std::initializer_list<std::string_view> columns, const Visit& visit);

 private:
  void load_bytes();
  void require_all_pages() const;
  void query(const std::string& sql, const Visit& visit);
  [[noreturn]] void fail_as_damaged(std::string_view cause) const;

  std::string path_;
  std::shared_ptr<char> bytes_;
  int64_t size_ = 0;
  int64_t text_left_ = 0;  ///< A damaged file may list its pages many times over, which this allowance stops.
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace fusesim
