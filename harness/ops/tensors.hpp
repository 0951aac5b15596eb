#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <optional>

#include "kernels/common/arguments.hpp"

// Checks ATen tensors and presents them to the kernels. Sizes may be symbolic, except where data is touched.
namespace gdncheck::ops {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using kernels::built_with_cuda;
using kernels::require;

inline OptionalTensor if_defined(const Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}
inline Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }

/// Checks arguments against the op's first tensor. Undefined tensors pass, except in `given`.
class Checks {
 public:
  Checks(const char* op, const char* name, const Tensor& first, int inner_dims);

  void given(const char* name, const Tensor& tensor) const;
  /// A floating-point tensor with exactly these sizes.
  void shape(const char* name, const Tensor& tensor, c10::SymIntArrayRef sizes) const;
  /// A required tensor with the first one's token dimensions, then `inner`.
  void tokens(const char* name, const Tensor& tensor, c10::SymIntArrayRef inner) const;
  void same_type(const char* name, const Tensor& tensor) const;
  /// Returns `offsets` on the first tensor's device.
  [[nodiscard]] Tensor offsets(const Tensor& offsets) const;
  /// Returns `slots` on the first tensor's device. Each token must be a sequence of its own.
  [[nodiscard]] Tensor slots(const Tensor& slots, const Tensor& pool) const;

 private:
  [[nodiscard]] bool is_readable_integers(const char* name, const Tensor& tensor) const;

  const char* op_;
  const char* name_;
  const Tensor& first_;
  c10::SymIntArrayRef token_sizes_;
};

/// `tensor` is [tokens, ...] or [batch, length, ...], with `inner_dims` dimensions in place of the dots.
c10::SymInt token_count(const Tensor& tensor, int inner_dims);
c10::SymInt sequence_count(const Tensor& tensor, int inner_dims, const Tensor& offsets);
kernels::DType dtype_of(const Tensor& tensor);

/// Uninitialised and contiguous, on the device of `like`.
Tensor result_like(const Tensor& like, std::optional<at::ScalarType> type = {});
/// Ops cannot return an absent tensor, so one that is not `wanted` has no elements.
Tensor result_if(bool wanted, c10::SymIntArrayRef sizes, const Tensor& like,
                 at::ScalarType type = at::kFloat);

/// One call of a kernel. Selects the device, and owns any copies that the kernel's layout rules call for.
class Call {
 public:
  explicit Call(const Tensor& first) : guard_(first.device()), device_(first.device()) {}

  [[nodiscard]] bool on_gpu() const { return device_.is_cuda(); }
  [[nodiscard]] kernels::Stream stream() const;

  /// With `aligned`, rows start on multiples of 16 bytes if their width allows.
  kernels::InputRows rows(const Tensor& tensor, int inner_dims, bool aligned = false);
  /// Null if `tensor` is undefined.
  const void* contiguous(const Tensor& tensor);
  const float* floats(const Tensor& tensor) { return static_cast<const float*>(contiguous(tensor)); }
  kernels::Packing packing(const Tensor& tensor, int inner_dims, const Tensor& offsets);
  kernels::StateSlots slots(const Tensor& slots, const Tensor& pool);
  void* scratch(std::size_t bytes);

 private:
  c10::DeviceGuard guard_;
  c10::Device device_;
  c10::SmallVector<Tensor, 4> owned_;
};

/// For a tensor that the op allocated, or a slice of one along its last dimension.
kernels::OutputRows output_rows(const Tensor& tensor, int inner_dims);
/// Null for a tensor without elements.
inline void* output_data(const Tensor& tensor) { return tensor.numel() == 0 ? nullptr : tensor.data_ptr(); }
inline float* output_floats(const Tensor& tensor) { return static_cast<float*>(output_data(tensor)); }

}  // namespace gdncheck::ops
