// The requests that NVIDIA's libraries send to the kernel module with ioctl(), as far as Aliquot reads them.
// The layouts are those of releases 535 to 595. `./dev check-layouts` compares them with NVIDIA's source.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

namespace aliquot::kernel {

using Handle = std::uint32_t;
using Class = std::uint32_t;
using Status = std::uint32_t;

constexpr Status kOk = 0;
constexpr Status kNoMemory = 0x51;
constexpr Status kInvalidClient = 0x23, kInvalidHandle = 0x33, kNotFound = 0x57;

// A client is the root of a tree of objects. Freeing an object frees its children.
constexpr bool is_client(Class kind) { return kind == 0 || kind == 1 || kind == 0x41; }
constexpr Class kVideoMemory = 0x40;
constexpr Class kDevice = 0x80;
constexpr Class kSubdevice = 0x2080;
constexpr Class kMps = 0x900e;
constexpr Class kChannelGroup = 0xa06c;
// Each generation of GPUs has its own classes for these, with the same last byte.
constexpr bool is_channel(Class kind) { return kind > 0xff && (kind & 0xff) == 0x6f; }
constexpr bool is_compute_or_graphics(Class kind) {
  return kind > 0xff && ((kind & 0xff) == 0xc0 || (kind & 0xff) == 0x97);
}

// A request's code holds its size, so a request whose size has changed is not recognised.
template <class Request>
constexpr auto kCodeOf = static_cast<std::uint32_t>(_IOWR('F', Request::kNumber, Request));

struct Allocate {
  static constexpr int kNumber = 0x2b;
  Handle client, parent, handle;
  Class kind;
  void* parameters;
  void* rights;
  std::uint32_t parameters_size, flags;
  Status status;
};

struct ShortAllocate {
  static constexpr int kNumber = 0x2b;
  Handle client, parent, handle;
  Class kind;
  void* parameters;
  std::uint32_t parameters_size;  // Releases before 535 have the status here.
  Status status;
};

struct DeviceParameters {
  std::uint32_t instance;
};

struct ChannelGroupParameters {
  static constexpr std::uint32_t kComputeEngine = 1;
  std::array<Handle, 3> unused;
  std::uint32_t engine;
};

// The kernel module rounds the size up to whole pages, and writes it back.
struct MemoryParameters {
  std::array<std::uint32_t, 6> unused;
  std::uint32_t attributes;
  std::array<std::uint32_t, 9> more_unused;
  std::uint64_t size;
};

constexpr std::uint32_t kOnlyAddresses = 0x80000;  // a flag
constexpr bool has_huge_pages(std::uint32_t attributes) { return (attributes >> 23 & 3) == 3; }
// A request may leave the place open. The answer then says which it is.
constexpr bool is_on_host(std::uint32_t attributes) { return (attributes >> 25 & 3) == 1; }

// The graphics drivers' way to take memory.
struct HeapControl {
  static constexpr int kNumber = 0x4a;
  enum Function : std::uint32_t { kAllocate = 2, kFree = 3, kAllocateTiled = 6, kAllocateInRange = 14 };
  Handle client, parent;
  Function function;
  std::array<std::uint32_t, 2> unused;
  Status status;
  std::array<std::uint32_t, 5> more_unused;
  Handle handle;
  std::uint32_t type, flags;
  std::array<std::uint32_t, 6> shape;
  std::array<std::uint64_t, 13> sizes;

  static constexpr int attributes_index(Function of) { return of == kAllocateTiled ? 2 : 0; }
  static constexpr int size_index(Function of) { return of == kAllocateInRange ? 0 : 1; }

  std::uint32_t& attributes() { return shape[attributes_index(function)]; }
  std::uint64_t& size() { return sizes[size_index(function)]; }
  // A tiled surface has a height and a pitch.
  std::uint64_t wanted() { return function == kAllocateTiled ? std::uint64_t{shape[0]} * shape[1] : size(); }
};

// A second handle to the same object, perhaps in another client.
struct Duplicate {
  static constexpr int kNumber = 0x34;
  Handle client, parent, handle, source_client, source;
  std::uint32_t flags;
  Status status;
};

struct Free {
  static constexpr int kNumber = 0x29;
  Handle client, parent, handle;
  Status status;
};

struct Control {
  static constexpr int kNumber = 0x2a;
  Handle client, object;
  std::uint32_t command, flags;
  void* parameters;
  std::uint32_t parameters_size;
  Status status;
};

// For a subdevice. With no flags the answer is text: GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx.
struct GetUuid {
  static constexpr std::uint32_t kCommand = 0x2080014a;
  std::uint32_t index, flags, length;
  std::array<char, 256> text;
};

// For a subdevice. It takes channels off the GPU, in the middle of their work, until they are enabled again.
struct DisableChannels {
  static constexpr std::uint32_t kCommand = 0x2080110b;
  std::uint8_t disable;
  std::uint32_t count;
  std::uint8_t only_scheduling, rewind;
  void* event;
  std::array<Handle, 64> clients, channels;
};

// With these two, a descriptor holds objects until it is closed.
struct ExportObject {
  static constexpr std::uint32_t kCommand = 0x3d05;
  std::uint32_t type;
  Handle device, parent, handle;
  std::int32_t descriptor;
  std::uint32_t flags;
};

struct ExportObjects {
  static constexpr std::uint32_t kCommand = 0x3d0b;
  std::int32_t descriptor;
  Handle device;
  std::uint16_t capacity;
  std::array<std::uint8_t, 64> metadata;
  std::array<Handle, 512> handles;  // Zero empties that place in the descriptor.
  std::uint16_t count, first_place;
};

// The simulated driver has no kernel module. It names a function to stand in for one by sending
// kAttachSimulator, and sends all its requests on a descriptor that no file can have.
using Ioctl = int (*)(int descriptor, unsigned long code, void* request);
constexpr int kSimulatedDescriptor = -0xa119;
constexpr std::uint32_t kAttachSimulator = 1;

}  // namespace aliquot::kernel
