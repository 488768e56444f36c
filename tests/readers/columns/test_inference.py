"""Inference of whether a string column contains numbers, dates or categories."""

import pandas
import pytest

from hpcembed import BoostedTreesRegressor, InputError


@pytest.mark.parametrize("value", ["1,5,6", "$12", "2020-01-32", "12%"])
def test_number_like_values_are_not_inferred_as_categories(read_table_text, value):
    with pytest.raises(InputError, match=r"line 2: .* in column 'a' is not a (number|date)"):
        read_table_text(f"a;y\n{value};0\n{value};1\n", target="y")
    table = read_table_text(f"a;y\n{value};0\n", target="y", categorical=["a"])
    assert table.schema.categories[0] == [value]


def test_single_invalid_value_does_not_make_numeric_column_categorical():
    frame = pandas.DataFrame({"size": ["1", "2.5", "big", "4"]})
    model = BoostedTreesRegressor(rounds=1, device="cpu")
    with pytest.raises(InputError, match="row 2: 'big' in column 'size' is not a number"):
        model.fit(frame, [1, 2, 3, 4])
    model.fit(frame, [1, 2, 3, 4], categorical="size")
    assert len(model.forest_.schema.categories[0]) == 4


def test_error_for_total_in_a_numeric_column_advises_removing_the_row(read_table_text):
    with pytest.raises(InputError, match=r"line 4: 'Total' in column 'id' .* totals, remove it"):
        read_table_text("id,y\n1,5\n2,6\nTotal,11\n", target="y")
