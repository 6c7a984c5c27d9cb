//! Just enough of SQL's spelling to find where statements end and where `:parameters` stand.

/// One statement, cut at its parameters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    /// Each piece of text, with the index of the parameter that follows it.
    pieces: Vec<(String, Option<usize>)>,
    /// Each name once, in order of first use.
    pub parameters: Vec<String>,
    /// Its first word, in capitals.
    pub verb: String,
    /// Where that word is in the text that it came from.
    pub offset: usize,
}

impl Statement {
    /// With the parameters numbered from 1 after `sign`, which is `?` or `$`.
    pub fn numbered(&self, sign: char) -> String {
        let piece = |(text, parameter): &(String, Option<usize>)| {
            parameter.map_or_else(|| text.clone(), |index| format!("{text}{sign}{}", index + 1))
        };
        self.pieces.iter().map(piece).collect()
    }

    /// Its words, signs and quoted texts, without the parameters.
    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(text, _)| text.as_str()).filter(|text| !is_blank(text))
    }

    /// Whether it is inside the `BEGIN … END` of a trigger or a function, where a semicolon ends nothing.
    fn is_in_a_body(&self) -> bool {
        let has = |word: &str| self.tokens().any(|token| token.eq_ignore_ascii_case(word));
        let last: Vec<_> = self.tokens().collect();
        let has_ended = matches!(last[..], [.., ";", end] if end.eq_ignore_ascii_case("END"));
        self.verb == "CREATE" && has("BEGIN") && (has("TRIGGER") || has("ATOMIC")) && !has_ended
    }
}

fn is_blank(token: &str) -> bool {
    token.trim().is_empty() || token.starts_with("--") || token.starts_with("/*")
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The length of the word, quoted text, comment or sign that `rest` starts with.
fn token_length(rest: &str) -> usize {
    let through =
        |start: usize, end: &str| rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len());
    let word = |start: usize| rest[start..].find(|c| !is_word(c)).map_or(rest.len(), |at| start + at);
    match rest.as_bytes() {
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b':', b':', ..] => 2,
        [b':', first, ..] if first.is_ascii_alphabetic() || *first == b'_' => word(1),
        [b'\'' | b'"' | b'`', ..] => through(1, &rest[..1]),
        [b'E' | b'e', b'\'', ..] => {
            let mut is_escaped = false;
            let closes = |c| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = c == '\\';
                    c == '\''
                }
            };
            rest[2..].find(closes).map_or(rest.len(), |at| at + 3)
        }
        [b'$', ..] if rest[word(1)..].starts_with('$') => through(word(1) + 1, &rest[..=word(1)]),
        _ => word(0).max(rest.chars().next().map_or(0, char::len_utf8)),
    }
}

pub fn split(sql: &str) -> Vec<Statement> {
    let (mut all, mut current, mut offset) = (Vec::new(), None::<Statement>, 0);
    while offset < sql.len() {
        let token = &sql[offset..offset + token_length(&sql[offset..])];
        if token == ";" && !current.as_ref().is_some_and(Statement::is_in_a_body) {
            all.extend(current.take());
        } else if !is_blank(token) || current.is_some() {
            let start = || Statement {
                pieces: Vec::new(),
                parameters: Vec::new(),
                verb: token.to_uppercase(),
                offset,
            };
            let statement = current.get_or_insert_with(start);
            statement.pieces.push(match token.strip_prefix(':').filter(|name| name.starts_with(is_word)) {
                Some(name) => {
                    let known = statement.parameters.iter().position(|known| known == name);
                    statement.parameters.extend(known.is_none().then(|| name.to_owned()));
                    (String::new(), known.or(Some(statement.parameters.len() - 1)))
                }
                None => (token.to_owned(), None),
            });
        }
        offset += token.len();
    }
    all.into_iter().chain(current).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_triggers_body_is_part_of_its_statement() {
        let sql = "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; DELETE FROM b; END; END";
        assert_eq!(Vec::from_iter(split(sql).into_iter().map(|it| it.verb)), ["CREATE", "END"]);
    }

    #[test]
    fn colons_and_semicolons_count_only_outside_quotes_comments_and_casts() {
        let sql = r#"-- a; :b
            insert (:id::text, 'it''s; :x', E'\'; :x', $t$ ;:x $t$, ":x;", é, a[1:2], :data, :id) /* ; */ ;; SELECT :seq -- ;"#;
        let [first, second] = &split(sql)[..] else { panic!("{:?}", split(sql)) };
        assert_eq!(
            first.numbered('$'),
            r#"insert ($1::text, 'it''s; :x', E'\'; :x', $t$ ;:x $t$, ":x;", é, a[1:2], $2, $1) /* ; */ "#
        );
        assert_eq!(
            (&*first.verb, &first.parameters[..], second.numbered('?')),
            ("INSERT", &["id".to_owned(), "data".into()][..], "SELECT ?1 -- ;".into())
        );
    }

    #[test]
    fn damaged_sql_is_split_without_a_panic_or_an_invented_parameter() {
        for bytes in onceward_testkit::mutations(
            br"INSERT (:id, E'\'', $t$ x $t$) /* c */; CREATE TRIGGER t BEGIN SELECT 1; END -- e",
        ) {
            let sql = String::from_utf8_lossy(&bytes);
            assert!(
                split(&sql)
                    .iter()
                    .flat_map(|it| &it.parameters)
                    .all(|name| sql.contains(&format!(":{name}")))
            );
        }
    }
}
