"""The 22 business questions of TPC-H as materialized views, over a tiny data set in which each has an answer."""

import pytest

from harness import Session
from harness.queries import assert_view_is_current

MONEY = "DECIMAL(15, 2)"
NET = "l_extendedprice * (1 - l_discount)"


def pick(salt: int, *choices: str) -> str:
    return f"{list(choices)}[1 + {number(salt, len(choices))}]"


def number(salt: int, count: int, of: str = "i") -> str:
    """A number below `count` that looks random, and is the same for the same row number."""
    return f"(md5_number_lower(({of})::VARCHAR || '/{salt}') % {count})::INTEGER"


def ordered_on(order: str) -> str:
    return f"DATE '1993-06-01' + {number(1, 1200, order)}"


# Each table's rows as a select list over the row number `i`, and how many it starts with.
TABLES = {
    "region": ("i AS r_regionkey, ['AMERICA', 'ASIA', 'EUROPE'][i + 1] AS r_name", 3),
    "nation": (
        "i AS n_nationkey, ['BRAZIL', 'CANADA', 'SAUDI ARABIA', 'JAPAN', 'FRANCE', 'GERMANY'][i + 1] AS n_name,"
        " i // 2 AS n_regionkey",
        6,
    ),
    "supplier": (
        f"i AS s_suppkey, 'Supplier#' || i AS s_name, 'Street ' || i AS s_address, i % 6 AS s_nationkey,"
        f" '10-' || i AS s_phone, {number(1, 9000)}::{MONEY} AS s_acctbal,"
        f" {pick(2, 'fine', 'fine', 'fine', 'Customer has Complaints')} AS s_comment",
        12,
    ),
    "part": (
        f"i AS p_partkey, {pick(1, 'forest green', 'lime green', 'forest rose')} AS p_name,"
        f" 'Maker#' || i % 5 AS p_mfgr,"
        f" {pick(2, 'Brand#12', 'Brand#23', 'Brand#34', 'Brand#45')} AS p_brand,"
        f" {pick(3, 'ECONOMY ANODIZED STEEL', 'PROMO PLATED BRASS', 'MEDIUM POLISHED BRASS')} AS p_type,"
        f" [3, 9, 15, 15][1 + i % 4] AS p_size, {pick(4, 'SM BOX', 'MED BOX', 'LG CASE')} AS p_container",
        40,
    ),
    "partsupp": (
        f"i // 3 AS ps_partkey, (i // 3 + i % 3 * 5) % 12 AS ps_suppkey, {number(1, 900)} AS ps_availqty,"
        f" ({number(2, 9000)} / 100)::{MONEY} AS ps_supplycost",
        120,
    ),
    "customer": (
        f"i AS c_custkey, 'Customer#' || i AS c_name, 'Road ' || i AS c_address, {number(1, 6)} AS c_nationkey,"
        f" {pick(2, '13', '31', '23', '11')} || '-' || i AS c_phone, ({number(3, 9000)} - 900)::{MONEY} AS c_acctbal,"
        f" {pick(4, 'BUILDING', 'MACHINERY')} AS c_mktsegment, 'note' AS c_comment",
        45,
    ),
    "orders": (
        f"i AS o_orderkey, {number(2, 32)} AS o_custkey, {pick(3, 'F', 'O')} AS o_orderstatus,"
        f" {number(4, 90000)}::{MONEY} AS o_totalprice, {ordered_on('i')} AS o_orderdate,"
        f" {pick(5, '1-URGENT', '2-HIGH', '5-LOW')} AS o_orderpriority, 0 AS o_shippriority,"
        f" {pick(6, 'plain', 'plain', 'special packing requests')} AS o_comment",
        200,
    ),
    "lineitem": (
        f"i // 7 AS l_orderkey, {number(2, 40)} AS l_partkey, (l_partkey + {number(3, 3)} * 5) % 12 AS l_suppkey,"
        f" (1 + {number(4, 60)})::{MONEY} AS l_quantity, ({number(5, 900000)} / 100)::{MONEY} AS l_extendedprice,"
        f" ({number(6, 11)} / 100)::{MONEY} AS l_discount, ({number(7, 9)} / 100)::{MONEY} AS l_tax,"
        f" {pick(8, 'R', 'A', 'N')} AS l_returnflag, {pick(9, 'O', 'F')} AS l_linestatus,"
        f" {ordered_on('i // 7')} + 1 + {number(10, 90)} AS l_shipdate,"
        f" l_shipdate + {number(11, 70)} - 5 AS l_commitdate,"
        f" l_shipdate + 1 + {number(12, 20)} AS l_receiptdate, 'DELIVER IN PERSON' AS l_shipinstruct,"
        f" {pick(13, 'AIR', 'MAIL', 'SHIP')} AS l_shipmode",
        1400,
    ),
}


