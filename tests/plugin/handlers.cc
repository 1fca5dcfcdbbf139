// Handlers as a user of jax.ffi would write them.
#include <string_view>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// Evaluates a polynomial at each element, in the order of memory, and scales the result.
static ffi::Error Polynomial(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y, float scale,
                             ffi::Span<const int32_t> coefficients, std::string_view order,
                             ffi::ScratchAllocator scratch) {
    if (order != "descending") return ffi::Error::InvalidArgument("the order is unknown");
    auto *sum = static_cast<float *>(scratch.Allocate(sizeof(float)).value());
    for (size_t i = 0; i < x.element_count(); i++) {
        *sum = 0;
        for (int32_t coefficient : coefficients) *sum = *sum * x.typed_data()[i] + coefficient;
        y->typed_data()[i] = *sum * scale;
    }
    return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(polynomial, Polynomial,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Attr<float>("scale")
                                  .Attr<ffi::Span<const int32_t>>("coefficients")
                                  .Attr<std::string_view>("order")
                                  .Ctx<ffi::ScratchAllocator>());
