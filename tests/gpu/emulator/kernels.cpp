// How long kernels take. torch.cuda._sleep(n) takes n ns, a product of cuBLAS
// goes by its arithmetic, and any other kernel by its number of threads.

#ifdef RECSCOPE_HAS_CUDA_RUNTIME

#include <cstring>
#include <unordered_map>

#include "tests/gpu/emulator/machine.h"

using namespace emulator; // NOLINT(google-build-using-namespace)

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

thread_local Configuration pushed;

auto& names() {
  static auto& by_function = *new std::unordered_map<const void*, const char*>;
  return by_function;
}

// A handle of cuBLAS.
struct Blas {
  cudaStream_t stream = nullptr;
  bool uses_tf32 = false;
};

// What cuBLASLt is to compute.
struct Product {
  bool uses_tf32;
};

struct Layout {
  double rows;
  double columns;
  double batch = 1;
};

int multiply(const Blas& blas, double m, double n, double k) {
  constexpr int kGainOfTf32 = 8; // As between the peaks of an A100.
  return inRuntime([&](Call& call) {
    const auto flops_in_a_ns = static_cast<double>(
        option("gflops") * (blas.uses_tf32 ? kGainOfTf32 : 1));
    launch(call, blas.stream, "gemm", 2 * m * n * k / flops_in_a_ns);
  });
}

using Any = void*; // A parameter that is not looked at.

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
extern "C" {

// What nvcc's code calls.

void** __cudaRegisterFatBinary(Any) {
  static void* handle = nullptr;
  return &handle;
}

void __cudaRegisterFunction(Any, const void* function, Any, const char* name) {
  const Call call;
  names()[function] = name;
}

unsigned __cudaPushCallConfiguration(
    dim3 grid,
    dim3 block,
    size_t shared_bytes,
    cudaStream_t stream) {
  pushed = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(
    dim3* grid,
    dim3* block,
    size_t* shared_bytes,
    cudaStream_t* stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(
    const void* function,
    dim3 grid,
    dim3 block,
    void** arguments,
    size_t,
    cudaStream_t stream) {
  return inRuntime([&](Call& call) {
    const char* name = names().try_emplace(function, "kernel").first->second;
    const double threads =
        1.0 * grid.x * grid.y * grid.z * block.x * block.y * block.z;
    const double ns =
        threads == 1 && std::strstr(name, "spin_kernel") != nullptr
        ? static_cast<double>(*static_cast<int64_t*>(arguments[0]))
        : threads / 50;
    launch(call, stream, name, ns);
  });
}

cudaError_t __cudaLaunchKernel(
    const void* kernel,
    dim3 grid,
    dim3 block,
    void** arguments,
    size_t,
    cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, 0, stream);
}

cudaError_t cudaLaunchKernelExC(
    const cudaLaunchConfig_t* how,
    const void* function,
    void** arguments) {
  return cudaLaunchKernel(
      function, how->gridDim, how->blockDim, arguments, 0, how->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* of, const void*) {
  *of = {};
  of->maxThreadsPerBlock = 1024;
  of->numRegs = 32;
  of->ptxVersion = of->binaryVersion = 80;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks,
    const void*,
    int,
    size_t,
    unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// cuBLAS. Each function is declared as far as its last parameter that matters.

int cublasCreate_v2(Blas** blas) {
  *blas = new Blas;
  return 0;
}

int cublasSetStream_v2(Blas* blas, cudaStream_t stream) {
  blas->stream = stream;
  return 0;
}

constexpr int kTf32Math = 3;

int cublasSetMathMode(Blas* blas, int mode) {
  blas->uses_tf32 = mode == kTf32Math;
  return 0;
}

int cublasGetMathMode(Blas* blas, int* mode) {
  *mode = blas->uses_tf32 ? kTf32Math : 0;
  return 0;
}

int cublasGetPointerMode_v2(Blas*, int* mode) {
  return *mode = 0;
}

int cublasGemmEx(Blas* blas, int, int, int m, int n, int k) {
  return multiply(*blas, m, n, k);
}

[[gnu::alias("cublasGemmEx")]] decltype(cublasGemmEx) cublasSgemm_v2;
[[gnu::alias("cublasGemmEx")]] decltype(cublasGemmEx) cublasDgemm_v2;
[[gnu::alias("cublasGemmEx")]] decltype(cublasGemmEx) cublasSgemmEx;

// clang-format off
int cublasSgemmStridedBatched(
    Blas* blas, int, int, int m, int n, int k, Any,
    Any, int, int64_t, Any, int, int64_t, Any, Any, int, int64_t, int batch) {
  return multiply(*blas, 1.0 * batch * m, n, k);
}

int cublasGemmStridedBatchedEx(
    Blas* blas, int, int, int m, int n, int k, Any,
    Any, int, int, int64_t, Any, int, int, int64_t, Any,
    Any, int, int, int64_t, int batch) {
  return multiply(*blas, 1.0 * batch * m, n, k);
}

int cublasLtMatmul(
    Any, Product* product, Any, Any, Layout* left, Any, Any, Any, Any, Any, Any,
    Layout* result, Any, Any, size_t, cudaStream_t stream) {
  return multiply(
      {stream, product->uses_tf32},
      result->batch * left->rows, left->columns, result->columns);
}

int cublasLtMatmulAlgoGetHeuristic(
    Any, Any, Any, Any, Any, Any, Any, int, Any, int* num_found) {
  *num_found = 1;
  return 0;
}
// clang-format on

int cublasSgemv_v2(Blas* blas, int, int m, int n) {
  return multiply(*blas, m, n, 1);
}

int cublasDotEx(Blas* blas, int n) {
  return multiply(*blas, n, 1, 1);
}

[[gnu::alias("cublasDotEx")]] decltype(cublasDotEx) cublasSdot_v2;

int cublasLtMatmulDescCreate(Product** product, int compute_type) {
  constexpr int kFastTf32 = 77;
  *product = new Product{compute_type == kFastTf32};
  return 0;
}

int cublasLtMatmulDescDestroy(Product* product) {
  delete product;
  return 0;
}

int cublasLtMatrixLayoutCreate(Layout** layout, int, uint64_t m, uint64_t n) {
  *layout = new Layout{static_cast<double>(m), static_cast<double>(n)};
  return 0;
}

int cublasLtMatrixLayoutSetAttribute(Layout* layout, int which, int* value) {
  constexpr int kBatchCount = 5;
  layout->batch = which == kBatchCount ? *value : layout->batch;
  return 0;
}

int cublasLtMatrixLayoutDestroy(Layout* layout) {
  delete layout;
  return 0;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)

// clang-format off
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceCreate)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier)

#endif
