// Lets Python call a user's host function. TCSWEEP_ENTRY is its address, and TCSWEEP_SIZES the bytes of each
// of the spec's arguments. The user's axes are macros here, so every name of ours has a prefix.

#include <cuda_runtime.h>

template <class TcsweepA, class TcsweepB> struct TcsweepSame { static constexpr bool tcsweep_is = false; };
template <class TcsweepA> struct TcsweepSame<TcsweepA, TcsweepA> { static constexpr bool tcsweep_is = true; };
template <size_t...> struct TcsweepSizes {};

// A parameter's type without its reference.
template <class TcsweepValue> struct TcsweepPlain { using tcsweep_type = TcsweepValue; };
template <class TcsweepValue> struct TcsweepPlain<TcsweepValue&> { using tcsweep_type = TcsweepValue; };

// Makes the call in its constructor, since braces fix the order in which the arguments are read.
template <class TcsweepResult, class... TcsweepParameters>
struct TcsweepCall {
  long long tcsweep_status = 0;
  TcsweepCall(TcsweepResult (*tcsweep_entry)(TcsweepParameters...), TcsweepParameters... tcsweep_values) {
    if constexpr (TcsweepSame<TcsweepResult, bool>::tcsweep_is)
      tcsweep_status = !tcsweep_entry(tcsweep_values...);
    else if constexpr (__is_enum(TcsweepResult) || TcsweepSame<TcsweepResult, int>::tcsweep_is)
      tcsweep_status = (long long)tcsweep_entry(tcsweep_values...);
    else
      tcsweep_entry(tcsweep_values...);
  }
};

template <class TcsweepResult, class... TcsweepParameters>
long long tcsweep_apply(TcsweepResult (*tcsweep_entry)(TcsweepParameters...), void** tcsweep_places) {
  static_assert(TcsweepSame<TcsweepSizes<sizeof(TcsweepParameters)...>, TcsweepSizes<TCSWEEP_SIZES 8>>::tcsweep_is,
                "the spec's arguments must have the number and the sizes of the parameters before the stream");
  return TcsweepCall<TcsweepResult, TcsweepParameters...>{
      tcsweep_entry, *(typename TcsweepPlain<TcsweepParameters>::tcsweep_type*)*tcsweep_places++...}.tcsweep_status;
}

// Returns CUDA's error for a launch that failed, or null. `tcsweep_status` is 0 unless the function reports one.
extern "C" __attribute__((visibility("default")))
const char* tcsweep_call(void** tcsweep_places, long long* tcsweep_status) {
  cudaGetLastError();
  try {
    *tcsweep_status = tcsweep_apply(TCSWEEP_ENTRY, tcsweep_places);
  } catch (...) {
    return "it threw an exception";
  }
  const cudaError_t tcsweep_error = cudaGetLastError();
  return tcsweep_error ? cudaGetErrorString(tcsweep_error) : nullptr;
}
