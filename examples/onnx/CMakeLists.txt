_ndbridge_add_module(example_onnx module.cc model.cc)
target_include_directories(example_onnx PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(example_onnx PRIVATE peer_nanobind peer_onnxruntime)
