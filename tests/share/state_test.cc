#include "share/state.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "share/test_share.h"

namespace aliquot {
namespace {

TEST(SharedState, AChildForkedWhileALockIsTakenDoesNotKeepIt) {
  constexpr off_t kSomeByte = 5000;
  const TestShare share(kMiB);
  share.join();

  std::vector<pid_t> children;
  std::atomic<bool> is_forking{true};
  std::thread forker([&] {
    while (children.size() < 50) {
      const pid_t child = fork();
      if (child < 0) break;
      if (child == 0) {
        while (true) pause();
      }
      children.push_back(child);
    }
    is_forking = false;
  });
  while (is_forking) share.join()->state.try_hold_byte(kSomeByte);
  forker.join();

  const SharedState state(share.folder());
  for (size_t slot = 0; slot < state.slots_used(); ++slot) EXPECT_FALSE(state.is_alive(slot)) << slot;
  EXPECT_FALSE(state.is_held(kSomeByte));
  EXPECT_EQ(children.size(), 50U);
  for (const pid_t child : children) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

[[noreturn]] void join_in_a_fork_handler() {
  alarm(120);
  {
    static const TestShare* joined = nullptr;
    const TestShare share(kMiB);
    joined = &share;
    // Being registered first, it runs after Aliquot's own.
    pthread_atfork([] { joined->join(); }, nullptr, nullptr);
    share.join();
    const pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
  }
  _exit(0);
}

TEST(SharedState, AForkHandlerOfTheProgramsCanJoin) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has no handlers yet.
  EXPECT_EXIT(join_in_a_fork_handler(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace aliquot
