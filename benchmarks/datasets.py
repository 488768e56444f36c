"""The public tables of the quality suite, with their held-out splits and losses.

dataset = load_dataset("adult", data_directory)
training_set, held_out_set = dataset.split_held_out(seed)
loss = held_out_set.compute_loss(predictions)
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
import scipy.sparse
from sklearn import metrics
from sklearn.datasets import load_svmlight_files

from benchmarks.config import find_file
from data.prepare import LATE_THRESHOLD_MINUTES, SAMPLE_PATH

HELD_OUT_FRACTION = 0.2
TWEEDIE_POWER = 1.5


@dataclass(frozen=True)
class Dataset:
    """A labelled table and its objective. Categorical columns have the dtype `category`."""

    objective: str
    features: pandas.DataFrame | scipy.sparse.csr_matrix
    target: np.ndarray
    query_ids: np.ndarray | None = None  # sorted
    offset: np.ndarray | None = None
    published_held_out_mask: np.ndarray | None = None  # replaces the split of seed 0

    @property
    def is_classification(self) -> bool:
        return self.objective in ("binary", "multiclass")

    @property
    def categorical_columns(self) -> list[str]:
        if scipy.sparse.issparse(self.features):
            return []
        return list(self.features.select_dtypes("category"))

    def select_rows(self, mask: np.ndarray) -> "Dataset":
        fields = self.features, self.target, self.query_ids, self.offset
        return Dataset(self.objective, *(None if rows is None else rows[mask] for rows in fields))

    def split_held_out(self, seed: int) -> tuple["Dataset", "Dataset"]:
        """Return the training set, and a random held-out set of rows or of complete queries."""
        if seed == 0 and self.published_held_out_mask is not None:
            is_held_out = self.published_held_out_mask
        else:
            # For flights and seed 0, this is the split of data/prepare.py.
            group_ids = np.arange(len(self.target)) if self.query_ids is None else self.query_ids
            uniforms = np.random.default_rng(seed).random(len(group_ids))
            is_held_out = uniforms[group_ids] < HELD_OUT_FRACTION
        return self.select_rows(~is_held_out), self.select_rows(is_held_out)

    def compute_loss(self, predictions: np.ndarray) -> float:
        """Return the log loss, RMSE, deviance or 1 - NDCG@10, according to the objective."""
        match self.objective:
            case "binary" | "multiclass":
                return metrics.log_loss(self.target, predictions)
            case "regression":
                return metrics.root_mean_squared_error(self.target, predictions)
            case "poisson":
                return metrics.mean_poisson_deviance(self.target, predictions)
            case "tweedie":
                return metrics.mean_tweedie_deviance(self.target, predictions, power=TWEEDIE_POWER)
        gains = 2**self.target - 1
        query_masks = [self.query_ids == query_id for query_id in np.unique(self.query_ids)]
        scores = [
            metrics.ndcg_score([gains[mask]], [predictions[mask]], k=10)
            for mask in query_masks
            if mask.sum() > 1 and gains[mask].any()  # NDCG is undefined for other queries
        ]
        return 1 - float(np.mean(scores))


def convert_categoricals(frame: pandas.DataFrame) -> pandas.DataFrame:
    """Return `frame` with string column names, and its non-numeric columns as categoricals."""
    text_columns = frame.select_dtypes(exclude="number").columns
    return frame.astype(dict.fromkeys(text_columns, "category")).rename(columns=str)


def read_libsvm(data_directory: Path, *names: str) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Return the concatenated features and integer labels of the named files."""
    arrays = load_svmlight_files([find_file(data_directory, name) for name in names], dtype="f4")
    features = scipy.sparse.csr_matrix(scipy.sparse.vstack(arrays[::2]))
    return features, np.concatenate(arrays[1::2]).astype(int)


def read_policies(data_directory: Path) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    """Return the features of freMTPL2, and its ClaimNb, ClaimAmount and Exposure columns."""
    policies = pandas.read_csv(find_file(data_directory, "freq.csv.gz"), index_col="IDpol")
    claims = pandas.read_csv(find_file(data_directory, "sev.csv.gz"))
    amounts = claims.groupby("IDpol")["ClaimAmount"].sum()
    policies["ClaimAmount"] = amounts.reindex(policies.index, fill_value=0)
    # Without these limits, a few outliers determine the deviance.
    limits = {"ClaimNb": 4, "ClaimAmount": 200_000, "Exposure": 1}
    outcomes = pandas.DataFrame(
        {name: policies.pop(name).clip(upper=limit) for name, limit in limits.items()}
    )
    return convert_categoricals(policies), outcomes


