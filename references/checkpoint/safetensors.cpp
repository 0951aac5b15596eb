#include "references/checkpoint/safetensors.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "references/checkpoint/files.hpp"
#include "references/refuse.hpp"

namespace gdncheck::references {
namespace {

using nlohmann::json;
static_assert(std::endian::native == std::endian::little);

constexpr std::int64_t kPrefixBytes = 8;
constexpr std::size_t kMostAxes = 16;

struct Type {
  std::string_view name;
  at::ScalarType type;
};

constexpr std::array<Type, 15> kTypes = {{{"F64", at::kDouble},
                                          {"F32", at::kFloat},
                                          {"F16", at::kHalf},
                                          {"BF16", at::kBFloat16},
                                          {"F8_E4M3", at::kFloat8_e4m3fn},
                                          {"F8_E5M2", at::kFloat8_e5m2},
                                          {"I64", at::kLong},
                                          {"I32", at::kInt},
                                          {"I16", at::kShort},
                                          {"I8", at::kChar},
                                          {"U64", at::kUInt64},
                                          {"U32", at::kUInt32},
                                          {"U16", at::kUInt16},
                                          {"U8", at::kByte},
                                          {"BOOL", at::kBool}}};

struct Entry {
  std::string name;
  at::ScalarType type;
  std::vector<std::int64_t> shape;
  std::int64_t begin, end;
};

std::vector<std::int64_t> counts(const std::string& name, const json& entry, const char* key) {
  const auto is_count = [](const json& x) { return x.is_number_unsigned() && x.get<std::int64_t>() >= 0; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
      !std::ranges::all_of(*list, is_count)) {
    refuse("tensor {} needs \"{}\": a short list of whole numbers, none negative", name, key);
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry parse_entry(const std::string& name, const json& entry) {
  const std::vector<std::int64_t> shape = counts(name, entry, "shape");
  const std::vector<std::int64_t> range = counts(name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) refuse("tensor {} needs data_offsets [begin, end]", name);
  const std::string dtype = entry.value("dtype", "");
  const auto* type = std::ranges::find(kTypes, dtype, &Type::name);
  if (type == kTypes.end()) refuse("tensor {} has the unsupported dtype \"{}\"", name, dtype);

  auto bytes = static_cast<std::int64_t>(c10::elementSize(type->type));
  for (const std::int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      refuse("tensor {} has an impossibly large shape", name);
    }
  }
  if (std::ranges::count(shape, 0) > 0) bytes = 0;
  if (bytes != range[1] - range[0]) {
    refuse("tensor {} is {} {}, which takes {} bytes, but its data_offsets span {}", name, dtype,
           c10::str(at::IntArrayRef(shape)), bytes, range[1] - range[0]);
  }
  return {name, type->type, shape, range[0], range[1]};
}

/// The format allows no gap or overlap. That also exposes a name that is listed twice.
void require_tiling(std::vector<Entry>& entries, std::int64_t data_bytes) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  std::int64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.end > data_bytes) {
      refuse("is truncated: tensor {} ends at byte {} of the data, which has {}", entry.name, entry.end,
             data_bytes);
    }
    if (entry.begin != position) {
      refuse("tensor {} starts at byte {}, but the one before it ends at {}", entry.name, entry.begin,
             position);
    }
    position = entry.end;
  }
  if (position != data_bytes) refuse("{} bytes at the end belong to no tensor", data_bytes - position);
}

at::Tensor view_entry(const Entry& entry, const at::Tensor& data) {
  if (entry.begin == entry.end) return at::empty(entry.shape, entry.type);
  at::Tensor bytes = data.slice(0, entry.begin, entry.end);
  if (std::bit_cast<std::uintptr_t>(bytes.data_ptr()) % c10::elementSize(entry.type) != 0)
    bytes = bytes.clone();
  return at::from_blob(
      bytes.data_ptr(), entry.shape, [bytes](void*) {}, entry.type);
}

