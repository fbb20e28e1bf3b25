// The file that the processes of one state folder share. All zeros is its valid first state, and no part
// of it is ever locked, so a process may die or stop anywhere. Byte locks on the file only show who lives.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/hardware.h"
#include "machine/schedule.h"

namespace sim {

inline constexpr std::uint64_t kLayoutVersion = 0x53494d'0001;
inline constexpr std::uint32_t kSlots = 512;
inline constexpr std::uint32_t kExports = 1024;

// The byte of the file whose lock keeps a slot, or an export, alive.
constexpr std::int64_t slot_byte(std::uint32_t slot) { return slot; }
constexpr std::int64_t export_byte(std::uint32_t index) { return kSlots + index; }

struct Holding {
  std::atomic<Bytes> bytes;
  std::atomic<std::uint32_t> contexts;
  std::atomic<bool> graphics;
};

// Written by its process only, except that anyone clears the serial number of a dead one.
struct alignas(64) Slot {
  std::atomic<std::uint64_t> serial;
  std::atomic<std::uint32_t> pid;
  std::array<Holding, kGpus> holdings;
};

// A ring of a process's recent figures, from which NVML can report late.
struct History {
  static constexpr Nanos kResolution = 20ms;
  struct Sample {
    std::atomic<Nanos> time;
    std::atomic<Bytes> bytes;
  };

  std::atomic<std::uint32_t> count;
  std::array<Sample, 256> samples;
};

// Memory that other processes can open. It outlives its owner while anyone holds its lock.
struct Export {
  std::atomic<std::uint64_t> serial;
  std::atomic<std::uint64_t> owner;
  std::array<std::atomic<std::uint64_t>, 16> heirs;  // The first that lives is charged after the owner.
  int gpu;
  Bytes size;
  Bytes card_bytes;
};

// What NVML's setters change. Zero is the default of each.
struct Settings {
  std::atomic<unsigned> power_limit;
  std::atomic<unsigned> compute_mode;
  std::atomic<unsigned> persistence;
  std::atomic<unsigned> memory_clock;
  std::atomic<unsigned> graphics_clock;
};

struct CallCount {
  std::atomic<std::uint64_t> key;
  std::atomic<std::uint64_t> calls;
  std::array<char, 64> name;
};

struct StoredSchedule {
  Nanos time;
  std::array<Slicer, kGpus> slicers;
  std::size_t lane_count;
  std::size_t client_count;
  std::array<Lane, kMostLanes> lanes;
  std::array<Client, std::size_t{kSlots} * kGpus> clients;
};

struct Layout {
  std::atomic<std::uint64_t> version;
  std::atomic<std::uint64_t> last_serial;
  std::atomic<std::uint32_t> last_stream;
  std::atomic<std::uint32_t> slots_used;
  std::atomic<std::uint32_t> exports_used;
  std::atomic<std::uint64_t> contexts_created;
  std::atomic<Nanos> last_reaping;
  // revision * schedules.size() + the index of the current schedule. Each slot writes two of them.
  std::atomic<std::uint64_t> current;
  std::array<Settings, kGpus> settings;
  std::array<Slot, kSlots> slots;
  std::array<CallCount, 1024> call_counts;
  std::array<Export, kExports> exports;
  std::array<std::array<History, kGpus>, kSlots> histories;
  std::array<StoredSchedule, std::size_t{kSlots} * 2> schedules;
  std::array<OpTable, kSlots> ops;
};

// The contents of exported memory follow the layout in the file.
constexpr std::int64_t contents_offset(std::uint32_t index) {
  return static_cast<std::int64_t>(round_up(sizeof(Layout), kPageBytes) + index * kContentBytes);
}

}  // namespace sim
