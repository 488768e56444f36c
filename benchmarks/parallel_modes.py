"""The communication volume and quality of boosted trees in each `parallel` mode."""

from sklearn.metrics import log_loss

from benchmarks.config import BenchmarkConfig
from benchmarks.report import print_header, print_row
from benchmarks.synthetic import make_table
from benchmarks.tree_params import make_classifier
from hpcembed.runtime.distributed.mpi import init_world

ROW_COUNT = 200_000
FEATURE_COUNT = 2000
HELD_OUT_COUNT = 50_000


def benchmark_parallel_modes(config: BenchmarkConfig) -> None:
    """Collective. Train in each mode on the launched ranks, each of which generates its shard."""
    comm = init_world()
    is_root = comm.rank == 0
    if is_root:
        title = f"Trees: {ROW_COUNT:,} x {FEATURE_COUNT:,} on {comm.size} ranks, depth 6"
        print_header(title, "parallel", "MB sent per rank per tree", "held-out log loss")
    table = make_table(
        ROW_COUNT // comm.size,
        FEATURE_COUNT,
        seed=comm.rank,
        device=config.device,
        held_out_count=HELD_OUT_COUNT if is_root else 0,
    )
    for mode in ("data", "feature", "voting"):
        model = make_classifier(config.device, config.boosting_rounds, parallel=mode)
        model.fit(table.features, table.target, comm=comm)
        if is_root:
            loss = log_loss(table.held_out_target, model.predict_proba(table.held_out_features))
            print_row(mode, f"{model.history_.bytes_sent.mean() / 1e6:.3g}", f"{loss:.4f}")
