"""The CPU and CUDA devices, their selection and their memory."""
