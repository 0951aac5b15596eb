#pragma once

// The few ATen functions that nearly every source file here needs. ATen/ATen.h takes twice as long to
// compile.
// IWYU pragma: begin_exports
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
// IWYU pragma: end_exports
