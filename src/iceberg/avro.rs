//! Writes Avro container files. Iceberg depends on attributes of the schema that Avro libraries drop, and the values
//! need only these few encodings.

use serde_json::Value;
use uuid::Uuid;

const MAGIC: &[u8] = b"Obj\x01";

/// A value in Avro's binary form. A record is its fields, one after another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    /// Also an `int`, and the index of a union's branch.
    pub fn long(&mut self, value: impl TryInto<i64>) -> &mut Self {
        let value = value.try_into().unwrap_or(i64::MAX);
        let mut zigzag = (value << 1 ^ value >> 63).cast_unsigned();
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.fixed(&[zigzag as u8])
    }

    /// Also a `string`.
    pub fn bytes(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.long(value.as_ref().len()).fixed(value.as_ref())
    }

    /// Also booleans and floats, and values that are already encoded.
    pub fn fixed(&mut self, value: &[u8]) -> &mut Self {
        self.0.extend(value);
        self
    }

    /// The second branch of a union with null, whose value comes next.
    pub fn some(&mut self) -> &mut Self {
        self.long(1)
    }

    pub fn null(&mut self) -> &mut Self {
        self.long(0)
    }

    /// Also a `map`, whose items are a key and a value.
    pub fn array<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) -> &mut Self {
        let items: Vec<_> = items.into_iter().collect();
        if !items.is_empty() {
            self.long(items.len());
            items.into_iter().for_each(|item| write(self, item));
        }
        self.long(0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// An uncompressed file of `count` records.
pub fn container(schema: &Value, metadata: &[(&str, String)], count: usize, records: &Encoder) -> Vec<u8> {
    let (sync, own) = (Uuid::new_v4(), [("avro.schema", schema.to_string()), ("avro.codec", "null".to_owned())]);
    let mut file = Encoder::default();
    file.fixed(MAGIC).array(own.iter().chain(metadata), |file, (key, value)| _ = file.bytes(key).bytes(value));
    file.fixed(sync.as_bytes());
    if count > 0 {
        file.long(count).bytes(records.as_bytes()).fixed(sync.as_bytes());
    }
    file.0
}
