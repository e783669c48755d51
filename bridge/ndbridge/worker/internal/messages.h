// What a host and a worker say to each other, in the terms of wire.h. They take
// turns, and the host begins. Each message is a u32 kMessageMark, a u32 length,
// and that many bytes.
//
// A request has a u8 Command, plus kMayBeInterrupted if it has limits, the u64
// number of its target, and then:
//
//   kObject   a u8 ObjectOp, a text for the name, a u32 count of arguments and
//             those, a u32 count of keywords and a text and an argument for
//             each, and an argument for what is assigned. An argument is a u8 0
//             and a value, or a u8 1 and an object's u64 number.
//   others    a u32 count, and the values that Command lists
//
// After all that come the u64 numbers of handles to release, and a u32 count
// of them.
//
// Only the byte kInterrupt is sent out of turn, at most once after a request.
// The worker replies all the same, and skips the byte if it has replied
// already.
//
// A reply has a u8 absl::StatusCode. An error goes on with a text for its
// message, and one for each of kErrorPayloads. Success goes on with a value, a
// u32 count, and for each new handle, its u64 number and a u8 that says whether
// it is None.
//
// All else that they say is a reply with a Notice before it, as Topic lists.
// Most of that goes over the side channel, where neither waits for its turn.
//
// Any thread may call these functions, which may throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_MESSAGES_H_
#define NDBRIDGE_WORKER_INTERNAL_MESSAGES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ndbridge/core/value.h"
#include "ndbridge/platform/internal/children.h"
#include "ndbridge/platform/internal/patience.h"
#include "ndbridge/worker/internal/wire.h"

namespace ndbridge::inline v1::internal {

// A host and its worker must be of one release. So that they can tell, only the
// form of kStart's request and of an error's reply stays the same in all.
inline constexpr uint32_t kMessageMark = 0x7762646e;

inline constexpr uint8_t kMayBeInterrupted = 0x80;
inline constexpr char kInterrupt = '!';

enum class Command : uint8_t {
  kStart,  // The release, module paths and argv. It gives the process's number.
  kNothing,
  kQuit,            // It has no reply.
  kImport,          // A module's name.
  kFromBytes,       // The bytes.
  kModuleFunction,  // A module's name, and the function's.
  // These three take a path and sources, and give those back complete.
  kScriptFunction,  // Also the function's name.
  kLoadScript,
  kPrepareReload,  // For a script.
  kModule,         // These two are for a script.
  kGetFunction,    // The function's name.
  kCall,           // The arguments, for a function.
  kObject,
  kCopySources,   // A path. It gives the `sources` of CopySources.
  kCommitReload,  // For what kPrepareReload has made. It may be repeated.
  kDefine,        // For an offer: a module's name, and its definitions.
  kCaptureOutput,
};

// Coroutines and calls of host functions are each numbered from 1.
enum class Topic : uint8_t {
  kReply = 0,  // It has no Notice.
  // From the worker, on the main channel: a kCall has begun that coroutine.
  kPending = 0x80,
  kResult,  // From the worker: that coroutine has ended.
  // From the host: cancel that coroutine. The host may say it again.
  kCancel,
  // From the worker, after that: the delay is not that coroutine's fault.
  kHeldUp,
  // From the worker, with a tuple of arguments. The thread that answers a
  // request sends it on the main channel, before its reply, and the answer then
  // counts as a request. At most kMostHostCalls are open on the side channel,
  // and one for output.
  kHostCall,
  kAnswer,  // From the host, for that call.
  // From either, on the side channel: it has what that result or answer lends.
  kTaken,
};

inline constexpr int kMostHostCalls = 256;
// The offer whose arguments are whether it is sys.stderr, and a text.
inline constexpr uint32_t kOutputOffer = UINT32_MAX;

// It crosses as `topic`, a u8 for each flag, and then the rest in this order.
struct Notice {
  Topic topic = Topic::kReply;
  uint64_t number = 0;
  // For a kHostCall: the coroutine that makes it or 0, and what it calls.
  uint64_t coroutine = 0;
  uint32_t offer = 0;
  uint32_t function = 0;
  bool lends = false;  // Whether it has shared memory. WriteReply sets this.
  // For a kAnswer on the main channel: whether a kInterrupt has been sent.
  bool interrupted = false;
};

// Names an object, a function or a script that the worker keeps for the host.
struct WireHandle {
  uint64_t number;
  bool is_none;
};

struct Reply {
  absl::Status error = {};  // The script's. The rest is then empty.
  Value value = {};
  std::vector<WireHandle> handles = {};
  Notice notice = {};
};

// The first starts a message, and the second fills in its length.
WireWriter NewMessage(WireWriter::Rules rules);
void SealMessage(WireWriter& message);

// Fails as PutValue does.
absl::Status PutReply(const Reply& reply, WireWriter& message);
// The same, as a sealed message.
absl::StatusOr<WireWriter> WriteReply(const Reply& reply,
                                      WireWriter::Rules rules = {});
// A reply that cannot be written becomes one with the reason as its error.
WireWriter MessageFor(const Reply& reply);
// `body` may be any bytes. Fails as WireReader does. After a Notice, a failure
// that is the reader's own, such as for lack of memory, is the Reply's error.
absl::StatusOr<Reply> ParseReply(std::string_view body,
                                 Patience patience = WithoutLimit);

// These fail with the error of `patience`, or with Aborted if the other end has
// closed. `done` counts the bytes that have crossed, from 0. After an error of
// `patience`, another call goes on from there.
absl::Status SendRest(Channel& channel, std::string_view bytes, size_t& done,
                      Patience patience);
// Seals the message, and sends all of it.
absl::Status SendMessage(Channel& channel, WireWriter& message,
                         Patience patience);
// Returns the body, which is in `buffer`. It also fails with DataLoss. The
// buffer grows only as bytes arrive. A worker passes `interrupted`, which is
// set if a kInterrupt has come together with the request.
absl::StatusOr<std::string_view> ReceiveMessage(Channel& channel,
                                                std::string& buffer,
                                                size_t& done, Patience patience,
                                                bool* interrupted = nullptr);
// Reads and parses one message of a side channel, for as long as that takes.
// `patience` is for ParseReply.
absl::StatusOr<Reply> ReceiveOutOfTurn(Channel& channel, Patience patience);

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_MESSAGES_H_
