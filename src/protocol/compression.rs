//! LLDB's form of a reply once it has asked for `zlib-deflate`.

use std::io::Write;

use flate2::{Compression, write::DeflateEncoder};

use super::Reply;

/// Shorter replies gain nothing.
const SHORTEST: usize = 256;

impl Reply {
    /// `C`, the length and the raw deflate stream, if `worthwhile` and shorter. Otherwise `N` first.
    pub fn packed(&self, worthwhile: bool) -> Self {
        let payload = self.payload();
        let deflated = || {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
            encoder
                .write_all(payload)
                .and_then(|()| encoder.finish())
                .ok()
        };
        let compressed = (worthwhile && payload.len() >= SHORTEST)
            .then(deflated)
            .flatten();
        let compressed = compressed.map(|bytes| {
            let mut reply = Self::of(format_args!("C{}:", payload.len()));
            reply.binary(bytes);
            reply
        });
        let shorter = compressed.filter(|reply| reply.payload().len() <= payload.len());
        shorter.unwrap_or_else(|| self.after("N"))
    }
}
