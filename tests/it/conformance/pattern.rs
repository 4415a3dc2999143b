//! A payload with placeholders: fills them in, or matches them against a reply.

use std::collections::HashMap;

#[derive(Clone, Debug)]
pub enum Value {
    Number(u64),
    Text(Vec<u8>),
}

pub type Values = HashMap<String, Value>;

#[derive(Clone, Copy, Debug)]
enum Form {
    Plain,
    Decimal,
    LittleEndian,
    Hex,
}

impl Form {
    fn write(self, value: &Value) -> Vec<u8> {
        match (self, value) {
            (Self::Plain, Value::Number(number)) => format!("{number:x}").into(),
            (Self::Decimal, Value::Number(number)) => number.to_string().into(),
            (Self::LittleEndian, Value::Number(number)) => {
                const_hex::encode(number.to_le_bytes()).into()
            }
            (Self::Plain, Value::Text(text)) => text.clone(),
            (Self::Hex, Value::Text(text)) => const_hex::encode(text).into(),
            _ => panic!("{value:?} has no form {self:?}"),
        }
    }

    fn read(self, digits: &[u8]) -> Option<Value> {
        let text = str::from_utf8(digits).ok()?;
        Some(match self {
            Self::Plain => Value::Number(u64::from_str_radix(text, 16).ok()?),
            Self::Decimal => Value::Number(text.parse().ok()?),
            Self::LittleEndian => {
                Value::Number(u64::from_le_bytes(const_hex::decode_to_array(text).ok()?))
            }
            Self::Hex => Value::Text(const_hex::decode(text).ok()?),
        })
    }
}

enum Piece {
    Bytes(Vec<u8>),
    Anything,
    Named(String, Form),
}

pub struct Pattern(Vec<Piece>);

impl Pattern {
    pub fn parse(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let piece;
            (piece, rest) = if let Some(after) = rest.strip_prefix("...") {
                (Piece::Anything, after)
            } else if let Some(after) = rest.strip_prefix("\\x") {
                (
                    Piece::Bytes(const_hex::decode(&after[..2]).unwrap()),
                    &after[2..],
                )
            } else if let Some(after) = rest.strip_prefix("${\"") {
                let (quoted, after) = after.split_once("\"}").expect("a closing quote");
                (Piece::Bytes(const_hex::encode(quoted).into()), after)
            } else if let Some(after) = rest.strip_prefix("${") {
                let (inside, after) = after.split_once('}').expect("a closing brace");
                (named(inside), after)
            } else {
                let (character, after) = rest.split_at(first.len_utf8());
                (Piece::Bytes(character.into()), after)
            };
            pieces.push(piece);
        }
        Self(pieces)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Named(name, _) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn fill(&self, values: &Values) -> Vec<u8> {
        let bytes = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => bytes.clone(),
            Piece::Named(name, form) => form.write(
                values
                    .get(name)
                    .unwrap_or_else(|| panic!("{name} has no value")),
            ),
            Piece::Anything => panic!("only the server's packets may hold `...`"),
        };
        self.0.iter().flat_map(bytes).collect()
    }

    /// On a match, the names that had no value have one.
    pub fn matches(&self, reply: &[u8], values: &mut Values) -> bool {
        matches(&self.0, reply, values)
    }
}

fn named(placeholder: &str) -> Piece {
    let (name, form) = placeholder.split_once(':').unwrap_or((placeholder, ""));
    let form = match form {
        "" => Form::Plain,
        "dec" => Form::Decimal,
        "le" => Form::LittleEndian,
        "hex" => Form::Hex,
        _ => panic!("there is no form {form}"),
    };
    Piece::Named(name.into(), form)
}

fn matches(pieces: &[Piece], reply: &[u8], values: &mut Values) -> bool {
    let Some((piece, later)) = pieces.split_first() else {
        return reply.is_empty();
    };
    let goes_on = |rest: &[u8], values: &mut Values| matches(later, rest, values);
    let (name, form) = match piece {
        Piece::Bytes(bytes) => {
            return (reply.strip_prefix(&bytes[..])).is_some_and(|rest| goes_on(rest, values));
        }
        Piece::Anything => return (0..=reply.len()).any(|skip| goes_on(&reply[skip..], values)),
        Piece::Named(name, form) => (name, form),
    };
    let known = values
        .get(name)
        .map(|value| (value.clone(), form.write(value)));
    if let Some((value, written)) = known {
        // The server pads some numbers with zeros.
        let zeros = match (form, value) {
            (Form::Plain, Value::Number(_)) => reply.iter().take_while(|&&it| it == b'0').count(),
            _ => 0,
        };
        let mut rests = (0..=zeros).filter_map(|skip| reply[skip..].strip_prefix(&written[..]));
        return rests.any(|rest| goes_on(rest, values));
    }
    let digits = reply.iter().take_while(|it| it.is_ascii_hexdigit()).count();
    let found = (1..=digits).rev().any(|length| {
        form.read(&reply[..length]).is_some_and(|value| {
            values.insert(name.clone(), value);
            goes_on(&reply[length..], values)
        })
    });
    if !found {
        values.remove(name);
    }
    found
}

#[test]
fn a_captured_value_must_recur() {
    let pattern = Pattern::parse("${n};...=${n:dec}");
    assert!(pattern.matches(b"1f;a=b=31", &mut Values::new()));
    assert!(!pattern.matches(b"1f;a=b=32", &mut Values::new()));
    assert!(!pattern.matches(b"1f;a=b=31;", &mut Values::new()));
}
