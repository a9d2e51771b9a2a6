//! A thin `libcudart.so.13`, with as much of CUDA's runtime as PyTorch needs. Only tests use it.
//!
//! NVIDIA's runtime refuses any driver but NVIDIA's. This one uses only the public driver API, and finds it
//! as NVIDIA's does, through `cuGetProcAddress`. It knows nothing of the simulated GPU or of the shim.

mod device;
mod driver;
mod exports;
mod kernel;
mod memory;
mod status;
