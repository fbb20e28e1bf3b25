#pragma once

#include <string>
#include <utility>

namespace aliquot::monitor {

// A TCP socket that never blocks, and is closed on exec.
class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

class Listener {
 public:
  // PORT, :PORT, HOST:PORT or [IPV6]:PORT. Without a host it is loopback, and port 0 is any free one.
  // An error starts with `source`.
  Listener(const std::string& address, const char* source);

  int descriptor() const { return socket_.descriptor(); }
  // In numbers, with the port that it got.
  std::string address() const;

  // On failure the result is closed and errno holds the cause.
  Socket accept() const;

 private:
  Socket socket_;
};

}  // namespace aliquot::monitor
