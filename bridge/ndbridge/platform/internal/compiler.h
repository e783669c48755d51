// What ndbridge asks of a compiler beyond standard C++.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_
#define NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_

#include "ndbridge/platform/internal/system.h"

#if !NDBRIDGE_MSVC

// For a function. The first also makes it `inline`.
#define NDBRIDGE_INLINE [[gnu::always_inline]] inline
#define NDBRIDGE_NOINLINE [[gnu::noinline]]
#define NDBRIDGE_COLD [[gnu::cold]]        // It runs rarely.
#define NDBRIDGE_FLATTEN [[gnu::flatten]]  // What it calls is inlined into it.

// After a lambda's parameters.
#define NDBRIDGE_INLINE_LAMBDA __attribute__((always_inline))

// For a struct that may lie at any address, over an object of any type.
#define NDBRIDGE_UNALIGNED_ALIAS [[gnu::packed, gnu::may_alias]]

#define NDBRIDGE_PRAGMA(text) _Pragma(#text)

// Before a loop.
#ifdef __NVCC__
#define NDBRIDGE_UNROLL(count)
#else
#define NDBRIDGE_UNROLL(count) NDBRIDGE_PRAGMA(GCC unroll count)
#endif

// Before a short loop, which GCC would unroll and then fail to vectorize.
#define NDBRIDGE_KEEP_LOOP_ROLLED NDBRIDGE_UNROLL(1)

// In a loop that must neither be vectorized nor become a call to memcpy.
#define NDBRIDGE_KEEP_LOOP_SCALAR() asm("")

// Makes the compiler forget what it knows of a variable in a register.
#define NDBRIDGE_FORGET_VALUE(variable) asm("" : "+r"(variable))

// Around a use of a deprecated name.
#define NDBRIDGE_BEGIN_DEPRECATED_USE  \
  NDBRIDGE_PRAGMA(GCC diagnostic push) \
  NDBRIDGE_PRAGMA(GCC diagnostic ignored "-Wdeprecated-declarations")
#define NDBRIDGE_END_DEPRECATED_USE NDBRIDGE_PRAGMA(GCC diagnostic pop)

#else

#define NDBRIDGE_INLINE __forceinline
#define NDBRIDGE_NOINLINE __declspec(noinline)
#define NDBRIDGE_COLD
#define NDBRIDGE_FLATTEN
#define NDBRIDGE_INLINE_LAMBDA
// MSVC lets all types alias, and makes no access on x86 depend on alignment.
#define NDBRIDGE_UNALIGNED_ALIAS
#define NDBRIDGE_UNROLL(count)
#define NDBRIDGE_KEEP_LOOP_ROLLED
#define NDBRIDGE_KEEP_LOOP_SCALAR() static_cast<void>(0)
#define NDBRIDGE_FORGET_VALUE(variable) static_cast<void>(0)
#define NDBRIDGE_BEGIN_DEPRECATED_USE \
  __pragma(warning(push)) __pragma(warning(disable : 4996))
#define NDBRIDGE_END_DEPRECATED_USE __pragma(warning(pop))

#endif

// For a class. nvcc would warn of every assignment to one.
#ifdef __NVCC__
#define NDBRIDGE_NODISCARD
#else
#define NDBRIDGE_NODISCARD [[nodiscard]]
#endif

// std::addressof without <memory>, which takes long to compile. MSVC has it
// too.
#define NDBRIDGE_ADDRESS_OF(object) __builtin_addressof(object)

// Around inlined code that reads a std::optional. With a sanitizer, GCC loses
// track of the test for a value, and warns that there may be none.
#if defined(__GNUC__) && !defined(__clang__)
#define NDBRIDGE_BEGIN_READING_OPTIONALS \
  NDBRIDGE_PRAGMA(GCC diagnostic push)   \
  NDBRIDGE_PRAGMA(GCC diagnostic ignored "-Wmaybe-uninitialized")
#define NDBRIDGE_END_READING_OPTIONALS NDBRIDGE_PRAGMA(GCC diagnostic pop)
#else
#define NDBRIDGE_BEGIN_READING_OPTIONALS
#define NDBRIDGE_END_READING_OPTIONALS
#endif

// For a variable or function that each binary has its own of, whatever its
// build's flags. On Windows that is so for every one.
#if NDBRIDGE_WINDOWS
#define NDBRIDGE_HIDDEN
#else
#define NDBRIDGE_HIDDEN [[gnu::visibility("hidden")]]
#endif

#endif  // NDBRIDGE_PLATFORM_INTERNAL_COMPILER_H_
