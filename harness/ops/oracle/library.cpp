#include <torch/library.h>

#include "references/ops/delta_rule.hpp"

// Lets the Python benchmark check each result against the oracle.
namespace gdncheck::ops {
namespace {

at::Tensor oracle_delta_rule(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v,
                             const at::Tensor& g, const at::Tensor& beta, at::IntArrayRef offsets) {
  return references::delta_rule({.q = q,
                                 .k = k,
                                 .v = v,
                                 .g = g,
                                 .beta = beta,
                                 .offsets = offsets.vec(),
                                 .scale = 1 / std::sqrt(static_cast<double>(k.size(-1))),
                                 .l2norm = true},
                                {})
      .o;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gdncheck, library) { library.def("oracle_delta_rule", oracle_delta_rule); }

}  // namespace gdncheck::ops
