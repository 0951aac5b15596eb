#include "harness/ops/tensors.hpp"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace gdncheck::ops {
namespace {

/// The distance between tokens, if there is a single one and each token's elements are contiguous.
std::optional<std::int64_t> token_stride(const Tensor& tensor, int inner_dims) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  std::int64_t width = 1;
  std::int64_t dim = tensor.dim() - 1;
  for (; dim >= tensor.dim() - inner_dims; --dim) {
    if (sizes[dim] != 1 && strides[dim] != width) return std::nullopt;
    width *= sizes[dim];
  }
  std::int64_t stride = width;
  for (std::int64_t tokens = 1; dim >= 0; tokens *= sizes[dim--]) {
    if (sizes[dim] == 1) continue;
    if (tokens == 1) stride = strides[dim];
    if (strides[dim] != stride * tokens) return std::nullopt;
  }
  return stride >= width ? std::optional(stride) : std::nullopt;
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
}

/// CUDA stages a small copy from pageable memory before it returns, without waiting for the GPU.
Tensor upload(const Tensor& integers, c10::Device device) {
  if (integers.device() == device) return integers;
  const bool staged = integers.is_cpu() && (at::isTensorSubclassLike(integers) || !integers.is_pinned());
  return integers.to(integers.options().device(device), /*non_blocking=*/staged);
}

}  // namespace

Checks::Checks(const char* op, const char* name, const Tensor& first, int inner_dims)
    : op_(op), name_(name), first_(first) {
  given(name, first);
  const std::int64_t token_dims = first.dim() - inner_dims;
  require(token_dims == 1 || token_dims == 2, op, name, " must have ", inner_dims + 1, " or ", inner_dims + 2,
          " dimensions, but its shape is ", first.sym_sizes());
  require(first.is_cpu() || first.is_meta() || (first.is_cuda() && built_with_cuda), op, name, " is on ",
          first.device(), ", but this build has kernels for ", built_with_cuda ? "cpu and cuda" : "cpu",
          " only");
  token_sizes_ = first.sym_sizes().slice(0, token_dims);
  shape(name, first, first.sym_sizes());
}

void Checks::given(const char* name, const Tensor& tensor) const {
  require(tensor.defined(), op_, name, " is missing");
}

void Checks::shape(const char* name, const Tensor& tensor, c10::SymIntArrayRef sizes) const {
  if (!tensor.defined()) return;
  const at::ScalarType type = tensor.scalar_type();
  require(type == at::kFloat || type == at::kHalf || type == at::kBFloat16, op_, name,
          " must be float32, float16 or bfloat16, but is ", type);
  require(tensor.device() == first_.device(), op_, name, " is on ", tensor.device(), ", but ", name_,
          " is on ", first_.device());
  require(tensor.sym_sizes() == sizes, op_, name, " must have shape ", sizes, ", but has ",
          tensor.sym_sizes());
}

void Checks::tokens(const char* name, const Tensor& tensor, c10::SymIntArrayRef inner) const {
  given(name, tensor);
  c10::SymDimVector sizes(token_sizes_.begin(), token_sizes_.end());
  sizes.append(inner.begin(), inner.end());
  shape(name, tensor, sizes);
}

void Checks::same_type(const char* name, const Tensor& tensor) const {
  if (!tensor.defined()) return;
  require(tensor.scalar_type() == first_.scalar_type(), op_, name, " is ", tensor.scalar_type(), ", but ",
          name_, " is ", first_.scalar_type());
}

/// False for integers on the GPU, and for those of a trace, which have no values.
bool Checks::is_readable_integers(const char* name, const Tensor& tensor) const {
  require(tensor.scalar_type() == at::kInt || tensor.scalar_type() == at::kLong, op_, name,
          " must be int32 or int64, but are ", tensor.scalar_type());
  require(tensor.dim() == 1, op_, name, " must have one dimension, but their shape is ", tensor.sym_sizes());
  return tensor.is_cpu() && !at::isTensorSubclassLike(tensor);
}

Tensor Checks::offsets(const Tensor& offsets) const {
  if (!offsets.defined()) return offsets;
  const bool readable = is_readable_integers("offsets", offsets);
  require(offsets.sym_size(0) > 0, op_, "offsets must start at 0, but are empty");
  require(token_sizes_.size() == 1 || token_sizes_[0] == 1, op_, "offsets need a batch of 1, but ", name_,
          " has shape ", first_.sym_sizes());
  if (readable) {
    Call call(offsets);
    kernels::validate_offsets(
        op_, call.packing(first_, static_cast<int>(first_.dim() - token_sizes_.size()), offsets));
  }
  return upload(offsets, first_.device());
}

