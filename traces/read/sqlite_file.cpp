#include "fusesim/traces/read/sqlite_file.hpp"

#include <sqlite3.h>
#include <sys/mman.h>

#include <cstdio>
#include <filesystem>
#include <set>

#include "fusesim/base/error.hpp"
#include "fusesim/base/files.hpp"
#include "fusesim/base/interrupt.hpp"
#include "fusesim/base/text.hpp"

namespace fusesim {
namespace {

constexpr int64_t most_rows = 100'000'000;
constexpr int64_t sqlite_header_bytes = 100;

int64_t big_endian(std::string_view bytes) {
  int64_t value = 0;
  for (const char byte : bytes) value = 256 * value + static_cast<unsigned char>(byte);
  return value;
}

}  // namespace

bool is_sqlite(std::string_view start) { return start.starts_with("SQLite format 3"); }

std::optional<int64_t> SqliteFile::Row::integer(int column) const {
  sqlite3_value* value = sqlite3_column_value(statement_, column);
  return sqlite3_value_type(value) == SQLITE_INTEGER ? std::optional<int64_t>(sqlite3_value_int64(value))
                                                     : std::nullopt;
}

std::string_view SqliteFile::Row::text(int column) const {
  if (sqlite3_column_type(statement_, column) != SQLITE_TEXT) return "";
  const auto* letters = reinterpret_cast<const char*>(sqlite3_column_text(statement_, column));
  file_.text_left_ -= sqlite3_column_bytes(statement_, column);
  if (file_.text_left_ < 0) file_.fail_as_damaged("its rows hold more text than the file does");
  return letters != nullptr ? letters : "";
}

SqliteFile::SqliteFile(const std::string& path) : path_(path), database_(nullptr, sqlite3_close) {
  load_bytes();
  require_all_pages();
  // UTF-16 grows as it is decoded, and a table may be read more than once.
  text_left_ = 4 * size_;
  // These two bytes ask for a write-ahead log, which a database in memory cannot have. Only our copy changes.
  std::fill_n(bytes_.get() + 18, 2, '\1');

  sqlite3* database = nullptr;
  const int status = sqlite3_open_v2(":memory:", &database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(database);
  if (status != SQLITE_OK || sqlite3_deserialize(database, "main", reinterpret_cast<unsigned char*>(bytes_.get()),
                                                 size_, size_, SQLITE_DESERIALIZE_READONLY) != SQLITE_OK)
    fail("{}: SQLite cannot open it: {}", path, sqlite3_errmsg(database));
  sqlite3_db_config(database, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  for (const int feature : {SQLITE_DBCONFIG_TRUSTED_SCHEMA, SQLITE_DBCONFIG_ENABLE_VIEW})
    sqlite3_db_config(database, feature, 0, nullptr);
  sqlite3_drop_modules(database, nullptr);
  for (const char* sql : {"PRAGMA cell_size_check = ON", "SELECT 1 FROM sqlite_master LIMIT 1"})
    query(sql, [](const Row& /*unused*/) {});
}

void SqliteFile::load_bytes() {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path_, error);
  if (error) fail("{}: a database cannot be read from a pipe; give its file", path_);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path_.c_str(), "rbe"), std::fclose);
  void* mapped = file ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fileno(file.get()), 0)
                      : MAP_FAILED;
  if (mapped != MAP_FAILED) {
    bytes_.reset(static_cast<char*>(mapped), [size](char* start) { munmap(start, size); });
    size_ = static_cast<int64_t>(size);
    if (is_sqlite({bytes_.get(), size})) return;
  }
  // The file is gzipped, or on a file system that maps no files.
  constexpr size_t largest_unpacked = size_t{4} << 30U;
  const auto unpacked = std::make_shared<std::string>(read_unpacked(path_, largest_unpacked));
  bytes_ = {unpacked, unpacked->data()};
  size_ = std::ssize(*unpacked);
}

/// SQLite would call such a file malformed, or read zeros for the rest of its last page.
void SqliteFile::require_all_pages() const {
  if (size_ < sqlite_header_bytes) fail("{}: the database is cut off in its header; get the whole file", path_);
  const std::string_view header(bytes_.get(), sqlite_header_bytes);
  const int64_t page_bytes = big_endian(header.substr(16, 2));
  const int64_t whole = (page_bytes == 1 ? 65'536 : page_bytes) * big_endian(header.substr(28, 4));
  if (size_ < whole)
    fail("{}: the database is cut off after {} of its {} bytes; get the whole file", path_, size_, whole);
}

void SqliteFile::scan(const char* table, std::initializer_list<std::string_view> columns, const Visit& visit) {
  // This fails for a view too, without looking into it.
  if (sqlite3_table_column_metadata(database_.get(), "main", table, nullptr, nullptr, nullptr, nullptr, nullptr,
                                    nullptr) != SQLITE_OK)
    return;
  std::set<std::string> stored;
  query(fmt::format("PRAGMA table_xinfo({})", table), [&](const Row& column) {
    constexpr int name = 1;
    constexpr int hidden = 6;
    if (column.integer(hidden) == 0) stored.insert(lower_case(column.text(name)));
  });
  std::vector<std::string> chosen;
  chosen.reserve(columns.size());
  for (const std::string_view column : columns)
    chosen.push_back(stored.contains(lower_case(column)) ? fmt::format("\"{}\"", column) : "NULL");
  query(fmt::format("SELECT {} FROM {} NOT INDEXED", join(chosen), table), visit);
}

void SqliteFile::query(const std::string& sql, const Visit& visit) {
  sqlite3_stmt* prepared = nullptr;
  int status = sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &prepared, nullptr);
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared, sqlite3_finalize);
  if (status != SQLITE_OK) fail_as_damaged(sqlite3_errmsg(database_.get()));
  constexpr int64_t least_bytes_a_row = 4;
  const Row row(*this, prepared);
  for (int64_t rows = 1; (status = sqlite3_step(prepared)) == SQLITE_ROW; ++rows) {
    check_interruption();
    if (rows > size_ / least_bytes_a_row) fail_as_damaged("a table has more rows than the file can hold");
    if (rows > most_rows) fail("{}: a table has more than {} rows; profile fewer steps", path_, most_rows);
    visit(row);
  }
  if (status != SQLITE_DONE) fail_as_damaged(sqlite3_errmsg(database_.get()));
}

void SqliteFile::fail_as_damaged(std::string_view cause) const {
  fail("{}: the database is damaged ({}); copy or export it again", path_, printable(cause.substr(0, 200)));
}

}  // namespace fusesim
