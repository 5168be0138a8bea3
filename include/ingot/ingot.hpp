/* Ingot from C++17: handles that release themselves, and errors as exceptions.
 *
 * It wraps no call by name. `make` and `call` take any function of the C headers, without its last
 * arguments:
 *
 *     auto model = ingot::make(ingot_model_load_file, "model.onnx", nullptr);
 *     auto device = ingot::make(ingot_device_open, "auto", nullptr);
 *     auto half = ingot::options<ingot_compile_options>({.precision = INGOT_PRECISION_F16});
 *     auto runner = ingot::make(ingot_runner_create, ingot::make(ingot_compile, model, device, &half));
 *     ingot::call(ingot_runner_run, runner);
 */
#ifndef INGOT_INGOT_HPP
#define INGOT_INGOT_HPP

#include <memory>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cancel.h"
#include "graph.h"
#include "image.h"
#include "resident.h"
#include "verify.h"

namespace ingot
{

class error : public std::runtime_error
{
  public:
    explicit error(const ingot_error &failure)
        : std::runtime_error(failure.message), status_(failure.status)
    {
    }
    ingot_status status() const noexcept { return status_; }

  private:
    ingot_status status_;
};

struct release {
    void operator()(ingot_model *p) const noexcept { ingot_model_release(p); }
    void operator()(ingot_device *p) const noexcept { ingot_device_release(p); }
    void operator()(ingot_program *p) const noexcept { ingot_program_release(p); }
    void operator()(ingot_runner *p) const noexcept { ingot_runner_release(p); }
    void operator()(ingot_graph *p) const noexcept { ingot_graph_release(p); }
    void operator()(ingot_device_tensor *p) const noexcept { ingot_device_tensor_release(p); }
    void operator()(ingot_image *p) const noexcept { ingot_image_release(p); }
    void operator()(ingot_image_copier *p) const noexcept { ingot_image_copier_release(p); }
    void operator()(ingot_cancel_token *p) const noexcept { ingot_cancel_token_release(p); }
    void operator()(ingot_verify_report *p) const noexcept { ingot_verify_report_release(p); }
};

template <class T> using handle = std::unique_ptr<T, release>;

using model = handle<ingot_model>;
using device = handle<ingot_device>;
using program = handle<ingot_program>;
using runner = handle<ingot_runner>;
using graph = handle<ingot_graph>;
using device_tensor = handle<ingot_device_tensor>;
using image = handle<ingot_image>;
using cancel_token = handle<ingot_cancel_token>;

/* An option struct with its size set. C's `{sizeof x, .field = ...}` is not C++. */
template <class T> constexpr T options(T fields = {}) noexcept
{
    fields.size = sizeof fields;
    return fields;
}

namespace detail
{

template <class T> struct is_handle : std::false_type {
};
template <class T> struct is_handle<handle<T>> : std::true_type {
};

template <class T> decltype(auto) borrow(T &&argument) noexcept
{
    if constexpr (is_handle<std::decay_t<T>>::value)
        return argument.get();
    else
        return std::forward<T>(argument);
}

} /* namespace detail */

/* Calls a function whose last parameter is the error, and throws if it fails. */
template <class... Parameters, class... Arguments>
void call(ingot_status (*function)(Parameters...), Arguments &&...arguments)
{
    ingot_error failure;
    if (function(detail::borrow(std::forward<Arguments>(arguments))..., &failure) != INGOT_OK)
        throw error(failure);
}

/* The same for one that gives a result before the error. An object comes back as a handle, and
 * anything else, such as an index or a tensor, as a value. */
template <class... Parameters, class... Arguments>
[[nodiscard]] auto make(ingot_status (*function)(Parameters...), Arguments &&...arguments)
{
    using place = std::tuple_element_t<sizeof...(Parameters) - 2, std::tuple<Parameters...>>;
    using result = std::remove_pointer_t<place>;
    using object = std::remove_pointer_t<result>;
    result made{};
    ingot::call(function, std::forward<Arguments>(arguments)..., &made);
    if constexpr (std::is_pointer_v<result> && std::is_invocable_v<release, result>)
        return handle<object>(made);
    else
        return made;
}

/* The token applies to this thread's calls for as long as this object lives. */
class cancel_scope
{
  public:
    explicit cancel_scope(const cancel_token &token) { call(ingot_cancel_push, token); }
    ~cancel_scope() { ingot_cancel_pop(); }
    cancel_scope(const cancel_scope &) = delete;
    cancel_scope &operator=(const cancel_scope &) = delete;
};

} /* namespace ingot */

#endif
