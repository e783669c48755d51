// The host's handlers of signals.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_SIGNALS_H_
#define NDBRIDGE_PLATFORM_INTERNAL_SIGNALS_H_

namespace ndbridge::inline v1::internal {

// Makes a write to a closed pipe, or beyond the limit on a file's size, an
// error if it would now end the process. Any thread.
void IgnoreSignalsOfWrites();

// The first notes how a signal is handled now, and the second goes back to
// that. Both ignore a number that is no signal's. One caller at a time.
void SaveSignalHandler(int number);
void RestoreSignalHandler(int number);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_SIGNALS_H_
