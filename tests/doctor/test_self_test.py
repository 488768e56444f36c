"""The self-test of `doctor`."""

from support.fake_gpus import install_gpus

from hpcembed.doctor import self_test
from hpcembed.doctor.self_test import run_self_test
from hpcembed.embedding.kernels import load_train_kernels
from hpcembed.runtime.context import open_context
from hpcembed.runtime.options import Options
from hpcembed.trees.kernels import load_predict_kernels


def test_self_test_reports_failing_and_incorrect_kernels(context, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("illegal address")

    monkeypatch.setattr(load_train_kernels(context.device), "train_batch", raise_error)
    monkeypatch.setattr(load_predict_kernels(context.device), "add_predictions", lambda *_: None)
    assert run_self_test(context) == {
        **dict.fromkeys(["word2vec", "line", "node2vec"], "RuntimeError: illegal address"),
        "boost": "incorrect result",
    }


def test_self_test_reports_a_context_on_another_gpu(monkeypatch):
    driver = install_gpus(monkeypatch, [7, 8])
    monkeypatch.setattr(self_test, "_make_kernel_tests", lambda _: {})
    monkeypatch.setattr(self_test, "_verify_reductions", lambda _: True)
    with open_context(Options(device="cuda"), None) as context:
        assert run_self_test(context) == {}
        driver.select_gpu(1)
        assert run_self_test(context)["contexts"].endswith("0008")
