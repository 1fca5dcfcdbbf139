"""The GEMM rewriter: passes that make kernels of matrix products and convolutions."""
