#pragma once

#include <pthread.h>

#include <exception>
#include <thread>
#include <vector>

namespace load {

// Threads that meet. A failure waits until all have ended, so that none is left at a meeting.
class Team {
 public:
  explicit Team(unsigned size) {
    failures_.resize(size);
    pthread_barrier_init(&barrier_, nullptr, size);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() { pthread_barrier_destroy(&barrier_); }

  void meet() { pthread_barrier_wait(&barrier_); }

  // Does nothing for a member that has failed.
  template <class Step>
  void attempt(unsigned member, Step step) {
    try {
      if (!failures_[member]) step();
    } catch (const std::exception&) {
      failures_[member] = std::current_exception();
    }
  }

  // Calls body(member) in a thread for each, and throws what an attempt threw.
  template <class Body>
  void run(Body body) {
    std::vector<std::thread> threads;
    threads.reserve(failures_.size());
    for (unsigned member = 0; member < failures_.size(); ++member) threads.emplace_back(body, member);
    for (std::thread& thread : threads) thread.join();
    for (const std::exception_ptr& failure : failures_) {
      if (failure) std::rethrow_exception(failure);
    }
  }

 private:
  pthread_barrier_t barrier_{};
  std::vector<std::exception_ptr> failures_;
};

}  // namespace load
