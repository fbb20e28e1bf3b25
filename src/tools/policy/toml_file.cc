#include "tools/policy/toml_file.h"

#include <algorithm>
#include <sstream>
#include <toml.hpp>

#include "base/messages.h"
#include "base/text.h"
#include "tools/monitor/printable.h"

namespace aliquot::policy {
namespace {

constexpr const char* kTables = "the tables are [default], [group.NAME] and [user.NAME]";

using LineStarts = std::vector<std::ptrdiff_t>;

// Distributions have versions 3 and 4 of toml11, which tell places differently.
#if TOML11_VERSION_MAJOR < 4
// location() counts the lines from the file's start each time, which took 2 s for 3,000 users.
unsigned line_of(const toml::value& value, const LineStarts& starts) {
  const auto* region = dynamic_cast<const toml::detail::region*>(toml::detail::get_region(value));
  if (region == nullptr) return value.location().line();
  return std::ranges::upper_bound(starts, region->first() - region->begin()) - starts.begin();
}
// A date is checked apart from the file, so its error has line 1 and only the date as that line's text.
unsigned line_of(const toml::syntax_error& error, const std::string& text) {
  const size_t at = error.location().line() == 1 ? text.find(error.location().line_str()) : text.npos;
  return at != text.npos ? 1 + std::ranges::count(text.substr(0, at), '\n') : error.location().line();
}
#else
unsigned line_of(const toml::value& value, const LineStarts& /*starts*/) {
  return value.location().first_line_number();
}
unsigned line_of(const toml::syntax_error& error, const std::string& /*text*/) {
  const auto& places = error.errors().front().locations();
  return places.empty() ? 1 : places.front().first.first_line_number();
}
#endif

std::string text_of_value(const toml::value& value, const std::string& key, const LineStarts& starts) {
  if (value.is_string()) return toml::get<std::string>(value);
  if (value.is_integer()) return std::to_string(value.as_integer());
  if (value.is_floating()) return fmt::format("{}", value.as_floating());
  if (value.is_boolean()) return value.as_boolean() ? "true" : "false";
  refuse("line {}: {}: {}", line_of(value, starts), key,
         value.is_table() ? R"(a table cannot be here; a name with a dot needs quotes, as in [user."a.b"])"
                          : R"(write a number, or text in quotes, such as "15m")");
}

const toml::table& as_table(const toml::value& value, const std::string& key, const LineStarts& starts) {
  if (!value.is_table()) refuse("line {}: '{}' is not in a table; {}", line_of(value, starts), key, kTables);
  return value.as_table();
}

Table read_table(Rule::Scope scope, const std::string& name, const toml::value& settings,
                 const LineStarts& starts) {
  Table table{scope, name, line_of(settings, starts), {}};
  for (const auto& [key, value] : as_table(settings, name, starts)) {
    Setting setting{key, line_of(value, starts), {}, value.is_array()};
    for (const toml::value& each : value.is_array() ? value.as_array() : toml::array(1, value))
      setting.values.push_back(text_of_value(each, key, starts));
    table.settings.push_back(std::move(setting));
  }
  std::ranges::sort(table.settings, {}, &Setting::line);
  return table;
}

// For `memory = 20GiB`, the commonest mistake, which the library explains badly.
bool lacks_quotes(const std::string& line) {
  const std::vector<std::string> words = split(line.substr(0, line.find('#')), " \t=");
  return words.size() >= 2 && line.find('=') != line.npos && line.find_first_of("\"'[{") == line.npos &&
         words[1] != "true" && words[1] != "false" && words[1].find_first_not_of("0123456789.") != line.npos;
}

// The message's first line is "[error] toml::FUNCTION: CAUSE", and the others are a drawing.
std::string cause_of(const toml::syntax_error& error) {
  std::vector<std::string> words = split(split(error.what(), "\n").at(0), " ");
  std::erase_if(words,
                [](const std::string& word) { return word == "[error]" || word.starts_with("toml::"); });
  std::string cause = words.empty() ? "this is not TOML" : join(words, " ");
  if (cause.ends_with('.')) cause.pop_back();
  return cause;
}

// It also refuses what toml11 cannot take: deep brackets overflow its stack, and at a byte that is not UTF-8
// version 3 reads past its buffer.
LineStarts find_lines(const std::string& text) {
  constexpr int kDeepest = 32;
  LineStarts starts{0};
  const auto invalid = static_cast<std::ptrdiff_t>(monitor::find_invalid_utf8(text));
  for (int at = 0, depth = 0; const char letter : text) {
    if (at++ == invalid) refuse("line {}: this is not UTF-8; save the file in that encoding", starts.size());
    if (letter == '\n') starts.push_back(at);
    if (letter == ']' || letter == '}') depth = std::max(depth - 1, 0);
    if ((letter == '[' || letter == '{') && ++depth > kDeepest)
      refuse("line {}: more than {} brackets are open", starts.size(), kDeepest);
  }
  return starts;
}

toml::value parse_toml(const std::string& text) try {
  std::istringstream stream(text);
  return toml::parse(stream, "policy");
} catch (const toml::syntax_error& error) {
  std::istringstream lines(text);
  const unsigned number = line_of(error, text);
  std::string line;
  for (unsigned read = 0; read < number; ++read) std::getline(lines, line);
  line = line.substr(0, std::min<size_t>(line.find('\r'), 80));
  refuse("line {}: {}, in: {}", number, lacks_quotes(line) ? "text needs quotes" : cause_of(error), line);
}

}  // namespace

std::vector<Table> parse_tables(const std::string& text) {
  std::vector<Table> tables;
  const LineStarts starts = find_lines(text);
  const toml::value file = parse_toml(text);
  for (const auto& [key, value] : file.as_table()) {
    const toml::table& table = as_table(value, key, starts);
    if (key == "default") {
      tables.push_back(read_table(Rule::Scope::kDefault, key, value, starts));
    } else if (key == "group" || key == "user") {
      for (const auto& [name, each] : table)
        tables.push_back(
            read_table(key == "user" ? Rule::Scope::kUser : Rule::Scope::kGroup, name, each, starts));
    } else {
      refuse("line {}: [{}] is unknown; {}", line_of(value, starts), key, kTables);
    }
  }
  std::ranges::sort(tables, {}, &Table::line);
  return tables;
}

}  // namespace aliquot::policy
