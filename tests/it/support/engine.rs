//! Which trace engines the tests run.

use std::env;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Translate,
    Step,
    Hardware,
}

impl Engine {
    pub const SOFTWARE: [Self; 2] = [Self::Translate, Self::Step];

    pub fn name(self) -> &'static str {
        match self {
            Self::Translate => "translate",
            Self::Step => "step",
            Self::Hardware => "hardware",
        }
    }

    /// The software engines, or those that `TRACESTUB_TEST_ENGINES` lists with commas.
    pub fn under_test() -> Vec<Self> {
        match env::var("TRACESTUB_TEST_ENGINES") {
            Ok(names) => names.split(',').map(Self::named).collect(),
            Err(_) => Self::SOFTWARE.to_vec(),
        }
    }

    /// No tracing, then each engine: for behaviour that tracing must not change.
    pub fn none_and_each() -> impl Iterator<Item = Option<Self>> {
        std::iter::once(None).chain(Self::under_test().into_iter().map(Some))
    }

    /// An engine that can run millions of instructions.
    pub fn fast() -> Self {
        let mut engines = Self::under_test().into_iter();
        engines
            .find(|&engine| engine != Self::Step)
            .unwrap_or(Self::Translate)
    }

    fn named(name: &str) -> Self {
        [Self::Translate, Self::Step, Self::Hardware]
            .into_iter()
            .find(|engine| engine.name() == name)
            .unwrap_or_else(|| panic!("TRACESTUB_TEST_ENGINES names no engine in {name:?}"))
    }
}
