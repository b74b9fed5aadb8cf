//! Cells and statements in Postgres's terms.

use std::borrow::Cow;
use std::error::Error as StdError;

use bytes::{BufMut, BytesMut};
use postgres_types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::error::Result;
use crate::store::statement::{Insert, render};
use crate::store::{Cell, Dialect};

type Failure = Box<dyn StdError + Sync + Send>;

/// Postgres counts time from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const JSONB_VERSION: u8 = 1;

/// A parameter. Its type is declared to the server, which then needs no round trip to describe the statement.
#[derive(Debug)]
pub enum Param<'a> {
    One(Cow<'a, Cell>),
    /// A column of an insert, as an array. Lists in it are array literals, since arrays cannot nest.
    Column(Vec<Cow<'a, Cell>>),
}

/// SQL in this dialect, with its parameters.
pub struct Query<'a> {
    pub sql: String,
    pub params: Vec<Param<'a>>,
    pub types: Vec<Type>,
}

impl<'a> Query<'a> {
    /// A list of one is sent as its item. Postgres plans a statement with a list again for each run.
    pub fn new(sql: &str, params: &'a [Cell]) -> Result<Self> {
        let (mut sql, mut cells) = (Cow::Borrowed(sql), Vec::new());
        for (cell, number) in params.iter().zip(1..) {
            let simplified = only_item(cell).and_then(|item| {
                let rest = sql.replace(&format!("{{in ${number}}}"), "\0");
                (!rest.contains(&format!("${number}"))).then(|| (rest.replace('\0', &format!("= ${number}")), item))
            });
            cells.push(simplified.map_or(Cow::Borrowed(cell), |(text, item)| {
                sql = text.into();
                Cow::Owned(item)
            }));
        }
        Ok(Self::of_cells(render(&sql, params.len(), Dialect::Postgres)?, cells))
    }

    fn of_cells(sql: String, cells: Vec<Cow<'a, Cell>>) -> Self {
        let types = cells.iter().map(|cell| types_of(cell).0).collect();
        Self { sql, types, params: cells.into_iter().map(Param::One).collect() }
    }

    /// Inserts `rows`, which are some of those of `insert`. There is one array per column, so the text does not grow
    /// with the rows. A column of only NULLs has no type to give its array, and becomes a literal.
    pub fn insert(insert: &Insert, rows: &'a [Vec<Cell>]) -> Result<Self> {
        let (table, columns) = (&insert.table, insert.columns.join(", "));
        let suffix = render(&insert.suffix, 0, Dialect::Postgres)?;
        if let [row] = rows {
            let values = (1..=row.len()).map(|n| format!("${n}")).collect::<Vec<_>>().join(", ");
            let sql = format!("INSERT INTO {table} ({columns}) VALUES ({values}){suffix}");
            return Ok(Self::of_cells(sql, row.iter().map(Cow::Borrowed).collect()));
        }
        let (mut params, mut types, mut selected) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..insert.columns.len() {
            let column = || rows.iter().filter_map(move |row| row.get(index));
            let Some(sample) = column().find(|cell| **cell != Cell::Null) else {
                selected.push("NULL".to_owned());
                continue;
            };
            params.push(Param::Column(column().map(list_as_literal).collect()));
            types.push(types_of(sample).1);
            let cast = match sample {
                Cell::Ints(_) => "::bigint[]",
                Cell::Texts(_) => "::text[]",
                _ => "",
            };
            selected.push(format!("c{}{cast}", params.len()));
        }
        let numbered = |prefix| (1..=params.len()).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(", ");
        let source = if params.is_empty() {
            format!("generate_series(1, {})", rows.len())
        } else {
            format!("unnest({}) AS given ({})", numbered('$'), numbered('c'))
        };
        let selected = selected.join(", ");
        Ok(Self {
            sql: format!("INSERT INTO {table} ({columns}) SELECT {selected} FROM {source}{suffix}"),
            params,
            types,
        })
    }
}

fn only_item(list: &Cell) -> Option<Cell> {
    match list {
        Cell::Ints(items) if items.len() == 1 => items.first().copied().map(Cell::Int),
        Cell::Texts(items) if items.len() == 1 => items.first()?.clone().map(Cell::Text),
        _ => None,
    }
}

/// The type of the cell, and that of a [`Param::Column`] of such cells.
fn types_of(cell: &Cell) -> (Type, Type) {
    match cell {
        Cell::Null => (Type::UNKNOWN, Type::UNKNOWN),
        Cell::Bool(_) => (Type::BOOL, Type::BOOL_ARRAY),
        Cell::Int(_) | Cell::NewKey(_) => (Type::INT8, Type::INT8_ARRAY),
        Cell::Float(_) => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        Cell::Text(_) => (Type::TEXT, Type::TEXT_ARRAY),
        Cell::Bytes(_) => (Type::BYTEA, Type::BYTEA_ARRAY),
        Cell::Uuid(_) => (Type::UUID, Type::UUID_ARRAY),
        Cell::Time(_) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        Cell::Json(_) => (Type::JSONB, Type::JSONB_ARRAY),
        Cell::Ints(_) => (Type::INT8_ARRAY, Type::TEXT_ARRAY),
        Cell::Texts(_) => (Type::TEXT_ARRAY, Type::TEXT_ARRAY),
    }
}

