#include "cuda/core/image.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

namespace sim::cuda {
namespace {

// Words keep their dots, so the instruction `ld.global.u32` is not mistaken for the directive `.global`.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  // Empty at the end.
  std::string_view next() {
    skip_blanks();
    std::size_t length = std::find_if_not(rest_.begin(), rest_.end(), is_in_word) - rest_.begin();
    if (length == 0 && !rest_.empty()) length = 1;
    const auto token = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return token;
  }
  std::string_view peek() const { return Tokens(*this).next(); }

 private:
  static bool is_in_word(unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '$' || c == '%';
  }

  void skip_past(std::string_view end) {
    const auto at = rest_.find(end);
    rest_.remove_prefix(at == std::string_view::npos ? rest_.size() : at + end.size());
  }

  void skip_blanks() {
    for (;;) {
      rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
      if (!rest_.starts_with("//") && !rest_.starts_with("/*")) return;
      skip_past(rest_.starts_with("//") ? "\n" : "*/");
    }
  }

  std::string_view rest_;
};

Bytes number_in(std::string_view text) {
  Bytes value = 0;
  std::from_chars(text.begin(), text.end(), value);
  return value;
}

// Reads `.align 4 .b8 name[16][2]`.
std::pair<std::string, Bytes> read_variable(Tokens& tokens) {
  Bytes size = 1;
  auto word = tokens.next();
  for (; word.starts_with('.'); word = tokens.next()) {
    if (word == ".align") {
      tokens.next();
    } else if (word.size() > 2 && number_in(word.substr(2)) > 0) {
      size *= word[1] == 'v' ? number_in(word.substr(2)) : number_in(word.substr(2)) / 8;
    }
  }
  while (tokens.peek() == "[") {
    tokens.next();
    size *= number_in(tokens.next());
    tokens.next();
  }
  return {std::string(word), size};
}

}  // namespace

Image parse_image(std::string_view text) {
  Image image;
  Tokens tokens(text);
  if (tokens.peek() != ".version") return image;
  Entry* entry = nullptr;
  bool in_parameters = false;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "(" || token == ")") {
      in_parameters = token == "(";
    } else if (token == ".entry") {
      entry = &image.entries[std::string(tokens.next())];
    } else if (token == ".func") {
      entry = nullptr;
    } else if (token == ".global" && !in_parameters) {
      image.globals.insert(read_variable(tokens));
    } else if (token == ".local" && entry != nullptr && !in_parameters) {
      entry->frame += read_variable(tokens).second;
    } else if (token == "malloc" && entry != nullptr) {
      entry->calls_malloc = true;
    }
  }
  std::erase_if(image.globals, [](const auto& global) { return global.second == 0; });
  return image;
}

}  // namespace sim::cuda