Tensor Checks::slots(const Tensor& slots, const Tensor& pool) const {
  require(token_sizes_.size() == 1 || token_sizes_[1] == 1, op_,
          "a decode step takes one token per sequence, but ", name_, " has shape ", first_.sym_sizes());
  require(pool.is_contiguous(), op_, "states are updated in place, so they must be contiguous");
  if (!slots.defined()) {
    require(pool.sym_size(0) == token_sizes_[0], op_, "there are ", token_sizes_[0], " tokens but ",
            pool.sym_size(0), " states; pass slots");
    return slots;
  }
  const bool readable = is_readable_integers("slots", slots);
  require(slots.sym_size(0) == token_sizes_[0], op_, "there are ", token_sizes_[0], " tokens but ",
          slots.sym_size(0), " slots");
  if (readable) {
    Call call(slots);
    kernels::validate_slots(op_, slots.size(0), call.slots(slots, pool));
  }
  return upload(slots, first_.device());
}

c10::SymInt token_count(const Tensor& tensor, int inner_dims) {
  return tensor.dim() - inner_dims == 1 ? tensor.sym_size(0) : tensor.sym_size(0) * tensor.sym_size(1);
}

c10::SymInt sequence_count(const Tensor& tensor, int inner_dims, const Tensor& offsets) {
  if (offsets.defined()) return offsets.sym_size(0) - 1;
  return tensor.dim() - inner_dims == 1 ? c10::SymInt(1) : tensor.sym_size(0);
}

kernels::DType dtype_of(const Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return kernels::DType::f32;
  return tensor.scalar_type() == at::kHalf ? kernels::DType::f16 : kernels::DType::bf16;
}

Tensor result_like(const Tensor& like, std::optional<at::ScalarType> type) {
  return result_if(true, like.sym_sizes(), like, type.value_or(like.scalar_type()));
}

Tensor result_if(bool wanted, c10::SymIntArrayRef sizes, const Tensor& like, at::ScalarType type) {
  const c10::SymInt none = 0;
  return at::empty_symint(wanted ? sizes : c10::SymIntArrayRef(none), like.options().dtype(type));
}

kernels::Stream Call::stream() const {
  const c10::impl::VirtualGuardImpl backend(device_.type());
  return static_cast<kernels::Stream>(backend.getStreamNativeHandle(backend.getStream(device_)));
}

kernels::InputRows Call::rows(const Tensor& tensor, int inner_dims, bool aligned) {
  if (tensor.numel() == 0) return {};
  const auto stride = token_stride(tensor, inner_dims);
  const bool could_align = aligned && on_gpu() && tensor.size(-1) * tensor.element_size() % 16 == 0;
  if (stride && (!could_align || (is_aligned(tensor) && *stride * tensor.element_size() % 16 == 0))) {
    return {tensor.const_data_ptr(), *stride};
  }
  const kernels::OutputRows copy =
      output_rows(owned_.emplace_back(tensor.clone(at::MemoryFormat::Contiguous)), inner_dims);
  return {copy.data, copy.stride};
}

const void* Call::contiguous(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  if (tensor.is_contiguous() && is_aligned(tensor)) return tensor.const_data_ptr();
  return owned_.emplace_back(tensor.clone(at::MemoryFormat::Contiguous)).const_data_ptr();
}

kernels::Packing Call::packing(const Tensor& tensor, int inner_dims, const Tensor& offsets) {
  return {.tokens = token_count(tensor, inner_dims).expect_int(),
          .sequences = sequence_count(tensor, inner_dims, offsets).expect_int(),
          .offsets = contiguous(offsets),
          .offsets_are_64_bit = offsets.defined() && offsets.scalar_type() == at::kLong};
}

kernels::StateSlots Call::slots(const Tensor& slots, const Tensor& pool) {
  return {pool.size(0), contiguous(slots), slots.defined() && slots.scalar_type() == at::kLong};
}

void* Call::scratch(std::size_t bytes) {
  return owned_
      .emplace_back(at::empty({static_cast<std::int64_t>(bytes)}, at::device(device_).dtype(at::kByte)))
      .data_ptr();
}

kernels::OutputRows output_rows(const Tensor& tensor, int inner_dims) {
  return {output_data(tensor), token_stride(tensor, inner_dims).value_or(0)};
}

}  // namespace gdncheck::ops
