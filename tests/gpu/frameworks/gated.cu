// An operator with real kernels, as a user compiles it with nvcc: x * sigmoid(a
// * x), with its gradients.

#include <ndbridge/ndb/cuda_floats.h>
#include <ndbridge/ndb/module.h>

#include <cmath>
#include <cstdint>

namespace {

using ndb::CudaStream, ndb::Error, ndb::Floats, ndb::In, ndb::Out;

template <class T>
__host__ __device__ T Gate(T x, T a) {
  return 1 / (1 + std::exp(-a * x));
}

Error Gated(In<Floats> xs, In<Floats> as, Out<Floats> outs) {
  return ndb::ForEach([](auto x, auto a, auto& out) { out = x * Gate(x, a); },
                      xs, as, outs);
}

Error GatedVjp(In<Floats> xs, In<Floats> as, In<Floats> gs, Out<Floats> dxs,
               Out<Floats> das) {
  return ndb::ForEach(
      [](auto x, auto a, auto g, auto& dx, auto& da) {
        const auto s = Gate(x, a);
        dx = g * (s + a * x * s * (1 - s));
        da = g * x * x * s * (1 - s);
      },
      xs, as, gs, dxs, das);
}

template <class T>
__global__ void Forward(int64_t size, const T* xs, const T* as, T* outs) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const float x = xs[i];
  outs[i] = x * Gate<float>(x, as[i]);
}

template <class T>
__global__ void Backward(int64_t size, const T* xs, const T* as, const T* gs,
                         T* dxs, T* das) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= size) return;
  const float x = xs[i];
  const float a = as[i];
  const float g = gs[i];
  const float s = Gate(x, a);
  dxs[i] = g * (s + a * x * s * (1 - s));
  das[i] = g * x * x * s * (1 - s);
}

// Calls `launch(T(), blocks, size)` with CUDA's type for the elements.
template <class Launch>
Error WithType(const In<Floats>& xs, Launch launch) {
  const int64_t size = xs.view().size();
  if (size == 0) return {};
  const auto blocks = static_cast<unsigned>((size + 255) / 256);
  switch (xs.view().dtype) {
    case ndb::kDTypeOf<float>:
      launch(float(), blocks, size);
      break;
    case ndb::kDTypeOf<__half>:
      launch(__half(), blocks, size);
      break;
    case ndb::kDTypeOf<__nv_bfloat16>:
      launch(__nv_bfloat16(), blocks, size);
      break;
    default:
      return {NDB_TYPE_ERROR, "there is no kernel for float64"};
  }
  const cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) return {};
  return {NDB_RUNTIME_ERROR, cudaGetErrorString(error)};
}

template <class T, class Array>
T* Data(const Array& array) {
  return static_cast<T*>(array.view().data);
}

Error GatedOnCuda(In<Floats> xs, In<Floats> as, CudaStream stream,
                  Out<Floats> outs) {
  return WithType(xs, [&](auto type, unsigned blocks, int64_t size) {
    using T = decltype(type);
    Forward<<<blocks, 256, 0, stream>>>(size, Data<T>(xs), Data<T>(as),
                                        Data<T>(outs));
  });
}

Error GatedVjpOnCuda(In<Floats> xs, In<Floats> as, In<Floats> gs,
                     CudaStream stream, Out<Floats> dxs, Out<Floats> das) {
  return WithType(xs, [&](auto type, unsigned blocks, int64_t size) {
    using T = decltype(type);
    Backward<<<blocks, 256, 0, stream>>>(size, Data<T>(xs), Data<T>(as),
                                         Data<T>(gs), Data<T>(dxs),
                                         Data<T>(das));
  });
}

}  // namespace

NDB_MODULE(gated, m) {
  m.Operator("gated", "x[...], a[...] -> out[...]", Gated)
      .Vjp(GatedVjp)
      .Cuda(GatedOnCuda)
      .CudaVjp(GatedVjpOnCuda);
}
