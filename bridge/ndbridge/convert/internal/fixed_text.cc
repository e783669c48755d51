#include "ndbridge/convert/internal/fixed_text.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "ndbridge/core/internal/descriptions.h"

namespace ndbridge::inline v1::internal {

namespace {

int WidthOf(DType dtype) {
  return dtype == DType::kString ? 1 : Info(dtype).alignment();
}

// Whether the character is below 128. `low` is the place of its lowest byte.
bool IsAscii(std::string_view character, size_t low) {
  return static_cast<unsigned char>(character[low]) < 128 &&
         std::ranges::count(character, '\0') +
                 (character[low] != '\0' ? 1 : 0) ==
             std::ssize(character);
}

// Takes the first character off `text`, which is not empty. The result is
// negative if that is not UTF-8.
int32_t TakeCharacter(std::string_view& text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const auto ones = static_cast<size_t>(std::countl_one(first));
  const size_t size = std::max<size_t>(ones, 1);
  if (ones == 1 || size > 4 || size > text.size()) return -1;
  int32_t code = first & (0x7F >> ones);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return -1;
    code = code << 6 | (next & 0x3F);
  }
  text.remove_prefix(size);
  constexpr int32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kLeast[size - 1] || code > 0x10FFFF || surrogate ? -1 : code;
}

// ConvertText from a string to `room` bytes of char32.
const char* DecodeText(std::string_view text, char* destination, size_t room,
                       const Conversion& conversion) {
  size_t used = 0;
  for (; !text.empty(); used += sizeof(int32_t)) {
    const int32_t code = TakeCharacter(text);
    if (code < 0) return "is not UTF-8";
    if (used == room) return "is too long";
    if (conversion.dry_run) continue;
    char* out = destination + used;
    std::memcpy(out, &code, sizeof code);
    if (conversion.swap_destination) std::reverse(out, out + sizeof code);
  }
  if (!conversion.dry_run) std::memset(destination + used, 0, room - used);
  return nullptr;
}

}  // namespace

bool IsTextDType(DType dtype) {
  return dtype == DType::kString ||
         (Info(dtype).kind == DTypeKind::kCharacters &&
          DescriptionOf(dtype).character != Character::kByte);
}

const char* ConvertText(DType from, const char* source, DType to,
                        char* destination, const Conversion& conversion) {
  const size_t from_width = WidthOf(from);
  const size_t to_width = WidthOf(to);
  std::string_view text(source, Info(from).itemsize());
  if (from == DType::kString) {
    std::memcpy(&text, source, sizeof(std::string_view));
    if (text.ends_with('\0')) return "ends in a NUL, which would be lost";
    if (to_width != 1)
      return DecodeText(text, destination, Info(to).itemsize(), conversion);
  } else {
    const size_t used = text.find_last_not_of('\0') + 1;
    text = text.substr(0, (used + from_width - 1) / from_width * from_width);
  }
  if (to == DType::kString) {
    if (!conversion.dry_run)
      std::memcpy(destination, &text, sizeof(std::string_view));
    return nullptr;
  }
  const size_t length = text.size() / from_width;
  const size_t from_low = conversion.swap_source ? from_width - 1 : 0;
  const size_t to_low = conversion.swap_destination ? to_width - 1 : 0;
  for (size_t i = 0; i < length && from_width != to_width; ++i) {
    if (!IsAscii(text.substr(i * from_width, from_width), from_low))
      return "is not ASCII, and must be encoded or decoded first";
  }
  const size_t room = Info(to).itemsize();
  if (length * to_width > room) return "is too long";
  if (conversion.dry_run) return nullptr;
  std::memset(destination, 0, room);
  if (from_width == to_width && from_low == to_low) {
    text.copy(destination, text.size());
    return nullptr;
  }
  for (size_t i = 0; i < length; ++i) {
    const char* in = text.data() + i * from_width;
    char* out = destination + i * to_width;
    if (from_width == to_width) {
      std::reverse_copy(in, in + from_width, out);
    } else {
      out[to_low] = in[from_low];
    }
  }
  return nullptr;
}

}  // namespace ndbridge::inline v1::internal
