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

// Doubles an array in place, as a task, and says through a future when that is done.
static ffi::Future Double(ffi::Buffer<ffi::F32>, ffi::ResultBuffer<ffi::F32> y,
                          ffi::ThreadPool pool) {
    ffi::Promise promise;
    ffi::Future future(promise);
    pool.Schedule([promise, data = y->typed_data(), count = y->element_count()]() mutable {
        for (size_t i = 0; i < count; i++) data[i] *= 2;
        promise.SetAvailable();
    });
    return future;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(double_in_place, Double,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::Buffer<ffi::F32>>()
                                  .Ret<ffi::Buffer<ffi::F32>>()
                                  .Ctx<ffi::ThreadPool>());
