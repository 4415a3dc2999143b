//! The doctor's findings and their layout.

use std::fmt::{self, Display, Formatter};

/// One fact about the machine, with its cure if it is a lack.
#[derive(Debug)]
pub struct Finding {
    fact: String,
    cure: Option<String>,
}

impl Finding {
    pub fn ok(fact: impl Into<String>) -> Self {
        Self {
            fact: fact.into(),
            cure: None,
        }
    }

    pub fn lack(fact: impl Into<String>, cure: impl ToString) -> Self {
        Self {
            fact: fact.into(),
            cure: Some(cure.to_string()),
        }
    }

    pub fn is_ok(&self) -> bool {
        self.cure.is_none()
    }

    /// The fact, if it is a lack.
    pub fn lacking(&self) -> Option<&str> {
        self.cure.as_ref().map(|_| self.fact.as_str())
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match &self.cure {
            None => writeln!(out, "  ok  {}", self.fact),
            Some(cure) => writeln!(out, "  NO  {}\n      {cure}", self.fact),
        }
    }
}

/// A title and its findings.
pub struct Section(pub &'static str, pub Vec<Finding>);

impl Display for Section {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{}", self.0)?;
        self.1.iter().try_for_each(|finding| finding.fmt(out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_is_followed_by_its_cure() {
        let section = Section("Title", vec![Finding::ok("a"), Finding::lack("b", "Do c")]);
        assert_eq!(section.to_string(), "Title\n  ok  a\n  NO  b\n      Do c\n");
    }
}