at::Tensor map_file(const std::filesystem::path& file) {
  const std::size_t size = regular_file_size(file);
  if (size == 0) return at::empty({0}, at::kByte);
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const auto closer = c10::make_scope_exit([descriptor] { close(descriptor); });
  void* const data = descriptor < 0 ? MAP_FAILED
                                    : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                                           descriptor, 0);
  if (data == MAP_FAILED)
    refuse("{}: cannot be read: {}", file.string(), std::generic_category().message(errno));
  return at::from_blob(
      data, {static_cast<std::int64_t>(size)}, [size](void* start) { munmap(start, size); }, at::kByte);
}

}  // namespace

NamedTensors parse_safetensors(const at::Tensor& bytes, const std::filesystem::path& origin,
                               Metadata* metadata) {
  const std::string_view text(static_cast<const char*>(bytes.const_data_ptr()), bytes.numel());
  if (text.starts_with("version https://git-lfs")) {
    refuse("{}: is a Git LFS pointer, not the weights; run git lfs pull", origin.string());
  }
  if (std::ssize(text) < kPrefixBytes)
    refuse("{}: is truncated: it has only {} bytes", origin.string(), text.size());
  std::uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, text.data(), kPrefixBytes);
  if (header_bytes > std::min<std::uint64_t>(text.size() - kPrefixBytes, kLargestJson)) {
    refuse(
        "{}: is truncated or not safetensors: it claims a header of {} bytes, in a file of {} (the limit is "
        "{})",
        origin.string(), header_bytes, text.size(), kLargestJson);
  }

  const at::Tensor data = bytes.slice(0, kPrefixBytes + static_cast<std::int64_t>(header_bytes));
  std::vector<Entry> entries;
  read_json_object(text.substr(kPrefixBytes, header_bytes), origin, [&](const json& header) {
    for (const auto& [name, entry] : header.items()) {
      if (name != "__metadata__") {
        entries.push_back(parse_entry(name, entry));
      } else if (metadata != nullptr && !entry.is_null()) {
        *metadata = entry.get<Metadata>();
      }
    }
    require_tiling(entries, data.numel());
  });
  NamedTensors tensors;
  for (const Entry& entry : entries) tensors[entry.name] = view_entry(entry, data);
  return tensors;
}

NamedTensors read_safetensors(const std::filesystem::path& file, Metadata* metadata) {
  return parse_safetensors(map_file(file), file, metadata);
}

void write_safetensors(std::ostream& stream, const NamedTensors& tensors, const Metadata& metadata) {
  // Widest elements first, so that every tensor is aligned.
  std::vector<std::pair<std::string, at::Tensor>> ordered(tensors.begin(), tensors.end());
  for (const auto& [name, tensor] : ordered) {
    if (!tensor.defined()) refuse("tensor {} is undefined", name);
  }
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return entry.second.element_size(); });

  json header = json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  std::int64_t position = 0;
  for (const auto& [name, tensor] : ordered) {
    const auto* type = std::ranges::find(kTypes, tensor.scalar_type(), &Type::type);
    if (type == kTypes.end())
      refuse("safetensors cannot hold {}, of type {}", name, c10::toString(tensor.scalar_type()));
    const std::int64_t end = position + tensor.numel() * tensor.element_size();
    header[name] = {
        {"dtype", type->name}, {"shape", tensor.sizes().vec()}, {"data_offsets", {position, end}}};
    position = end;
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize((text.size() + kPrefixBytes - 1) / kPrefixBytes * kPrefixBytes, ' ');

  stream.write(std::bit_cast<std::array<char, kPrefixBytes>>(std::uint64_t{text.size()}).data(), kPrefixBytes)
      << text;
  for (const auto& [name, tensor] : ordered) {
    const at::Tensor host = tensor.detach().contiguous().cpu();
    stream.write(static_cast<const char*>(host.const_data_ptr()), host.numel() * host.element_size());
  }
}

void write_safetensors(const std::filesystem::path& file, const NamedTensors& tensors,
                       const Metadata& metadata) {
  replace_file(file, [&](std::ostream& stream) { write_safetensors(stream, tensors, metadata); });
}

}  // namespace gdncheck::references
