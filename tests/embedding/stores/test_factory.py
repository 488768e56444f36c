"""The selection of a parameter store."""

import logging
import re

from support.datasets import make_community_edges

from hpcembed import Line
from hpcembed.runtime.compilation.sources import PACKAGE_DIRECTORY


def test_single_rank_falls_back_to_replicated_store(caplog):
    estimator = Line(shard_tables=True, samples=1000, dim=4, device="cpu")
    with caplog.at_level(logging.INFO, "hpcembed"):
        vectors = estimator.fit(make_community_edges())
    assert vectors.params["shard_tables"] is False
    assert "the tables are not sharded" in caplog.text


def test_only_stores_package_names_store_classes():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        if path.parent != PACKAGE_DIRECTORY / "embedding" / "stores":
            source = path.read_text(encoding="utf-8")
            assert not re.search("ReplicatedStore|ShardedStore", source), path
