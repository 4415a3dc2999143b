use nom::Parser;

use super::Packet;
use crate::protocol::{ThreadId, syntax::thread_id};

#[derive(Clone, Debug)]
pub enum Threads {
    SelectForAccess(ThreadId),
    SelectForResume(ThreadId),
    Current,
    IsAlive(ThreadId),
    List,
    ListMore,
    StopInfo(ThreadId),
    DescribeAll,
}

impl Threads {
    pub(super) const PACKETS: &[Packet] = &[
        with!("Hg", thread_id.map(Self::SelectForAccess)),
        with!("Hc", thread_id.map(Self::SelectForResume)),
        bare!("qC", Self::Current),
        with!("T", thread_id.map(Self::IsAlive)),
        bare!("qfThreadInfo", Self::List),
        bare!("qsThreadInfo", Self::ListMore),
        with!("qThreadStopInfo", thread_id.map(Self::StopInfo)),
        bare!("jThreadsInfo", Self::DescribeAll),
    ];
}
