from setuptools import setup

setup(py_modules=["acme_refonnx"], cffi_modules=["build_kernel.py:ffi"])
