"""Whatever the schema of a Parquet file, it and every observed value come back."""

import tempfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from filler_dist import InputError

ROWS = 7
TEXTS = st.sampled_from(["", " ", "a", "NA", "null", "1", "2020-01-01"]) | st.text(max_size=20)
NAMES = st.text(max_size=6).filter(lambda name: name != "gappy")
METADATA = st.none() | st.dictionaries(st.text(min_size=1, max_size=4), TEXTS, max_size=2)


def integers(kind):
    least = -(2 ** (kind.bit_width - 1)) * pa.types.is_signed_integer(kind)
    return kind, st.integers(0, 9) | st.integers(least, least + 2**kind.bit_width - 1)


def decimals(name, precision, scale):
    digits = st.integers(1 - 10**precision, 10**precision - 1)
    return getattr(pa, name)(precision, scale), digits.map(lambda n: Decimal(f"{n}e-{scale}"))


def instants(unit, zone):
    most = min(2**63 - 1, 253402300799 * {"ms": 10**3, "us": 10**6, "ns": 10**9}[unit])
    return pa.timestamp(unit, zone), st.integers(-most // 5, most)


# Each is a type, with the values that it holds.
PLAIN = [
    *(integers(pa.type_for_alias(f"{u}int{bits}")) for u in ("", "u") for bits in (8, 16, 32, 64)),
    *(
        (kind, st.floats(-1000, 1000, width=kind.bit_width))
        for kind in (pa.float32(), pa.float64())
    ),
    decimals("decimal128", 5, 2),
    decimals("decimal128", 38, 18),
    decimals("decimal256", 50, 0),
    (pa.bool_(), st.booleans()),
    (pa.string(), TEXTS),
    (pa.large_string(), TEXTS),
    (pa.binary(), st.binary(max_size=20)),
    (pa.large_binary(), st.binary(max_size=4)),
    (pa.binary(3), st.binary(min_size=3, max_size=3)),
    (pa.date32(), st.integers(-719162, 2932896)),
    (pa.time32("ms"), st.integers(0, 86399999)),
    (pa.time64("ns"), st.integers(0, 86399 * 10**9)),
    *((pa.duration(unit), st.integers(-(2**62), 2**62)) for unit in ("s", "ns")),
    *(instants(u, zone) for u in ("ms", "us", "ns") for zone in (None, "Asia/Kathmandu", "-03:00")),
    (pa.null(), st.none()),
]
OUTERMOST = [
    (pa.dictionary(pa.int8(), pa.string()), TEXTS),
    (pa.dictionary(pa.int32(), pa.string(), ordered=True), TEXTS),
    (pa.dictionary(pa.int32(), pa.binary()), st.binary(max_size=2)),
    (pa.uuid(), st.binary(min_size=16, max_size=16)),
]
if int(pa.__version__.split(".")[0]) >= 22:  # older ones cannot write them all
    PLAIN += [
        (pa.float16(), st.floats(-100, 100, width=16)),
        decimals("decimal32", 7, 3),
        decimals("decimal64", 15, 1),
    ]
    OUTERMOST += [(pa.string_view(), TEXTS), (pa.binary_view(), st.binary(max_size=20))]


def nestings(inner):
    kind, values = inner
    items = st.lists(st.none() | values, max_size=3)
    return st.sampled_from(
        [
            (pa.list_(kind), items),
            (pa.large_list(kind), items),
            (pa.struct({"a.b": kind, "n": pa.int8()}), st.tuples(values, st.none())),
            (pa.map_(pa.string(), kind), st.dictionaries(TEXTS, values, max_size=2)),
        ]
    )


SHALLOW = st.sampled_from(PLAIN).flatmap(nestings)
NESTED = SHALLOW | SHALLOW.flatmap(nestings)


@st.composite
def tables(draw):
    """Columns and their schema, with every plain type and some nested ones."""
    fields, columns = [pa.field("gappy", pa.float64())], [[None, *range(ROWS - 1)]]
    kinds = [*PLAIN, *OUTERMOST, *draw(st.lists(NESTED, min_size=12, max_size=12))]
    names = draw(st.lists(NAMES, min_size=len(kinds), max_size=len(kinds), unique=True))
    for name, (kind, values) in zip(names, kinds, strict=True):
        nullable = kind == pa.null() or draw(st.booleans())
        cells = st.lists(st.none() | values if nullable else values, min_size=ROWS, max_size=ROWS)
        fields.append(pa.field(name, kind, nullable, draw(METADATA)))
        columns.append(draw(cells))
    return columns, pa.schema(fields, draw(METADATA))


def cells(column):
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    return [column.slice(row, 1) for row in range(len(column))]


@settings(max_examples=6, phases=[Phase.generate])  # shrinking would run thousands of jobs
@given(table=tables(), group=st.sampled_from([3, ROWS]))
def test_the_schema_and_every_observed_value_come_back_equal(impute, table, group):
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        # Before release 25, pa.array forgets that a dictionary is ordered.
        columns = [
            pa.array(x, field.type).cast(field.type) for x, field in zip(*table, strict=True)
        ]
        pq.write_table(pa.table(columns, schema=table[1]), source, row_group_size=group)
        try:
            impute(source, out)
        except InputError as error:
            assume("far outside" not in str(error))  # a drawn value may look like a marker
            raise
        before, after = pq.read_table(source), pq.read_table(out)

    own = {k: v for k, v in after.schema.metadata.items() if not k.startswith(b"filler_")}
    assert own == (before.schema.metadata or {})
    assert after.schema.remove_metadata().equals(before.schema.remove_metadata(), True)
    assert after["gappy"].null_count == 0
    for name in before.schema.names:
        for old, new in zip(cells(before[name]), cells(after[name]), strict=True):
            assert old.null_count or old.equals(new), name
