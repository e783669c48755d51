// Operators with functions for CUDA. In place of a kernel they have the
// driver's copy, whose address the tests hand them as a scalar.

#include <cstddef>
#include <cstdint>

#include "ndbridge/ndb/module.h"

namespace {

using ndb::CudaStream, ndb::Error, ndb::In, ndb::Out;

template <class From, class To>
Error CopyOnCuda(const From& from, int64_t copy, CudaStream stream,
                 const To& to) {
  using Copy = int (*)(void*, const void*, size_t, uintptr_t);
  const size_t bytes = to.view().size() * sizeof(float);
  if (copy == 0) return {NDB_VALUE_ERROR, "there is no function to copy with"};
  if (bytes != 0 &&
      reinterpret_cast<Copy>(copy)(to.view().data, from.view().data, bytes,
                                   stream.handle) != 0) {
    return {NDB_RUNTIME_ERROR, "the copy failed"};
  }
  return {};
}

template <class B = float>
Error First(In<float> as, In<B> /*bs*/, int64_t /*copy*/, Out<float> outs) {
  return ndb::ForEach([](auto a, auto& out) { out = a; }, as, outs);
}

template <class B = float>
Error FirstOnCuda(In<float> as, In<B> /*bs*/, int64_t copy, CudaStream stream,
                  Out<float> outs) {
  return CopyOnCuda(as, copy, stream, outs);
}

// These are the gradients of a + b, which a copy can compute.
Error SumVjp(In<float> /*as*/, In<float> /*bs*/, In<float> gs, int64_t /*copy*/,
             Out<float> das, Out<float> dbs) {
  return ndb::ForEach([](auto g, auto& da, auto& db) { da = db = g; }, gs, das,
                      dbs);
}

Error SumVjpOnCuda(In<float> /*as*/, In<float> /*bs*/, In<float> gs,
                   int64_t copy, Out<float> das, Out<float> dbs,
                   CudaStream stream) {
  if (Error error = CopyOnCuda(gs, copy, stream, das); !error.ok())
    return error;
  return CopyOnCuda(gs, copy, stream, dbs);
}

}  // namespace

NDB_MODULE(gpu_operator_cuda, m) {
  const char* signature = "a[... d], b[d], copy -> out[... d]";
  m.Operator("first", signature, First<>)
      .Cuda(FirstOnCuda<>)
      .Vjp(SumVjp)
      .CudaVjp(SumVjpOnCuda);
  m.Operator("no_cuda_vjp", signature, First<>).Cuda(FirstOnCuda<>).Vjp(SumVjp);
  m.Operator("no_cuda", signature, First<>);
  m.Operator("with_ids", signature, First<int32_t>).Cuda(FirstOnCuda<int32_t>);
  m.Operator("total", "a[... d], b[... d], copy -> out[+ d]", First<>)
      .Cuda(FirstOnCuda<>);
}
