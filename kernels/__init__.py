"""What runs: instruction and GPU tables, CUDA sources, compiler, audit and model. No GPU is needed."""