def within(column: str, start: str, length: str) -> str:
    return f"{column} >= DATE '{start}' AND {column} < DATE '{start}' + INTERVAL {length}"


def discounted(brand: int, size: str, quantity: int, largest: int) -> str:
    containers = ", ".join(f"'{size} {kind}'" for kind in ("CASE", "BOX", "PACK", "PKG"))
    return f"""(p_partkey = l_partkey AND p_brand = 'Brand#{brand}' AND p_container IN ({containers})
        AND l_quantity BETWEEN {quantity} AND {quantity} + 10 AND p_size BETWEEN 1 AND {largest}
        AND l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON')"""


EUROPEAN = "s_suppkey = ps_suppkey AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'EUROPE'"
GERMAN_STOCK = (
    "FROM partsupp, supplier, nation WHERE ps_suppkey = s_suppkey AND s_nationkey = n_nationkey AND n_name = 'GERMANY'"
)
COUNTRY_CODES = "substring(c_phone FROM 1 FOR 2) IN ('13', '31', '23', '29', '30', '18', '17')"

QUERIES = {
    1: f"""SELECT l_returnflag, l_linestatus, sum(l_quantity) AS sum_qty, sum(l_extendedprice) AS sum_base_price,
        sum({NET}) AS sum_disc_price, sum({NET} * (1 + l_tax)) AS sum_charge, avg(l_quantity) AS avg_qty,
        avg(l_extendedprice) AS avg_price, avg(l_discount) AS avg_disc, count(*) AS count_order
        FROM lineitem WHERE l_shipdate <= DATE '1998-12-01' - INTERVAL 90 DAY
        GROUP BY l_returnflag, l_linestatus ORDER BY l_returnflag, l_linestatus""",
    2: f"""SELECT s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
        FROM part, supplier, partsupp, nation, region
        WHERE p_partkey = ps_partkey AND p_size = 15 AND p_type LIKE '%BRASS' AND {EUROPEAN} AND ps_supplycost = (
            SELECT min(ps_supplycost) FROM partsupp, supplier, nation, region
            WHERE p_partkey = ps_partkey AND {EUROPEAN})
        ORDER BY s_acctbal DESC, n_name, s_name, p_partkey LIMIT 100""",
    3: f"""SELECT l_orderkey, sum({NET}) AS revenue, o_orderdate, o_shippriority FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
        AND o_orderdate < DATE '1995-03-15' AND l_shipdate > DATE '1995-03-15'
        GROUP BY l_orderkey, o_orderdate, o_shippriority ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    4: f"""SELECT o_orderpriority, count(*) AS order_count FROM orders
        WHERE {within("o_orderdate", "1993-07-01", "3 MONTH")}
        AND EXISTS (SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
        GROUP BY o_orderpriority ORDER BY o_orderpriority""",
    5: f"""SELECT n_name, sum({NET}) AS revenue FROM customer, orders, lineitem, supplier, nation, region
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey AND c_nationkey = s_nationkey
        AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'ASIA'
        AND {within("o_orderdate", "1994-01-01", "1 YEAR")} GROUP BY n_name ORDER BY revenue DESC""",
    6: f"""SELECT sum(l_extendedprice * l_discount) AS revenue FROM lineitem
        WHERE {within("l_shipdate", "1994-01-01", "1 YEAR")}
        AND l_discount BETWEEN 0.06 - 0.01 AND 0.06 + 0.01 AND l_quantity < 24""",
    7: f"""SELECT supp_nation, cust_nation, l_year, sum(volume) AS revenue FROM (
            SELECT n1.n_name AS supp_nation, n2.n_name AS cust_nation, extract(year FROM l_shipdate) AS l_year,
            {NET} AS volume FROM supplier, lineitem, orders, customer, nation n1, nation n2
            WHERE s_suppkey = l_suppkey AND o_orderkey = l_orderkey AND c_custkey = o_custkey
            AND s_nationkey = n1.n_nationkey AND c_nationkey = n2.n_nationkey
            AND (n1.n_name = 'FRANCE' AND n2.n_name = 'GERMANY' OR n1.n_name = 'GERMANY' AND n2.n_name = 'FRANCE')
            AND l_shipdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31') AS shipping
        GROUP BY supp_nation, cust_nation, l_year ORDER BY supp_nation, cust_nation, l_year""",
    8: f"""SELECT o_year, sum(CASE WHEN nation = 'BRAZIL' THEN volume ELSE 0 END) / sum(volume) AS mkt_share FROM (
            SELECT extract(year FROM o_orderdate) AS o_year, {NET} AS volume, n2.n_name AS nation
            FROM part, supplier, lineitem, orders, customer, nation n1, nation n2, region
            WHERE p_partkey = l_partkey AND s_suppkey = l_suppkey AND l_orderkey = o_orderkey AND o_custkey = c_custkey
            AND c_nationkey = n1.n_nationkey AND n1.n_regionkey = r_regionkey AND r_name = 'AMERICA'
            AND s_nationkey = n2.n_nationkey AND o_orderdate BETWEEN DATE '1995-01-01' AND DATE '1996-12-31'
            AND p_type = 'ECONOMY ANODIZED STEEL') AS all_nations
        GROUP BY o_year ORDER BY o_year""",
    9: f"""SELECT nation, o_year, sum(amount) AS sum_profit FROM (
            SELECT n_name AS nation, extract(year FROM o_orderdate) AS o_year,
            {NET} - ps_supplycost * l_quantity AS amount
            FROM part, supplier, lineitem, partsupp, orders, nation
            WHERE s_suppkey = l_suppkey AND ps_suppkey = l_suppkey AND ps_partkey = l_partkey AND p_partkey = l_partkey
            AND o_orderkey = l_orderkey AND s_nationkey = n_nationkey AND p_name LIKE '%green%') AS profit
        GROUP BY nation, o_year ORDER BY nation, o_year DESC""",
    10: f"""SELECT c_custkey, c_name, sum({NET}) AS revenue, c_acctbal, n_name, c_address, c_phone, c_comment
        FROM customer, orders, lineitem, nation
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND {within("o_orderdate", "1993-10-01", "3 MONTH")}
        AND l_returnflag = 'R' AND c_nationkey = n_nationkey
        GROUP BY c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment ORDER BY revenue DESC LIMIT 20""",
    11: f"""SELECT ps_partkey, sum(ps_supplycost * ps_availqty) AS value {GERMAN_STOCK} GROUP BY ps_partkey
        HAVING sum(ps_supplycost * ps_availqty) > (SELECT sum(ps_supplycost * ps_availqty) * 0.03 {GERMAN_STOCK})
        ORDER BY value DESC""",
    12: f"""SELECT l_shipmode,
        sum(CASE WHEN o_orderpriority = '1-URGENT' OR o_orderpriority = '2-HIGH' THEN 1 ELSE 0 END) AS high_line_count,
        sum(CASE WHEN o_orderpriority <> '1-URGENT' AND o_orderpriority <> '2-HIGH' THEN 1 ELSE 0 END) AS low_line_count
        FROM orders, lineitem WHERE o_orderkey = l_orderkey AND l_shipmode IN ('MAIL', 'SHIP')
        AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
        AND {within("l_receiptdate", "1994-01-01", "1 YEAR")} GROUP BY l_shipmode ORDER BY l_shipmode""",
    13: """SELECT c_count, count(*) AS custdist FROM (
            SELECT c_custkey, count(o_orderkey) FROM customer
            LEFT OUTER JOIN orders ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
            GROUP BY c_custkey) AS c_orders (c_custkey, c_count)
        GROUP BY c_count ORDER BY custdist DESC, c_count DESC""",
    14: f"""SELECT 100.00 * sum(CASE WHEN p_type LIKE 'PROMO%' THEN {NET} ELSE 0 END) / sum({NET}) AS promo_revenue
        FROM lineitem, part WHERE l_partkey = p_partkey AND {within("l_shipdate", "1995-09-01", "1 MONTH")}""",
    15: f"""WITH revenue (supplier_no, total_revenue) AS (
            SELECT l_suppkey, sum({NET}) FROM lineitem WHERE {within("l_shipdate", "1996-01-01", "3 MONTH")}
            GROUP BY l_suppkey)
        SELECT s_suppkey, s_name, s_address, s_phone, total_revenue FROM supplier, revenue
        WHERE s_suppkey = supplier_no AND total_revenue = (SELECT max(total_revenue) FROM revenue)
        ORDER BY s_suppkey""",
    16: """SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS supplier_cnt FROM partsupp, part
        WHERE p_partkey = ps_partkey AND p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
        AND p_size IN (49, 14, 23, 45, 19, 3, 36, 9)
        AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
        GROUP BY p_brand, p_type, p_size ORDER BY supplier_cnt DESC, p_brand, p_type, p_size""",
    17: """SELECT sum(l_extendedprice) / 7.0 AS avg_yearly FROM lineitem, part
        WHERE p_partkey = l_partkey AND p_brand = 'Brand#23' AND p_container = 'MED BOX'
        AND l_quantity < (SELECT 0.2 * avg(l_quantity) FROM lineitem WHERE l_partkey = p_partkey)""",
    18: """SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        FROM customer, orders, lineitem
        WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING sum(l_quantity) > 300)
        AND c_custkey = o_custkey AND o_orderkey = l_orderkey
        GROUP BY c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice
        ORDER BY o_totalprice DESC, o_orderdate LIMIT 100""",
    19: f"""SELECT sum({NET}) AS revenue FROM lineitem, part
        WHERE {discounted(12, "SM", 1, 5)} OR {discounted(23, "MED", 10, 10)} OR {discounted(34, "LG", 20, 15)}""",
    20: f"""SELECT s_name, s_address FROM supplier, nation WHERE s_suppkey IN (
            SELECT ps_suppkey FROM partsupp WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'forest%')
            AND ps_availqty > (SELECT 0.5 * sum(l_quantity) FROM lineitem
                WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
                AND {within("l_shipdate", "1994-01-01", "1 YEAR")}))
        AND s_nationkey = n_nationkey AND n_name = 'CANADA' ORDER BY s_name""",
    21: """SELECT s_name, count(*) AS numwait FROM supplier, lineitem l1, orders, nation
        WHERE s_suppkey = l1.l_suppkey AND o_orderkey = l1.l_orderkey AND o_orderstatus = 'F'
        AND l1.l_receiptdate > l1.l_commitdate
        AND EXISTS (SELECT * FROM lineitem l2 WHERE l2.l_orderkey = l1.l_orderkey AND l2.l_suppkey <> l1.l_suppkey)
        AND NOT EXISTS (SELECT * FROM lineitem l3
            WHERE l3.l_orderkey = l1.l_orderkey AND l3.l_suppkey <> l1.l_suppkey AND l3.l_receiptdate > l3.l_commitdate)
        AND s_nationkey = n_nationkey AND n_name = 'SAUDI ARABIA'
        GROUP BY s_name ORDER BY numwait DESC, s_name LIMIT 100""",
    22: f"""SELECT cntrycode, count(*) AS numcust, sum(c_acctbal) AS totacctbal FROM (
            SELECT substring(c_phone FROM 1 FOR 2) AS cntrycode, c_acctbal FROM customer WHERE {COUNTRY_CODES}
            AND c_acctbal > (SELECT avg(c_acctbal) FROM customer WHERE c_acctbal > 0.00 AND {COUNTRY_CODES})
            AND NOT EXISTS (SELECT * FROM orders WHERE o_custkey = c_custkey)) AS custsale
        GROUP BY cntrycode ORDER BY cntrycode""",
}


def rows(table: str, start: int, stop: int) -> str:
    return f"SELECT {TABLES[table][0]} FROM range({start}, {stop}) r(i)"


# New orders, old orders removed, and then corrections to every other table at once.
ROUNDS = [
    [f"INSERT INTO orders {rows('orders', 200, 300)}", f"INSERT INTO lineitem {rows('lineitem', 1400, 2100)}"],
    ["DELETE FROM orders WHERE o_orderkey % 4 = 0", "DELETE FROM lineitem WHERE l_orderkey % 4 = 0 OR l_tax = 0"],
    [
        "UPDATE customer SET c_nationkey = (c_nationkey + 1) % 6, c_acctbal = c_acctbal + 900 WHERE c_custkey % 3 = 0",
        "UPDATE supplier SET s_nationkey = (s_nationkey + 1) % 6, s_comment = 'fine' WHERE s_suppkey < 5",
        "UPDATE part SET p_brand = 'Brand#23', p_container = 'MED BOX', p_size = 9 WHERE p_partkey % 5 = 0",
        "UPDATE partsupp SET ps_supplycost = ps_supplycost / 2, ps_availqty = 9 WHERE ps_partkey % 2 = 0",
        "UPDATE nation SET n_regionkey = 2 WHERE n_name = 'JAPAN'",
        "UPDATE lineitem SET l_quantity = l_quantity + 7, l_partkey = 3 WHERE l_orderkey % 9 = 1",
    ],
]


@pytest.mark.parametrize("numbers", [range(1, 12), range(12, 23)], ids=["1-11", "12-22"])
def test_every_query_is_incremental_and_correct(db: Session, numbers: range) -> None:
    for table, (_, count) in TABLES.items():
        db.run(f"CREATE TABLE {table} AS {rows(table, 0, count)}")
    for query in numbers:
        db.run(f"CREATE MATERIALIZED VIEW q{query} AS {QUERIES[query]}")
    assert db.rows("SELECT view_name, reason FROM hog_materialized_views('lake') WHERE NOT incremental") == []

    answers = {query: {repr(db.rows(f"FROM q{query} ORDER BY ALL"))} for query in numbers}
    for statements in ROUNDS:
        for statement in statements:
            db.run(statement)
        for query in numbers:
            assert db.value(f"SELECT strategy FROM hog_refresh('q{query}', mode := 'incremental')") != "full"
            assert_view_is_current(db, f"q{query}", QUERIES[query])
            answers[query].add(repr(db.rows(f"FROM q{query} ORDER BY ALL")))
    assert [query for query in numbers if len(answers[query]) < 2] == [], "the changes never reached these answers"
