//! How bytes reach the client, and who may be one.

mod stream;

pub use stream::Stream;
