//! Which engine takes a trace, and why.

use std::fmt;

use super::{
    EngineChoice, Error,
    hardware::{self, Pmu},
};

#[derive(Clone)]
pub enum Choice {
    Hardware(Pmu),
    /// With the reason, if a faster engine was wanted.
    Translate(Option<String>),
    Step(Option<String>),
}

impl Choice {
    /// The best that this machine's CPU and kernel offer of what the user allows.
    pub fn make(wanted: EngineChoice) -> Result<Self, Error> {
        Ok(match wanted {
            EngineChoice::Hardware => Self::Hardware(Pmu::probe()?),
            EngineChoice::Auto => match Pmu::usable() {
                Ok(pmu) => Self::Hardware(pmu),
                // Its cure is what we are about to do.
                Err(hardware::Error::NoPmu) => {
                    Self::Translate(Some("this machine has no intel_pt PMU".into()))
                }
                Err(why) => Self::Translate(Some(why.to_string())),
            },
            EngineChoice::Translate => Self::Translate(None),
            EngineChoice::Step => Self::Step(None),
        })
    }

    /// What is left if `obstacle` keeps the translator from running.
    pub fn given(self, obstacle: Option<&str>) -> Self {
        match (self, obstacle) {
            (Self::Translate(_), Some(why)) => Self::Step(Some(why.into())),
            (choice, _) => choice,
        }
    }

    /// As `--trace-engine` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hardware(_) => "hardware",
            Self::Translate(_) => "translate",
            Self::Step(_) => "step",
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (method, reason) = match self {
            Self::Hardware(_) => ("Intel Processor Trace", &None),
            Self::Translate(reason) => ("binary translation, served as Intel PT", reason),
            Self::Step(reason) => ("single-stepping, served as Intel PT", reason),
        };
        write!(f, "{} engine ({method})", self.name())?;
        reason
            .iter()
            .try_for_each(|why| write!(f, ", because {why}"))
    }
}
