// Part of kernels.cc: reverses the bytes of each element.

template <class T>
bool Swap(const char* source, char* destination, size_t count,
          const StepParameters& parameters) {
  const hn::ScalableTag<T> d;
  return ForEachBlock<hn::MaxLanes(d), sizeof(T), sizeof(T)>(
      source, destination, count,
      [](const char* in, char* out) NDBRIDGE_INLINE_LAMBDA HWY_ATTR {
#if HWY_TARGET == HWY_SCALAR
        Out<T>(out)->value = ByteSwapped(In<T>(in)->value);
#else
        const hn::ScalableTag<uint8_t> bytes;
        alignas(16) static constexpr uint8_t kPlaces[] = {
            0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        const auto reversed = hn::Xor(hn::LoadDup128(bytes, kPlaces),
                                      hn::Set(bytes, sizeof(T) - 1));
        Put(hn::TableLookupBytes(Get(bytes, in), reversed), bytes, out);
#endif
      },
      parameters.may_stream);
}

Step FindSwap(DType dtype) {
  const int size = Info(dtype).itemsize();
  return size == 2   ? Swap<uint16_t>
         : size == 4 ? Swap<uint32_t>
                     : Swap<uint64_t>;
}
