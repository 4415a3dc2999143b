//! The events and fields of LTTng-UST that Trace Compass looks for. Both the metadata and the bytes
//! come from these tables, so they cannot disagree.

use std::fmt::Write;

use bytes::BufMut;

use crate::recording::export::c_string;

const NAME_SIZE: usize = 17;

#[derive(Clone, Copy)]
enum Type {
    Unsigned(usize),
    Id,
    Address,
    Time,
    Text,
    Name,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    Text(&'a str),
}

pub struct Fields<const N: usize>([(&'static str, Type); N]);

pub struct EventClass<const N: usize> {
    id: u64,
    name: &'static str,
    /// Readers drop the underscore that LTTng puts before each.
    fields: Fields<N>,
}

pub const MAGIC: u64 = 0xc1fc_1fc1;

pub const PACKET_HEADER: Fields<3> = Fields([
    ("magic", Type::Unsigned(4)),
    ("stream_id", Type::Unsigned(4)),
    ("stream_instance_id", Type::Unsigned(8)),
]);
pub const PACKET_CONTEXT: Fields<5> = Fields([
    ("timestamp_begin", Type::Time),
    ("timestamp_end", Type::Time),
    ("content_size", Type::Unsigned(8)),
    ("packet_size", Type::Unsigned(8)),
    ("cpu_id", Type::Unsigned(4)),
]);
/// Of a packet's header and context.
pub const PREAMBLE_SIZE: usize = PACKET_HEADER.size() + PACKET_CONTEXT.size();

const EVENT_HEADER: Fields<2> = Fields([("id", Type::Unsigned(1)), ("timestamp", Type::Time)]);
pub const EVENT_CONTEXT: Fields<3> = Fields([
    ("_vtid", Type::Id),
    ("_vpid", Type::Id),
    ("_procname", Type::Name),
]);

const CALL: Fields<2> = Fields([("_addr", Type::Address), ("_call_site", Type::Address)]);

pub const FUNCTION_ENTRY: EventClass<2> = EventClass {
    id: 0,
    name: "lttng_ust_cyg_profile:func_entry",
    fields: CALL,
};
pub const FUNCTION_EXIT: EventClass<2> = EventClass {
    id: 1,
    name: "lttng_ust_cyg_profile:func_exit",
    fields: CALL,
};
pub const STATEDUMP_START: EventClass<0> = EventClass {
    id: 2,
    name: "lttng_ust_statedump:start",
    fields: Fields([]),
};
pub const BINARY_INFO: EventClass<6> = EventClass {
    id: 3,
    name: "lttng_ust_statedump:bin_info",
    fields: Fields([
        ("_baddr", Type::Address),
        ("_memsz", Type::Unsigned(8)),
        ("_path", Type::Text),
        ("_is_pic", Type::Unsigned(1)),
        ("_has_build_id", Type::Unsigned(1)),
        ("_has_debug_link", Type::Unsigned(1)),
    ]),
};
pub const STATEDUMP_END: EventClass<0> = EventClass {
    id: 4,
    name: "lttng_ust_statedump:end",
    fields: Fields([]),
};
pub const GAP: EventClass<1> = EventClass {
    id: 5,
    name: "tracestub:gap",
    fields: Fields([("_cause", Type::Text)]),
};

impl Type {
    /// In bytes; for text, the most.
    const fn size(self) -> usize {
        match self {
            Self::Unsigned(size) => size,
            Self::Id => 4,
            Self::Address | Self::Time => 8,
            Self::Text => libc::PATH_MAX as usize,
            Self::Name => NAME_SIZE,
        }
    }

    fn declare(self, name: &str) -> String {
        let integer = |bits, more| format!("integer {{ size = {bits}; align = 8; {more} }} {name}");
        match self {
            Self::Unsigned(size) => integer(8 * size, "signed = false;"),
            Self::Id => integer(32, "signed = true;"),
            Self::Address => integer(64, "signed = false; base = 16;"),
            Self::Time => integer(64, "signed = false; map = clock.monotonic.value;"),
            Self::Text => format!("string {name}"),
            Self::Name => integer(8, "signed = true; encoding = UTF8;") + &format!("[{NAME_SIZE}]"),
        }
    }
}

impl<const N: usize> Fields<N> {
    const fn size(&self) -> usize {
        let (mut index, mut size) = (0, 0);
        while index < N {
            size += self.0[index].1.size();
            index += 1;
        }
        size
    }

    #[inline]
    pub fn write(&self, bytes: &mut Vec<u8>, values: [Value; N]) {
        for (&(_, kind), value) in self.0.iter().zip(values) {
            let end = bytes.len() + kind.size();
            match value {
                Value::Number(number) => bytes.put_uint_le(number, kind.size()),
                Value::Text(text) => bytes.extend(c_string(text, kind.size())),
            }
            if let Type::Name = kind {
                bytes.resize(end, 0);
            }
        }
    }

    fn declare(&self) -> String {
        let fields = self.0.iter().map(|(name, kind)| kind.declare(name));
        let fields: String = fields.map(|it| format!("\t\t{it};\n")).collect();
        format!("struct {{\n{fields}\t}}")
    }
}

impl<const N: usize> EventClass<N> {
    /// `context` is what [`EVENT_CONTEXT`] wrote.
    #[inline]
    pub fn write(&self, bytes: &mut Vec<u8>, time: u64, context: &[u8], values: [Value; N]) {
        EVENT_HEADER.write(bytes, [self.id, time].map(Value::Number));
        bytes.extend_from_slice(context);
        self.fields.write(bytes, values);
    }

    fn declare(&self, text: &mut String) {
        let Self { id, name, fields } = self;
        let _ = write!(
            text,
            "\nevent {{\n\tname = \"{name}\";\n\tid = {id};\n\tstream_id = 0;\n\tfields := {};\n}};\n",
            fields.declare()
        );
    }
}

/// It holds no text from the recording, so nothing there can break it.
pub fn metadata() -> String {
    let mut text = format!(
        "/* CTF 1.8 */

trace {{
\tmajor = 1;
\tminor = 8;
\tbyte_order = le;
\tpacket.header := {};
}};

env {{
\tdomain = \"ust\";
\ttracer_name = \"lttng-ust\";
\ttracer_major = 2;
\ttracer_minor = 13;
}};

clock {{
\tname = \"monotonic\";
\tfreq = 1000000000;
\toffset = 0;
}};

stream {{
\tid = 0;
\tpacket.context := {};
\tevent.header := {};
\tevent.context := {};
}};
",
        PACKET_HEADER.declare(),
        PACKET_CONTEXT.declare(),
        EVENT_HEADER.declare(),
        EVENT_CONTEXT.declare(),
    );
    FUNCTION_ENTRY.declare(&mut text);
    FUNCTION_EXIT.declare(&mut text);
    STATEDUMP_START.declare(&mut text);
    BINARY_INFO.declare(&mut text);
    STATEDUMP_END.declare(&mut text);
    GAP.declare(&mut text);
    text
}
