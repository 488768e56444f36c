"""Columns that mix numbers with text."""

import pytest

from hpcembed import InputError

NUMBERS = range(100, 130)


@pytest.fixture
def read_column(read_table_text):
    def write_and_read(values):
        text = "a;y\n" + "".join(f"{value};1\n" for value in values)
        return read_table_text(text, target="y")

    return write_and_read


def format_numbers(template):
    return [template.format(number, day=number % 28 + 1) for number in NUMBERS]


@pytest.mark.parametrize(
    "values",
    [
        [*NUMBERS, "A/5 21171", "PC 17599", "STON/O2. 3101282", "C.A. 2343", "LINE"],
        [*NUMBERS, "C536379", "C536383", "A563185"],
        ["36 months", "60 months"] * 15,
        ["2", "3", "more", "more", "more"] * 6,
        format_numbers("{}A"),
        format_numbers("gate {}"),
        [f"{number} A{chr(number - 35)}" for number in NUMBERS],
    ],
    ids=["tickets", "invoices", "terms", "doors", "seats", "gates", "postcodes"],
)
def test_codes_and_few_distinct_numbers_are_categories(read_column, values):
    assert set(read_column(values).schema.categories[0]) == set(map(str, values))


@pytest.mark.parametrize("template", ["{}GB", "1.{} L", "{}th", "{} Broadway"])
def test_quantities_are_categories_only_if_they_repeat(read_column, template):
    values = format_numbers(template)
    assert set(read_column(5 * values).schema.categories[0]) == set(values)
    with pytest.raises(InputError, match=r"line 2: .* in column 'a' is not a number"):
        read_column(4 * values)


def test_over_1000_distinct_quantities_are_rejected_even_if_they_repeat(read_column):
    with pytest.raises(InputError, match="line 2: '0 km' in column 'a' is not a number"):
        read_column(6 * [f"{number} km" for number in range(1001)])


@pytest.mark.parametrize(
    "strays",
    [
        ["unknown", "refused", "see notes", "pending", "lots"],
        ["1O5"],
        ["unknown"] * 90,
        ["n.d."] * 40 + ["no data"] * 40,
        *(format_numbers(template)[:10] for template in ("${}", "{}%", "<0.{}", "{} kg")),
        *(format_numbers(template)[:10] for template in ("about {}", "USD {}")),
    ],
    ids=lambda strays: strays[0],
)
def test_words_markers_and_units_among_numbers_are_rejected(read_column, strays):
    with pytest.raises(InputError, match=r"line 32: .* in column 'a' is not a number"):
        read_column([*NUMBERS, *strays])


@pytest.mark.parametrize(
    ("template", "expected_type"),
    [
        *((template, "number") for template in ("{} kg", "{}g", "1,{} m²", "{}°C", "EUR {}")),
        *((template, "date") for template in ("{day}. März 2024", "{day} de enero de 2024")),
        *((template, "date") for template in ("{day}-Okt-24", "2024年1月{day}日")),
    ],
)
def test_quantities_and_foreign_dates_are_not_categories(read_column, template, expected_type):
    with pytest.raises(InputError, match=f"line 2: .* in column 'a' is not a {expected_type}"):
        read_column(format_numbers(template))
