#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

// Each op has three layers. The public function checks its arguments; an autograd function pairs forward with
// backward; and launchers allocate results and call the kernels. Launchers are reached through PyTorch's
// dispatcher, so torch.compile sees each as one opaque op, and on meta tensors they only allocate.
namespace gdncheck::ops {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

inline bool needs_gradients(std::initializer_list<std::reference_wrapper<const at::Tensor>> inputs) {
  return at::GradMode::is_enabled() && std::ranges::any_of(inputs, [](const at::Tensor& input) {
           return input.defined() && input.requires_grad();
         });
}

template <auto& Function>
class Launcher {
 public:
  explicit Launcher(const char* schema)
      : library_(torch::Library::FRAGMENT, "gdncheck", std::nullopt, __FILE__, __LINE__),
        handle_(define(schema)) {}

  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    // With gradients on, this is a second derivative or needs none. Taking one then fails loudly.
    std::optional<at::AutoDispatchBelowAutograd> skip_autograd;
    if (!at::GradMode::is_enabled()) skip_autograd.emplace();
    return handle_.call(std::forward<Arguments>(arguments)...);
  }

 private:
  using Signature = std::remove_reference_t<decltype(Function)>;

  c10::TypedOperatorHandle<Signature> define(const char* text) {
    c10::FunctionSchema schema = torch::schema(text);
    const std::string name = schema.name();
    library_.def(std::move(schema), {at::Tag::pt2_compliant_tag});
    for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA, c10::DispatchKey::Meta}) {
      library_.impl(name.c_str(), torch::dispatch(key, &Function));
    }
    library_.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Autograd,
                                                torch::autograd::autogradNotImplementedFallback()));
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(("gdncheck::" + name).c_str(), "")
        .template typed<Signature>();
  }

  torch::Library library_;
  c10::TypedOperatorHandle<Signature> handle_;
};

}  // namespace gdncheck::ops
