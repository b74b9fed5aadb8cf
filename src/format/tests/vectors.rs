//! Agreement with test vectors: ours, which `test/vectors/make_vectors.py` works out with other libraries, and the
//! format's reference ones.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::*;

fn own_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("test/vectors")
}

fn vectors(folder: &Path, name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(folder.join(format!("{name}.json"))).unwrap();
    let vectors = serde_json::from_str::<Value>(&text).unwrap()["vectors"].as_array().unwrap().clone();
    assert!(!vectors.is_empty());
    vectors
}

fn typed_value(vector: &Value) -> (ColType, Option<Scalar>) {
    let params = vector.get("type_params").map(Value::to_string);
    let ty = ColType::parse(vector["type"].as_str().unwrap(), params.as_deref()).unwrap();
    let value = vector["value"].as_str().map(|text| match ty {
        ColType::Boolean => Scalar::Bool(text.parse().unwrap()),
        ColType::Float => Scalar::Float(text.parse::<f32>().unwrap().into()),
        ColType::Double => Scalar::Float(text.parse().unwrap()),
        ColType::Time => instant(ty, &format!("1970-01-01 {text}")),
        _ if ty == ColType::Date || ty.is_timestamp() => instant(ty, text),
        ColType::String | ColType::Json => text.into(),
        ColType::Uuid | ColType::Binary => Scalar::Bytes(hex::decode(text.replace('-', "")).unwrap()),
        _ => Scalar::Int(text.replace('.', "").parse().unwrap()),
    });
    (ty, value)
}

fn bytes(vector: &Value, key: &str) -> Vec<u8> {
    hex::decode(vector[key].as_str().unwrap()).unwrap()
}

fn check_bounds(folder: &Path) {
    for vector in vectors(folder, "bounds") {
        let (ty, Some(value)) = typed_value(&vector) else { panic!("{vector}") };
        let (lower, upper) = (bytes(&vector, "lower_hex"), bytes(&vector, "upper_hex"));
        assert_eq!(bounds::encode_lower(ty, &value).as_ref(), Some(&lower), "{vector}");
        assert_eq!(bounds::encode_upper(ty, &value).as_ref(), Some(&upper), "{vector}");
        assert_eq!(bounds::decode(ty, &lower).as_ref(), Some(&value), "{vector}");
        assert_eq!(bounds::decode(ty, &upper), Some(value), "{vector}");
    }
}

fn check_partition_values(folder: &Path) {
    for vector in vectors(folder, "partition_values") {
        let (ty, value) = typed_value(&vector);
        let transform = Transform::parse(vector["transform"].as_str().unwrap(), vector["transform_param"].as_i64());
        let spelled = transform.unwrap().apply(ty, value.as_ref()).unwrap();
        assert_eq!(spelled.as_deref(), vector["expected"].as_str(), "{vector}");
    }
}

fn check_deletion_vectors(folder: &Path) {
    for vector in vectors(folder, "dv") {
        let positions: Vec<u64> = serde_json::from_value(vector["positions"].clone()).unwrap();
        let decoded = DeletionVector::decode(&bytes(&vector, "hex")).unwrap();
        assert_eq!(decoded.iter().collect::<Vec<_>>(), positions);
        assert_eq!(PuffinBlob::locate(&decoded.encode("a.parquet")).unwrap().bytes, bytes(&vector, "blob_hex"));
    }
}

#[test]
fn bounds_match_our_vectors() {
    check_bounds(&own_folder());
}

#[test]
fn partition_values_match_our_vectors() {
    check_partition_values(&own_folder());
}

#[test]
fn deletion_vectors_match_our_vectors() {
    check_deletion_vectors(&own_folder());
}

#[test]
#[ignore = "needs HOGLAKE_REFERENCE_DIR"]
fn everything_matches_the_reference_vectors() {
    let folder = PathBuf::from(std::env::var_os("HOGLAKE_REFERENCE_DIR").unwrap()).join("vectors");
    check_bounds(&folder);
    check_partition_values(&folder);
    check_deletion_vectors(&folder);
}
