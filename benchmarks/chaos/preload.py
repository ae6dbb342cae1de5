"""Loaded once by the process that services are forked from, so that a restart costs no imports. It makes no client."""

# ruff: noqa: F401

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import benchmarks.chaos.victim
import consumers.learner.network
import consumers.services.joiner
import consumers.services.learner
import consumers.services.pctr
import consumers.services.serve
import producers.gateway
from consumers.warm import compile_kernels

compile_kernels()
