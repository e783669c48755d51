// What ndbridge asks of a compiler beyond standard C++.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_
#define NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_

// For a function. The first also makes it `inline`.
#define NDBRIDGE_INLINE [[gnu::always_inline]] inline
#define NDBRIDGE_NOINLINE [[gnu::noinline]]
#define NDBRIDGE_COLD [[gnu::cold]]        // It runs rarely.
#define NDBRIDGE_FLATTEN [[gnu::flatten]]  // What it calls is inlined into it.

// After a lambda's parameters.
#define NDBRIDGE_INLINE_LAMBDA __attribute__((always_inline))

// For a variable or function that each binary has its own of, whatever its
// build's flags.
#define NDBRIDGE_HIDDEN [[gnu::visibility("hidden")]]

// For a struct that may lie at any address, over an object of any type.
#define NDBRIDGE_UNALIGNED_ALIAS [[gnu::packed, gnu::may_alias]]

#define NDBRIDGE_PRAGMA(text) _Pragma(#text)

// Before a loop.
#define NDBRIDGE_UNROLL(count) NDBRIDGE_PRAGMA(GCC unroll count)

// In a loop that must neither be vectorized nor become a call to memcpy.
#define NDBRIDGE_KEEP_LOOP_SCALAR() asm("")

// Around a use of a deprecated name.
#define NDBRIDGE_BEGIN_DEPRECATED_USE  \
  NDBRIDGE_PRAGMA(GCC diagnostic push) \
  NDBRIDGE_PRAGMA(GCC diagnostic ignored "-Wdeprecated-declarations")
#define NDBRIDGE_END_DEPRECATED_USE NDBRIDGE_PRAGMA(GCC diagnostic pop)

#endif  // NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_
