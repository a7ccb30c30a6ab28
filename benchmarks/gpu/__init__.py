"""The check of the GPU path: agreement with the CPU, real jobs, host memory and speed."""
