//! Footers of writers that gave their own meaning to field numbers which Parquet has since assigned. DuckDB passes over a
//! field of an unexpected type, whereas our decoder fails on it.

use thrift::TConfiguration;
use thrift::protocol::{
    TCompactInputProtocol, TCompactOutputProtocol, TInputProtocol, TOutputProtocol, TStructIdentifier, TType,
};

/// The structs on the way from the footer to a column chunk's metadata: the number of the last field that is needed,
/// and that of the field which leads on.
const LEVELS: [(i16, i16); 4] = [(7, 4), (3, 1), (3, 3), (12, 0)];
/// Parquet's structs nest less than half as deep.
const MAX_DEPTH: usize = 24;

/// The footer without the fields that come after those that are needed. `None` if it is not Thrift.
pub(super) fn without_optional_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let limit = Some(footer.len());
    let limits = TConfiguration::builder().max_string_size(limit).max_container_size(limit).build().ok()?;
    let (mut input, mut repaired) = (TCompactInputProtocol::with_config(footer, limits), Vec::new());
    copy(&mut input, &mut TCompactOutputProtocol::new(&mut repaired), TType::Struct, &LEVELS, 0).ok()?;
    Some(repaired)
}

fn copy(
    input: &mut dyn TInputProtocol,
    output: &mut dyn TOutputProtocol,
    ty: TType,
    levels: &[(i16, i16)],
    depth: usize,
) -> thrift::Result<()> {
    match ty {
        _ if depth > MAX_DEPTH => Err("it nests too deeply".into()),
        TType::Bool => output.write_bool(input.read_bool()?),
        TType::I08 => output.write_i8(input.read_i8()?),
        TType::I16 => output.write_i16(input.read_i16()?),
        TType::I32 => output.write_i32(input.read_i32()?),
        TType::I64 => output.write_i64(input.read_i64()?),
        TType::Double => output.write_double(input.read_double()?),
        TType::String => output.write_bytes(&input.read_bytes()?),
        TType::List => {
            let list = input.read_list_begin()?;
            output.write_list_begin(&list)?;
            (0..list.size).try_for_each(|_| copy(input, output, list.element_type, levels, depth + 1))
        }
        TType::Struct => {
            input.read_struct_begin()?;
            output.write_struct_begin(&TStructIdentifier::new(""))?;
            loop {
                let field = input.read_field_begin()?;
                let Some(id) = field.id else { break };
                let inner = match levels {
                    [(last, _), ..] if id > *last => {
                        input.skip(field.field_type)?;
                        continue;
                    }
                    [(_, next), inner @ ..] if id == *next => inner,
                    _ => &[],
                };
                output.write_field_begin(&field)?;
                copy(input, output, field.field_type, inner, depth + 1)?;
            }
            input.read_struct_end()?;
            output.write_field_stop()?;
            output.write_struct_end()
        }
        _ => Err("Parquet uses no such type".into()),
    }
}