def load_flights(data_directory: Path) -> Dataset:
    frame = pandas.read_csv(SAMPLE_PATH)
    is_late = frame.pop("arr_delay") > LATE_THRESHOLD_MINUTES
    return Dataset("binary", convert_categoricals(frame), is_late.to_numpy(int))


def load_amazon(data_directory: Path) -> Dataset:
    path = find_file(data_directory, "amazon.csv.gz")
    frame = pandas.read_csv(path, dtype=str)
    labels = frame.pop("ACTION").astype(int).to_numpy()
    is_held_out = np.isin(np.arange(len(frame)), np.loadtxt(path.with_name("test-rows.txt"), int))
    return Dataset(
        "binary", convert_categoricals(frame), labels, published_held_out_mask=is_held_out
    )


def load_adult(data_directory: Path) -> Dataset:
    # "?" remains a category, because CatBoost rejects missing values in categorical columns.
    csv_options = {"header": None, "skipinitialspace": True, "comment": "|"}
    paths = [find_file(data_directory, f"adult.{split}.gz") for split in ("data", "test")]
    frame = pandas.concat(pandas.read_csv(path, **csv_options) for path in paths)
    income = frame.pop(frame.columns[-1])
    return Dataset("binary", convert_categoricals(frame), income.str.startswith(">").to_numpy(int))


def load_higgs(data_directory: Path) -> Dataset:
    paths = [find_file(data_directory, f"binary.{split}.gz") for split in ("train", "test")]
    frame = pandas.concat(pandas.read_csv(path, sep="\t", header=None) for path in paths)
    labels = frame.pop(0).to_numpy(int)
    return Dataset("binary", frame.rename(columns=str), labels)


def load_agaricus(data_directory: Path) -> Dataset:
    matrix, labels = read_libsvm(data_directory, "agaricus.txt.train.gz", "agaricus.txt.test.gz")
    return Dataset("binary", pandas.DataFrame(matrix.toarray()).rename(columns=str), labels)


def load_california_housing(data_directory: Path) -> Dataset:
    frame = pandas.read_csv(find_file(data_directory, "california-housing.csv.gz"))
    house_values = frame.pop("median_house_value").to_numpy()
    return Dataset("regression", convert_categoricals(frame), house_values)


def load_ranking(data_directory: Path) -> Dataset:
    matrix, labels = read_libsvm(data_directory, "rank.train.gz", "rank.test.gz")
    paths = [find_file(data_directory, f"rank.{split}.query") for split in ("train", "test")]
    query_sizes = np.concatenate([np.loadtxt(path, int) for path in paths])
    query_ids = np.repeat(np.arange(len(query_sizes)), query_sizes)
    frame = pandas.DataFrame(matrix.toarray()).rename(columns=str)
    return Dataset("ranking", frame, labels, query_ids)


def load_covertype(data_directory: Path) -> Dataset:
    frame = pandas.read_csv(find_file(data_directory, "covertype-93k.csv.gz"))
    labels = frame.pop("Cover_Type").to_numpy() - 1
    return Dataset("multiclass", frame, labels)


def load_claim_counts(data_directory: Path) -> Dataset:
    features, outcomes = read_policies(data_directory)
    offset = np.log(outcomes["Exposure"].to_numpy())
    return Dataset("poisson", features, outcomes["ClaimNb"].to_numpy(float), offset=offset)


def load_claim_amounts(data_directory: Path) -> Dataset:
    features, outcomes = read_policies(data_directory)
    offset = np.log(outcomes["Exposure"].to_numpy())
    return Dataset("tweedie", features, outcomes["ClaimAmount"].to_numpy(float), offset=offset)


def load_newsgroups(data_directory: Path) -> Dataset:
    return Dataset("multiclass", *read_libsvm(data_directory, "20news.libsvm.gz"))


DATASET_LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "flights": load_flights,
    "amazon": load_amazon,
    "adult": load_adult,
    "higgs": load_higgs,
    "agaricus": load_agaricus,
    "california": load_california_housing,
    "rank": load_ranking,
    "covertype": load_covertype,
    "fremtpl2-counts": load_claim_counts,
    "fremtpl2-amounts": load_claim_amounts,
    "20news": load_newsgroups,
}


def load_dataset(name: str, data_directory: str | Path) -> Dataset:
    """Load a table of DATASET_LOADERS from files at any depth of `data_directory`."""
    return DATASET_LOADERS[name](Path(data_directory))
