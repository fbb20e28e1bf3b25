#include "driver/locate.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <filesystem>

#include "base/file.h"

namespace aliquot::driver {
namespace {

std::string system_cache() { return File::open("/etc/ld.so.cache", O_RDONLY).read_up_to(16 << 20); }

TEST(LoaderCache, NamesTheCLibrary) {
  const std::vector<std::string> paths = paths_in_loader_cache(system_cache(), "libc.so.6");
  ASSERT_THAT(paths, testing::Contains(testing::EndsWith("/libc.so.6")));
  EXPECT_TRUE(std::filesystem::exists(paths.front()));
  EXPECT_THAT(paths_in_loader_cache(system_cache(), "libc.so"), testing::IsEmpty());
}

TEST(LoaderCache, AShortenedCacheGivesNothing) {
  const std::string cache = system_cache();
  for (size_t length = 0; length < 200; ++length) {
    EXPECT_THAT(paths_in_loader_cache(cache.substr(0, length), "libc.so.6"), testing::IsEmpty());
  }
}

}  // namespace
}  // namespace aliquot::driver
