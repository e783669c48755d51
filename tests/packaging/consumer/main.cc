// Converts a number, and prints what becomes of asking for a GPU.

#include <iostream>

#include "ndbridge/convert/conform.h"

int main() {
  static const int kSeven = 7;
  const auto tensor =
      ndbridge::Tensor::Wrap(0, {&kSeven, ndbridge::DType::kInt32, {}});
  if (!tensor.ok()) return 1;
  const auto wide =
      ndbridge::Conform(*tensor, {.dtype = ndbridge::DType::kFloat64});
  if (!wide.ok()) return 1;
  const ndbridge::Device gpu = {ndbridge::DeviceType::kCuda, 0};
  std::cout << *static_cast<double*>(wide->view().data) << '\n'
            << ndbridge::Conform(*tensor, {.device = gpu}).status() << '\n';
}
