// cuBLAS's matrix products as plain loops. The runner generates a stub for each other function.
#include <algorithm>
#include <atomic>

extern "C" std::atomic<long> host_launches, host_skips_work;

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };
enum Type { FLOAT = 0, DOUBLE = 1, HALF = 2 };

// C = alpha op(A) op(B) + beta C, in column-major order, where C is m x n and k is the inner size.
struct Product {
  int transpose_a, transpose_b, m, n, k, lda, ldb, ldc;
  const void *alpha, *beta;

  bool valid() const {
    return m >= 0 && n >= 0 && k >= 0 && lda >= std::max(1, transpose_a ? k : m) &&
           ldb >= std::max(1, transpose_b ? n : k) && ldc >= std::max(1, m);
  }

  template <class T, class Sum>
  void multiply(const T* a, const T* b, T* c) const {
    Sum scale = *static_cast<const Sum*>(alpha);
    Sum keep = *static_cast<const Sum*>(beta);
    for (long j = 0; j < n; j++) {
      for (long i = 0; i < m; i++) {
        Sum sum = 0;
        for (long l = 0; l < k; l++) {
          sum += Sum(a[transpose_a ? l + i * lda : i + l * lda]) * Sum(b[transpose_b ? j + l * ldb : l + j * ldb]);
        }
        // C may be unset when beta is zero.
        c[i + j * ldc] = scale * sum + (keep ? keep * Sum(c[i + j * ldc]) : 0);
      }
    }
  }
};

// The matrices of a batch: evenly spaced, or listed by pointer.
struct Batch {
  void* data;
  long long stride = 0;
  bool listed = false;

  template <class T>
  T* at(int index) const {
    return listed ? static_cast<T**>(data)[index] : static_cast<T*>(data) + index * stride;
  }
};

Status run(Product product, int type, Batch a, Batch b, Batch c, int count) {
  if (!product.valid()) {
    return INVALID_VALUE;
  }
  host_launches++;
  for (int i = 0; i < count && !host_skips_work; i++) {
    if (type == FLOAT) {
      product.multiply<float, float>(a.at<float>(i), b.at<float>(i), c.at<float>(i));
    } else if (type == DOUBLE) {
      product.multiply<double, double>(a.at<double>(i), b.at<double>(i), c.at<double>(i));
    } else if (type == HALF) {
      product.multiply<_Float16, float>(a.at<_Float16>(i), b.at<_Float16>(i), c.at<_Float16>(i));
    } else {
      return NOT_SUPPORTED;
    }
  }
  return SUCCESS;
}

}  // namespace

// Every product starts with the same parameters, and describes itself by the same names.
#define LEADING void * /* handle */, int transpose_a, int transpose_b, int m, int n, int k, const void *alpha
#define PRODUCT                                                   \
  Product {                                                       \
    transpose_a, transpose_b, m, n, k, lda, ldb, ldc, alpha, beta \
  }

extern "C" {

int cublasSgemm_v2(LEADING, void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc) {
  return run(PRODUCT, FLOAT, {a}, {b}, {c}, 1);
}

int cublasDgemm_v2(LEADING, void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc) {
  return run(PRODUCT, DOUBLE, {a}, {b}, {c}, 1);
}

int cublasSgemmEx(LEADING, void* a, int type, int lda, void* b, int, int ldb, void* beta, void* c, int, int ldc) {
  return run(PRODUCT, type, {a}, {b}, {c}, 1);
}

int cublasGemmEx(LEADING, void* a, int type, int lda, void* b, int, int ldb, void* beta, void* c, int, int ldc) {
  return run(PRODUCT, type, {a}, {b}, {c}, 1);
}

int cublasSgemmBatched(LEADING, void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc, int count) {
  return run(PRODUCT, FLOAT, {a, 0, true}, {b, 0, true}, {c, 0, true}, count);
}

int cublasDgemmBatched(LEADING, void* a, int lda, void* b, int ldb, void* beta, void* c, int ldc, int count) {
  return run(PRODUCT, DOUBLE, {a, 0, true}, {b, 0, true}, {c, 0, true}, count);
}

int cublasGemmStridedBatchedEx(LEADING, void* a, int type, int lda, long long stride_a, void* b, int, int ldb,
                               long long stride_b, void* beta, void* c, int, int ldc, long long stride_c, int count) {
  return run(PRODUCT, type, {a, stride_a}, {b, stride_b}, {c, stride_c}, count);
}

int cublasCreate_v2(void** handle) {
  // CuPy takes a null handle for a missing one.
  *handle = &host_launches;
  return SUCCESS;
}

int cublasGetVersion_v2(void*, int* version) {
  *version = 120400;
  return SUCCESS;
}

int cublasGetPointerMode_v2(void*, int* mode) {
  *mode = 0;
  return SUCCESS;
}

int cublasGetMathMode(void*, int* mode) {
  *mode = 0;
  return SUCCESS;
}

}  // extern "C"
