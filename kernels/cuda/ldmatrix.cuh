// ldmatrix reads COUNT matrices of 8 rows of 16 bytes. Lane 8 i + r gives the address of row r of matrix i.
#pragma once

#define TCSWEEP_LDMATRIX(modifier)                                                                     \
  if constexpr (COUNT == 1)                                                                            \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" modifier ".shared.b16 {%0}, [%1];"                    \
                 : "=r"(words[0]) : "r"(address) : "memory");                                          \
  else if constexpr (COUNT == 2)                                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" modifier ".shared.b16 {%0, %1}, [%2];"                \
                 : "=r"(words[0]), "=r"(words[1]) : "r"(address) : "memory");                          \
  else                                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory")

template <int COUNT, bool TRANSPOSE = false>
__device__ __forceinline__ void ldmatrix(unsigned* words, unsigned address) {
  if constexpr (TRANSPOSE) {
    TCSWEEP_LDMATRIX(".trans");
  } else {
    TCSWEEP_LDMATRIX("");
  }
}

#undef TCSWEEP_LDMATRIX
