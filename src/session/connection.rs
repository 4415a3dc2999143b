//! What the client and the server agree on.

use std::os::unix::ffi::OsStrExt;

use super::{Eventually, Outcome, Session, gdb::Understood};
use crate::{
    host::Machine,
    process::x86_64::Abi,
    protocol::{Dialect, Failure, LARGEST_PACKET, Reply, packets::Connection},
};

#[derive(Default)]
pub struct Features {
    pub dialect: Dialect,
    pub understood: Understood,
    pub multiprocess: bool,
    pub threads_in_stop_reply: bool,
    pub non_stop: bool,
}

const ALWAYS_SUPPORTED: &str = "QStartNoAckMode+;qEcho+;native-signals+;QThreadSuffixSupported+;\
    QListThreadsInStopReply+;QNonStop+;QPassSignals+;qXfer:features:read+;qXfer:auxv:read+;\
    qXfer:libraries-svr4:read+;qXfer:siginfo:read+;SupportedCompressions=zlib-deflate";

impl Session<'_> {
    pub(super) fn handle_connection(&mut self, request: Connection) -> Eventually {
        match request {
            Connection::Supported(offered) => return Ok(Some(self.negotiate(&offered))),
            Connection::HostInfo => return host_info().map(Some),
            Connection::Echo(text) => return Ok(Some(echo(&text))),
            Connection::SpeedTest(size) => return speed_test(size).map(Some),
            Connection::ServerVersion => return Ok(Some(server_version())),
            Connection::NoAcks => self.link.stop_acknowledging(),
            Connection::ErrorStrings => self.link.error_strings = true,
            Connection::Compression(method) if method == b"zlib-deflate" => {
                self.link.send(&Reply::ok());
                self.link.compressing = true;
                return Ok(None);
            }
            Connection::Compression(_) => {
                return Err(Failure::new("the only compression is zlib-deflate"));
            }
            // The suffix is understood whether or not the client asks first.
            Connection::ThreadSuffix => {}
            Connection::ListThreadsInStopReply => self.features.threads_in_stop_reply = true,
            Connection::NonStop(non_stop) => self.set_non_stop(non_stop),
        }
        Ok(Some(Reply::ok()))
    }

    fn negotiate(&mut self, offered: &[String]) -> Reply {
        self.features.dialect = Dialect::of_features(offered);
        if self.is_gdb() {
            return self.greet_gdb(offered);
        }
        let mut reply = Reply::of(format_args!(
            "PacketSize={LARGEST_PACKET:x};{ALWAYS_SUPPORTED}"
        ));
        let mut agree = |feature: &str, possible: bool| {
            let agreed = possible && offered.iter().any(|offer| offer == feature);
            if agreed {
                reply.text(";").text(feature);
            }
            agreed
        };
        let multiprocess = agree("multiprocess+", true);
        self.features.multiprocess = multiprocess;
        self.debugger.policy.report_forks = agree("fork-events+", multiprocess);
        self.debugger.policy.report_vforks = agree("vfork-events+", multiprocess);
        reply
    }

    fn set_non_stop(&mut self, non_stop: bool) {
        if self.features.non_stop && !non_stop {
            self.halt_all();
            self.notifications = Default::default();
        }
        self.features.non_stop = non_stop;
    }
}

pub(super) fn echo(text: &[u8]) -> Reply {
    Reply::of_binary([b"qEcho:", text].concat())
}

pub(super) fn speed_test(size: u32) -> Outcome {
    match size as usize {
        0 => Ok(Reply::ok()),
        size @ ..=LARGEST_PACKET => Ok(Reply::of(format_args!("data:{};", "x".repeat(size)))),
        _ => Err(Failure::new(format_args!(
            "the most is {LARGEST_PACKET} bytes"
        ))),
    }
}

pub(super) fn server_version() -> Reply {
    Reply::of(concat!(
        "name:tracestub;version:",
        env!("CARGO_PKG_VERSION"),
        ";"
    ))
}

pub(super) fn host_info() -> Outcome {
    let machine = Machine::this()?;
    let mut reply = Reply::default();
    reply
        .hex_field("triple", Abi::X86_64.triple())
        .text("ptrsize:8;endian:little;watchpoint_exceptions_received:after;")
        .field("os_version", machine.kernel_version())
        .hex_field("os_build", machine.kernel_release.as_bytes())
        .hex_field("os_kernel", machine.kernel_build.as_bytes())
        .hex_field("hostname", machine.hostname.as_bytes());
    Ok(reply)
}
