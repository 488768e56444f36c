"""The CUDA declarations that are generated from Python structs."""

import re

import pytest

from hpcembed.embedding.stores.delta_records import make_record_dtype
from hpcembed.embedding.training.structs import (
    LOSS_TOTALS,
    CudaTrainArguments,
    LossTotals,
    allocate_loss_totals,
    read_loss_totals,
)
from hpcembed.runtime.compilation.sources import read_kernel_source


@pytest.mark.parametrize("name", ["train_edges", "train_windows", "train_tiles"])
def test_cuda_kernel_starts_with_python_argument_list(name):
    source = read_kernel_source(f"embedding/cuda/{name}.cu")
    declarations = re.search(r"#define TRAIN_PARAMETERS (.*)", source)[1].split(", ")
    assert tuple(text.split()[-1] for text in declarations) == CudaTrainArguments._fields
    assert re.search(rf"{name}\(\s*TRAIN_PARAMETERS,", source)
    assert f"static_assert(sizeof(LossTotals) == {LOSS_TOTALS.itemsize}," in source


def test_cuda_delta_offset_matches_record_dtype():
    source = read_kernel_source("embedding/cuda/deltas.cu")
    element_dtype, byte_offset = make_record_dtype(16).fields["delta"]
    assert f"DELTA_OFFSET = {byte_offset // element_dtype.base.itemsize};" in source


def test_loss_totals_start_at_zero(context):
    loss_totals = allocate_loss_totals(context.device)
    assert read_loss_totals(loss_totals, context.device) == LossTotals(loss_sum=0, pair_count=0)