fn list_as_literal(cell: &Cell) -> Cow<'_, Cell> {
    let quoted = |text: &String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let items: Vec<String> = match cell {
        Cell::Ints(list) => list.iter().map(i64::to_string).collect(),
        Cell::Texts(list) => list.iter().map(|item| item.as_ref().map_or_else(|| "NULL".to_owned(), quoted)).collect(),
        _ => return Cow::Borrowed(cell),
    };
    Cow::Owned(Cell::Text(format!("{{{}}}", items.join(","))))
}

impl ToSql for Param<'_> {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        let cell = match self {
            Self::One(cell) => cell,
            Self::Column(cells) => {
                return cells.iter().map(|cell| Param::One(Cow::Borrowed(cell))).collect::<Vec<_>>().to_sql(ty, out);
            }
        };
        match &**cell {
            Cell::Null => Ok(IsNull::Yes),
            Cell::Bool(value) => value.to_sql(ty, out),
            Cell::Int(value) | Cell::NewKey(value) => value.to_sql(ty, out),
            Cell::Float(value) => value.to_sql(ty, out),
            Cell::Text(text) => text.to_sql(ty, out),
            Cell::Bytes(bytes) => bytes.to_sql(ty, out),
            Cell::Uuid(uuid) => uuid.to_sql(ty, out),
            Cell::Time(micros) => postgres_time(*micros).to_sql(ty, out),
            Cell::Json(json) => {
                out.put_u8(JSONB_VERSION);
                json.as_bytes().to_sql(ty, out)
            }
            Cell::Ints(list) => list.to_sql(ty, out),
            Cell::Texts(list) => list.to_sql(ty, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// DuckDB's times start long before Postgres's, in 4714 BC. Earlier ones become -infinity, which compares the same.
fn postgres_time(micros: i64) -> i64 {
    const EARLIEST: i64 = -211_813_488_000_000_000;
    const INFINITY: i64 = i64::MAX - EPOCH_MICROS;
    match micros.saturating_sub(EPOCH_MICROS) {
        ..EARLIEST => i64::MIN,
        INFINITY.. => i64::MAX,
        time => time,
    }
}

impl<'a> FromSql<'a> for Cell {
    fn from_sql(ty: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(match *ty {
            Type::BOOL => Self::Bool(bool::from_sql(ty, raw)?),
            Type::INT2 => Self::Int(i16::from_sql(ty, raw)?.into()),
            Type::INT4 => Self::Int(i32::from_sql(ty, raw)?.into()),
            Type::INT8 => Self::Int(i64::from_sql(ty, raw)?),
            Type::OID => Self::Int(u32::from_sql(ty, raw)?.into()),
            Type::FLOAT4 => Self::Float(f32::from_sql(ty, raw)?.into()),
            Type::FLOAT8 => Self::Float(f64::from_sql(ty, raw)?),
            Type::NUMERIC => numeric(raw).ok_or("a number is not finite")?,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR => str::from_utf8(raw)?.into(),
            Type::BYTEA => raw.into(),
            Type::UUID => Self::Uuid(uuid::Uuid::from_slice(raw)?),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Self::Time(i64::from_sql(ty, raw)?.saturating_add(EPOCH_MICROS)),
            Type::JSON => Self::Json(str::from_utf8(raw)?.to_owned()),
            Type::JSONB => {
                Self::Json(str::from_utf8(raw.strip_prefix(&[JSONB_VERSION]).ok_or("unknown jsonb")?)?.to_owned())
            }
            Type::INT8_ARRAY => Self::Ints(Vec::from_sql(ty, raw)?),
            Type::INT4_ARRAY => Self::Ints(Vec::<i32>::from_sql(ty, raw)?.into_iter().map(i64::from).collect()),
            Type::TEXT_ARRAY | Type::NAME_ARRAY => Self::Texts(Vec::from_sql(ty, raw)?),
            Type::VOID => Self::Null,
            _ => return Err(format!("the type {ty} is not supported").into()),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Reads what `sum` and `avg` return: an integer where it is one that fits, else the nearest float.
fn numeric(raw: &[u8]) -> Option<Cell> {
    let mut words = raw.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word));
    let (_count, weight, sign, _scale) = (words.next()?, words.next()?, words.next()?, words.next()?);
    let sign: i8 = match sign {
        0 => 1,
        0x4000 => -1,
        _ => return None,
    };
    // Digits are in base 10,000, the first at the power `weight`.
    let mut terms = words.zip(0..).map(|(digit, place)| (digit, i32::from(weight) - place));
    let float = terms.clone().map(|(digit, power)| f64::from(digit) * 1e4_f64.powi(power)).sum::<f64>();
    let exact = terms.try_fold(0_i128, |sum, (digit, power)| {
        sum.checked_add(10_000_i128.checked_pow(power.try_into().ok()?)?.checked_mul(digit.into())?)
    });
    let integer = exact.and_then(|exact| i64::try_from(exact * i128::from(sign)).ok());
    Some(integer.map_or(Cell::Float(float * f64::from(sign)), Cell::Int))
}
