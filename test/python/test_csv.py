"""A CSV file loads into a lake as it does into a native table, however it was saved."""

import pytest

from harness import literal

PLAIN = "Order ID,Order Date,Größe,Total (€),Paid\n1,2024-01-31,M,12.50,true\n2,2024-02-01,,1200,false\n"

FILES = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "semicolons": PLAIN.replace(",", ";").replace("12.50", "12,50"),
    "title rows": "Orders of 2024\n\n" + PLAIN,
    "no header": PLAIN.split("\n", 1)[1],
    "header only": PLAIN.split("\n", 1)[0],
    "blank and repeated names": PLAIN.replace("Order Date", "").replace("Paid", "order id"),
    "line break in a name": PLAIN.replace("Order Date", '"Order\nDate"'),
    "times": PLAIN.replace("2024-01-31", "2024-01-31T10:00:00+02:00").replace("2024-02-01", "2024-02-01T00:00:00Z"),
}


@pytest.mark.parametrize("form", FILES)
def test_a_load_equals_the_native_one(twins, tmp_path, form):
    path = tmp_path / "orders.csv"
    path.write_bytes(FILES[form].encode())
    twins.both(f"CREATE TABLE t AS FROM read_csv({literal(path)})")
    twins.both(f"INSERT INTO t BY NAME FROM read_csv({literal(path)})")
    twins.both("FROM t;\nDESCRIBE t", ordered=True)
