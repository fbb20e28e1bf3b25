#include "memory/graphs.h"

#include "memory/context_limits.h"
#include "memory/kernels.h"

namespace aliquot::memory {
namespace {

using Frames = std::map<Context*, Bytes>;

// Runs the call with room made for the frames from `next` on. Clears `fits` if it took too much.
CUresult with_stacks(const Frames& frames, Frames::const_iterator next, bool& fits, Call call) {
  if (next == frames.end()) return call();
  const Gpu::Measured measured = with_stack_for(
      *next->first, next->second, [&] { return with_stacks(frames, std::next(next), fits, call); });
  fits = fits && measured.fits;
  return measured.result;
}

// An update cannot be undone, so it succeeds once the stacks that it is known to need have fitted.
CUresult update_with_stacks(const Frames& frames, Call call) {
  bool fits = true;
  return with_stacks(frames, frames.begin(), fits, call);
}

}  // namespace

Graphs::Needs Graphs::find(CUgraphExec executable) {
  if (!ever_used_memory_) return nullptr;
  const std::scoped_lock lock(mutex_);
  const auto found = using_memory_.find(executable);
  return found != using_memory_.end() ? found->second : nullptr;
}

void Graphs::remember(CUgraphExec executable, GraphNeeds needs) {
  const std::scoped_lock lock(mutex_);
  using_memory_.erase(executable);
  launched_since_trim_.erase(executable);
  if (!needs.uses_graph_memory()) return;
  using_memory_[executable] = std::make_shared<const GraphNeeds>(std::move(needs));
  ever_used_memory_ = true;
}

CUresult Graphs::build(CUgraphExec* executable, const GraphNeeds& needs, Call call) {
  Frames frames = needs.largest_frame;
  if (Context* context = contexts_.current()) frames.try_emplace(context, 0);
  bool fits = true;
  const CUresult result = with_stacks(frames, frames.begin(), fits, call);
  if (result != CUDA_SUCCESS || fits) return result;
  real::cuGraphExecDestroy(std::exchange(*executable, nullptr));
  for (const auto& [context, frame] : frames) context->gpu.reconcile();
  return frames.begin()->first->gpu.refuse();
}

CUresult Graphs::instantiate(CUgraphExec* executable, CUgraph graph, Call call) {
  if (executable == nullptr) return call();
  GraphNeeds needs = needs_of(graph, gpus_, contexts_);
  const CUresult result = build(executable, needs, call);
  if (result == CUDA_SUCCESS) remember(*executable, std::move(needs));
  return result;
}

CUresult Graphs::instantiate(CUgraphExec* executable, CUgraph graph,
                             CUDA_GRAPH_INSTANTIATE_PARAMS* parameters, Call call) {
  if (executable == nullptr || parameters == nullptr) return call();
  const bool uploads = (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0;
  const GraphNeeds needs = uploads ? needs_of(graph, gpus_, contexts_) : GraphNeeds{};
  bool made = false;
  const auto make = [&] {
    const CUresult result = call();
    made = result == CUDA_SUCCESS;
    return result;
  };
  const CUresult result = instantiate(executable, graph, [&] { return map_memory(needs, make); });
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
  if (made && *executable != nullptr) real::cuGraphExecDestroy(std::exchange(*executable, nullptr));
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  parameters->hErrNode_out = nullptr;
  return result;
}

CUresult Graphs::update(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResult* outcome, Call call) {
  GraphNeeds needs = needs_of(graph, gpus_, contexts_);
  const CUresult result = update_with_stacks(needs.largest_frame, call);
  if (result == CUDA_SUCCESS) remember(executable, std::move(needs));
  // A program that reads only the outcome would go on to launch the old graph.
  if (result == CUDA_ERROR_OUT_OF_MEMORY && outcome != nullptr) *outcome = CU_GRAPH_EXEC_UPDATE_ERROR;
  return result;
}

CUresult Graphs::update_child(CUgraph child, Call call) {
  return update_with_stacks(needs_of(child, gpus_, contexts_).largest_frame, call);
}

CUresult Graphs::update_function(CUfunction function, CUcontext handle, Call call) {
  if (function == nullptr) return call();
  Context* context = handle != nullptr ? contexts_.find(handle) : contexts_.current();
  const Bytes frame = context != nullptr ? Kernels::frame_of(function, *context) : 0;
  return frame > 0 ? with_stack_for(*context, frame, call).result : call();
}

CUresult Graphs::update_node(const CUgraphNodeParams* parameters, Call call) {
  if (parameters == nullptr) return call();
  if (parameters->type == CU_GRAPH_NODE_TYPE_KERNEL) return update_kernel(&parameters->kernel, call);
  return parameters->type == CU_GRAPH_NODE_TYPE_GRAPH ? update_child(parameters->graph.graph, call) : call();
}

CUresult Graphs::destroy(CUgraphExec executable, Call call) {
  // It is forgotten first, because another thread may be given the handle before the call returns.
  const Needs needs = find(executable);
  remember(executable, {});
  const CUresult result = call();
  if (result != CUDA_SUCCESS && needs) remember(executable, *needs);
  return result;
}

// The caller holds the mutex.
Bytes Graphs::read_growth(const Gpu& gpu) {
  cuuint64_t reading = 0;
  if (real::cuDeviceGetGraphMemAttribute(gpu.device(), CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reading) !=
      CUDA_SUCCESS) {
    return 0;
  }
  return to_bytes(reading) - std::exchange(reserved_[gpu.device()], to_bytes(reading));
}

Bytes Graphs::least_growth(const GraphNeeds& needs, const Gpu& gpu, Bytes footprint) {
  const std::scoped_lock lock(mutex_);
  Bytes needed = footprint;
  for (const auto& [pointer, block] : living_) {
    if (block.gpu == &gpu && !needs.kept.contains(pointer) && !contains(needs.freed, pointer))
      needed += block.size;
  }
  return round_up(std::max<Bytes>(needed - reserved_[gpu.device()], 0), kPoolStep);
}

// For a call that maps a graph's memory and runs nothing, so that a trim undoes it.
CUresult Graphs::map_memory(const GraphNeeds& needs, Call call) {
  std::vector<Book::Change> changes;
  for (const auto& [gpu, footprint] : needs.footprint) {
    if (least_growth(needs, *gpu, footprint) > gpu->book().charge().left()) gpu->make_room();
    std::optional<Book::Change> change = gpu->book().reserve(least_growth(needs, *gpu, footprint));
    if (!change) return gpu->refuse();
    changes.push_back(std::move(*change));
  }
  CUresult result = call();
  auto change = changes.begin();
  for (const auto& [gpu, footprint] : needs.footprint) {
    std::unique_lock lock(mutex_);
    const Bytes growth = read_growth(*gpu);
    const bool as_expected = growth <= change->size();
    (change++)->settle(growth);
    lock.unlock();
    if (as_expected || gpu->book().charge().left() >= 0) continue;
    gpu->make_room();
    result = gpu->refuse();
  }
  return result;
}

CUresult Graphs::upload(CUgraphExec executable, Call call) {
  const Needs needs = find(executable);
  return needs ? map_memory(*needs, call) : call();
}

// One for each GPU of the footprint, or nothing unless the launch is sure to fit.
std::optional<std::vector<Book::Change>> Graphs::reserve_for_launch(const GraphNeeds& needs, bool is_mapped) {
  std::vector<Book::Change> changes;
  for (const auto& [gpu, footprint] : needs.footprint) {
    const Bytes growth = is_mapped ? least_growth(needs, *gpu, footprint) : round_up(footprint, kPoolStep);
    std::optional<Book::Change> change = gpu->book().reserve(growth);
    if (!change) return std::nullopt;
    changes.push_back(std::move(*change));
  }
  return changes;
}

CUresult Graphs::launch(CUgraphExec executable, CUstream stream, Call call) {
  const Needs needs = find(executable);
  if (!needs) return call();
  std::unique_lock lock(mutex_);
  const auto last = launched_since_trim_.find(executable);
  const bool is_mapped = last != launched_since_trim_.end() && last->second == stream;
  lock.unlock();
  std::optional<std::vector<Book::Change>> changes = reserve_for_launch(*needs, is_mapped);
  // It may still fit in memory that graphs hold already. An upload finds out without running anything.
  const auto try_upload = [&] { return real::cuGraphUpload(executable, stream); };
  if (!changes && map_memory(*needs, try_upload) == CUDA_ERROR_OUT_OF_MEMORY) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = call();

  lock.lock();
  size_t index = 0;
  for (const auto& [gpu, footprint] : needs->footprint) {
    if (changes) {
      (*changes)[index++].settle(read_growth(*gpu));
    } else {
      gpu->book().record(read_growth(*gpu));
    }
  }
  if (result == CUDA_SUCCESS) {
    for (const CUdeviceptr pointer : needs->freed) living_.erase(pointer);
    launched_since_trim_[executable] = stream;
    living_.insert(needs->kept.begin(), needs->kept.end());
  }
  return result;
}

void Graphs::note_freed(CUdeviceptr pointer) {
  if (!ever_used_memory_) return;
  const std::scoped_lock lock(mutex_);
  living_.erase(pointer);
}

CUresult Graphs::trim(CUdevice device, Call call) {
  const CUresult result = call();
  if (Gpu* gpu = ever_used_memory_ && result == CUDA_SUCCESS ? gpus_.find(device) : nullptr) {
    const std::scoped_lock lock(mutex_);
    gpu->book().record(read_growth(*gpu));
    launched_since_trim_.clear();
    if (reserved_[device] == 0)
      std::erase_if(living_, [&](const auto& entry) { return entry.second.gpu == gpu; });
  }
  return result;
}

void Graphs::trim_unused(Gpu& gpu) {
  if (ever_used_memory_) trim(gpu.device(), [&] { return real::cuDeviceGraphMemTrim(gpu.device()); });
}

}  // namespace aliquot::memory
