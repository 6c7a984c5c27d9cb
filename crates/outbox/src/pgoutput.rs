//! The two messages of `pgoutput`, protocol 1, that an outbox needs.

use bytes::Buf;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Message<'a> {
    /// A table's number, and the names of its columns.
    Relation(u32, Vec<&'a [u8]>),
    Insert(u32, Vec<Option<&'a [u8]>>),
    Other,
}

/// `None` if it is cut short or malformed.
pub(crate) fn parse(mut rest: &[u8]) -> Option<Message<'_>> {
    let rest = &mut rest;
    match rest.try_get_u8().ok()? {
        b'R' => {
            let (number, _schema, _table, _identity) =
                (rest.try_get_u32().ok()?, text(rest)?, text(rest)?, rest.split_off(..1)?);
            list(rest, |rest| {
                let (_flags, name, _type) = (rest.split_off(..1)?, text(rest)?, rest.split_off(..8)?);
                Some(name)
            })
            .map(|names| Message::Relation(number, names))
        }
        b'I' => {
            let (number, _is_new) = (rest.try_get_u32().ok()?, rest.split_off(..1)?);
            list(rest, |rest| match rest.try_get_u8().ok()? {
                b'n' => Some(None),
                b't' => {
                    rest.try_get_u32().ok().and_then(|length| rest.split_off(..length as usize)).map(Some)
                }
                _ => None,
            })
            .map(|cells| Message::Insert(number, cells))
        }
        _ => Some(Message::Other),
    }
}

fn text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = rest.iter().position(|&byte| byte == 0)?;
    Some(&rest.split_off(..=end)?[..end])
}

fn list<'a, T>(rest: &mut &'a [u8], item: fn(&mut &'a [u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..rest.try_get_u16().ok()?).map(|_| item(rest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_whole_or_not_at_all() {
        let relation = (
            &b"R\0\0\0\x01public\0outbox\0d\0\x01\x01id\0\0\0\0\x19\xff\xff\xff\xff"[..],
            Message::Relation(1, vec![b"id"]),
        );
        let insert = (&b"I\0\0\0\x01N\0\x02nt\0\0\0\x02hi"[..], Message::Insert(1, vec![None, Some(b"hi")]));
        for (bytes, message) in [relation, insert] {
            assert_eq!(parse(bytes), Some(message));
            onceward_testkit::mutations(bytes).for_each(|damaged| _ = parse(&damaged));
            assert!((0..bytes.len()).all(|length| parse(&bytes[..length]).is_none()));
        }
    }
}
