// View classes that have a destructor, for the modules of both interfaces.

#ifndef TESTS_PEERS_MODULES_VIEW_CLASSES_H_
#define TESTS_PEERS_MODULES_VIEW_CLASSES_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace view_classes {

// Owns nothing, but has a destructor.
struct Shaped {
  float* data;
  std::vector<int64_t> shape;
};

// A view whose elements start after `base`. `owner` may keep them valid.
struct Offset {
  float* base;
  int64_t offset;
  std::vector<int64_t> shape;
  std::string name = "x";
  std::shared_ptr<void> owner = {};
};

}  // namespace view_classes

#endif  // TESTS_PEERS_MODULES_VIEW_CLASSES_H_
