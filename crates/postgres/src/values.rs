//! Our types as parameters, and back from rows.
//!
//! `text` cannot hold a NUL, so text goes with U+0000 as U+0001 U+0001, and U+0001 as U+0001 U+0002. That keeps its order.

use std::{borrow::Cow, error::Error, sync::Arc};

use bytes::{BufMut, BytesMut};
use jiff::Timestamp;
use tokio_postgres::{
    Row,
    types::{Format, IsNull, ToSql, Type, to_sql_checked},
};

/// A parameter, encoded already.
#[derive(Debug)]
pub struct Value {
    pub kind: Type,
    format: Format,
    bytes: Option<BytesMut>,
}

/// The parameters of a statement.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::Value::from($value)),*]
    };
}

pub trait Param {
    /// Its type, and that of an array of it.
    const TYPES: [Type; 2];

    /// Says whether it is there, as against NULL.
    fn write(&self, out: &mut BytesMut) -> bool;
}

impl Value {
    /// In the text form that every type takes. With `UNKNOWN`, the server works the type out.
    pub fn literal(kind: Type, text: Option<&str>) -> Self {
        Self { kind, format: Format::Text, bytes: text.map(BytesMut::from) }
    }

    pub fn array<T: Param>(items: impl IntoIterator<Item = T>) -> Self {
        let ([item, kind], mut out, mut count) = (T::TYPES, BytesMut::new(), 0u32);
        // One dimension, flags, the items' type, their number, and the first index.
        [1, 0, item.oid(), 0, 1].into_iter().for_each(|word| out.put_u32(word));
        for item in items {
            let start = out.len();
            out.put_i32(-1);
            if item.write(&mut out) {
                let length = (out.len() - start - 4) as u32;
                out[start..start + 4].copy_from_slice(&length.to_be_bytes());
            }
            count += 1;
        }
        out[12..16].copy_from_slice(&count.to_be_bytes());
        Self { kind, format: Format::Binary, bytes: Some(out) }
    }
}

impl<T: Param> From<T> for Value {
    fn from(value: T) -> Self {
        let ([kind, _], mut out) = (T::TYPES, BytesMut::new());
        Self { kind, format: Format::Binary, bytes: value.write(&mut out).then_some(out) }
    }
}

impl ToSql for Value {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        Ok(self.bytes.as_ref().map_or(IsNull::Yes, |bytes| {
            out.extend_from_slice(bytes);
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.format
    }

    to_sql_checked!();
}

macro_rules! params {
    ($($($rust:ty),+ => $one:ident, $many:ident, |$value:ident, $out:ident| $write:expr;)*) => {$($(
        impl Param for $rust {
            const TYPES: [Type; 2] = [Type::$one, Type::$many];

            fn write(&self, $out: &mut BytesMut) -> bool {
                let $value = self;
                $write;
                true
            }
        }
    )+)*};
}

params! {
    u16, u32, u64, usize => INT8, INT8_ARRAY, |number, out| out.put_i64(saturated(*number));
    bool => BOOL, BOOL_ARRAY, |is_true, out| out.put_u8((*is_true).into());
    str, String, Arc<str> => TEXT, TEXT_ARRAY, |text, out| out.extend_from_slice(escape(text).as_bytes());
    [u8] => BYTEA, BYTEA_ARRAY, |bytes, out| out.extend_from_slice(bytes);
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY, |time, out| out.put_i64((time.as_millisecond() - 946_684_800_000) * 1000);
}

impl<T: Param + ?Sized> Param for &T {
    const TYPES: [Type; 2] = T::TYPES;

    fn write(&self, out: &mut BytesMut) -> bool {
        (**self).write(out)
    }
}

impl<T: Param> Param for Option<T> {
    const TYPES: [Type; 2] = T::TYPES;

    fn write(&self, out: &mut BytesMut) -> bool {
        self.as_ref().is_some_and(|value| value.write(out))
    }
}

fn saturated(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn escape(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte < 2) {
        text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01").into()
    } else {
        text.into()
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    if text.contains('\x01') {
        text.replace("\x01\x01", "\0").replace("\x01\x02", "\x01").into()
    } else {
        text.into()
    }
}

/// A row's columns, from the left. A column of another type than the one asked for is a mistake in our SQL, and panics.
pub struct Cells<'a>(&'a Row, usize);

pub trait Cell<'a>: Sized {
    fn read(row: &'a Row, column: usize) -> Option<Self>;

    fn null() -> Self {
        panic!("a column is NULL that never is")
    }
}

impl<'a> Cells<'a> {
    pub fn of(row: &'a Row) -> Self {
        Self(row, 0)
    }

    pub fn take<T: Cell<'a>>(&mut self) -> T {
        self.1 += 1;
        T::read(self.0, self.1 - 1).unwrap_or_else(T::null)
    }
}

macro_rules! cells {
    ($($($rust:ty),+ => $column:ty, $convert:expr;)*) => {$($(
        impl<'a> Cell<'a> for $rust {
            fn read(row: &'a Row, column: usize) -> Option<Self> {
                row.get::<_, Option<$column>>(column).map($convert)
            }
        }
    )+)*};
}

cells! {
    u16, u32, u64, usize => i64, |number| number as Self;
    String, Arc<str> => &str, |text| Self::from(unescape(text));
    bool, Timestamp, Vec<u8> => Self, |value| value;
    Vec<String> => Vec<&str>, |texts| texts.into_iter().map(|text| unescape(text).into()).collect();
}

impl<'a, T: Cell<'a>> Cell<'a> for Option<T> {
    fn read(row: &'a Row, column: usize) -> Option<Self> {
        Some(T::read(row, column))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_and_keeps_its_order() {
        let letters = ["", "\0", "\x01", "\x02"];
        let texts =
            Vec::from_iter((0..256).map(|n| [0, 2, 4, 6].map(|shift| letters[n >> shift & 3]).concat()));
        for text in &texts {
            assert!(!escape(text).contains('\0') && unescape(&escape(text)) == *text, "{text:?}");
            assert!(texts.iter().all(|other| text.cmp(other) == escape(text).cmp(&escape(other))));
        }
    }
}
