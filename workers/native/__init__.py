"""C, C++ and CUDA source, and shared libraries, as places."""
