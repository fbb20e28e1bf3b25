#pragma once

#include <atomic>
#include <memory>

namespace aliquot {

// An object that is made at first use and never destroyed, so exit handlers can still use it.
// It takes no lock, which makes it safe across fork and inside the dynamic loader. Threads that race
// each make one, and all but one are discarded.
template <class T>
class Lazy {
 public:
  template <class Make>
  T& get(const Make& make) {
    T* current = peek();
    if (current != nullptr) [[likely]]
      return *current;
    std::unique_ptr<T> made = make();
    return object_.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
  }

  T* peek() const { return object_.load(std::memory_order_acquire); }
  T* abandon() { return object_.exchange(nullptr); }

 private:
  std::atomic<T*> object_{};
};

}  // namespace aliquot
