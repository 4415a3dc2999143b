use std::{fs::File, io, sync::Arc};

use anyhow::Context;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt::writer::BoxMakeWriter, prelude::*};

use super::arguments::Log;

pub fn start(log: &Log) -> anyhow::Result<()> {
    let writer = match &log.file {
        Some(path) => {
            let file = File::options().create(true).append(true).open(path);
            let file = file.with_context(|| format!("cannot open {}", path.display()))?;
            BoxMakeWriter::new(Arc::new(file))
        }
        None => BoxMakeWriter::new(io::stderr),
    };
    let filter = match log.channels {
        Some(_) => Targets::new().with_default(Level::DEBUG),
        None => log.filter.clone(),
    };
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(false);
    Ok(tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .try_init()?)
}
