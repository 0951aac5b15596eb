#include "harness/parallel/attention/backends.hpp"

namespace gdncheck::attention {

at::Tensor cudnn_frontend(const AttentionArgs& /*args*/) {
  throw UnsupportedAttention("gdncheck was built without nvcc or the nvidia-cudnn-frontend package");
}

}  // namespace gdncheck::attention
