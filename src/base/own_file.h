#pragma once

#include "base/file.h"

namespace aliquot {

// A descriptor that is kept for long in another's program, which may close it and reuse its number.
class OwnFile {
 public:
  OwnFile() = default;
  OwnFile(const OwnFile&) = delete;
  OwnFile& operator=(const OwnFile&) = delete;
  ~OwnFile() { reset(); }

  // Null if there is none, or it is no longer the same.
  const File* get() const {
    const std::optional<FileFacts> facts = identity_ ? facts_of(file_.descriptor()) : std::nullopt;
    return facts && facts->is_same_file(*identity_) ? &file_ : nullptr;
  }

  void reset(File file = {}) {
    if (get() == nullptr) file_.release();
    file_ = std::move(file);
    identity_ = file_ ? facts_of(file_.descriptor()) : std::nullopt;
  }

  void forget() {
    file_.release();
    identity_.reset();
  }

 private:
  File file_;
  std::optional<FileFacts> identity_;
};

}  // namespace aliquot
