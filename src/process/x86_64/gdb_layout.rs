//! The registers as GDB wants them (its manual's "i386 Features"), and their description.
//!
//! GDB fetches the description 4 KiB at a time, so it is kept short.

use std::{fmt::Write, mem::offset_of, sync::LazyLock};

use super::{
    Abi, Group, Layout, Registers,
    layout::{Piece, Store, piece, pieces_of},
    xsave::Component,
};

/// The names of a register's bits, from bit 0.
const EFLAGS: &str = "CF - PF - AF - ZF SF TF IF DF OF - - NT - RF VM AC VIF VIP ID";
const MXCSR: &str = "IE DE ZE OE UE PE DAZ IM DM ZM OM UM PM - - FZ";

/// The views of a 128-bit vector: name, element type and count.
const VIEWS: [(&str, &str, usize); 8] = [
    ("bfloat16", "bfloat16", 8),
    ("half", "ieee_half", 8),
    ("float", "ieee_single", 4),
    ("double", "ieee_double", 2),
    ("int8", "int8", 16),
    ("int16", "int16", 8),
    ("int32", "int32", 4),
    ("int64", "int64", 2),
];

struct Description {
    abi: Abi,
    layout: Layout,
    /// The first registers, which GDB assumes if it cannot read the description.
    assumed: Layout,
    xml: String,
}

fn description(abi: Abi) -> &'static Description {
    static X86_64: LazyLock<Description> = LazyLock::new(|| Description::build(Abi::X86_64));
    static I386: LazyLock<Description> = LazyLock::new(|| Description::build(Abi::I386));
    match abi {
        Abi::X86_64 => &X86_64,
        Abi::I386 => &I386,
    }
}

impl Layout {
    pub fn for_gdb(abi: Abi) -> &'static Self {
        &description(abi).layout
    }

    pub fn assumed_by_gdb(abi: Abi) -> &'static Self {
        &description(abi).assumed
    }
}

pub fn gdb_description(abi: Abi) -> &'static str {
    &description(abi).xml
}

impl Description {
    fn build(abi: Abi) -> Self {
        let architecture = match abi {
            Abi::X86_64 => "i386:x86-64",
            Abi::I386 => "i386",
        };
        let mut all = Self {
            abi,
            layout: Layout::default(),
            assumed: Layout::default(),
            xml: format!(
                "<target><architecture>{architecture}</architecture><osabi>GNU/Linux</osabi>"
            ),
        };
        all.feature("core", Self::add_core);
        all.feature("sse", Self::add_sse);
        all.feature("linux", Self::add_linux);
        if abi == Abi::X86_64 {
            all.feature("segments", |all| {
                all.add_known("fs_base", 8, "")?;
                all.add_known("gs_base", 8, "")
            });
        }
        all.assumed = all.layout.clone();
        all.feature("avx", Self::add_avx);
        all.feature("avx512", Self::add_avx512);
        all.feature("pkeys", |all| all.add_known("pkru", 4, "uint32"));
        all.xml += "</target>";
        all
    }

    /// `add` finds out whether the machine has the feature before it adds any register.
    fn feature(&mut self, name: &str, add: fn(&mut Self) -> Option<()>) {
        let before = self.xml.len();
        let _ = write!(self.xml, "<feature name='org.gnu.gdb.i386.{name}'>");
        match add(self) {
            Some(()) => self.xml += "</feature>",
            None => self.xml.truncate(before),
        }
    }

    /// A register may be wider than its `place`. An empty `kind` is an integer.
    fn add(&mut self, name: &str, size: usize, kind: &str, place: Piece) {
        let _ = write!(self.xml, "<reg name='{name}' bitsize='{}'", 8 * size);
        let _ = match (kind, name) {
            ("float", _) => write!(self.xml, " group='float'"),
            (_, "mxcsr") => write!(self.xml, " type='{kind}' group='vector'"),
            ("", _) => Ok(()),
            _ => write!(self.xml, " type='{kind}'"),
        };
        self.xml += "/>";
        let start = place.range.start;
        let place = piece(place.store, start, size.min(place.range.len()));
        self.layout.add(name.into(), Group::General, vec![place]);
        self.layout.widen_last(size);
    }

    /// Adds a register that starts where the one of that name in LLDB's layout does.
    fn add_known(&mut self, name: &str, size: usize, kind: &str) -> Option<()> {
        let mut known = Layout::of(self.abi).registers.iter();
        let known = known.find(|it| it.name == name || it.name == "rflags" && name == "eflags")?;
        self.add(name, size, kind, known.pieces[0].clone());
        Some(())
    }

    fn add_flags(&mut self, kind: &str, names: &str) {
        let _ = write!(self.xml, "<flags id='{kind}' size='4'>");
        for (bit, name) in names.split(' ').enumerate().filter(|it| it.1 != "-") {
            let _ = write!(self.xml, "<field name='{name}' start='{bit}' end='{bit}'/>");
        }
        self.xml += "</flags>";
    }

    /// A type is known only within its feature.
    fn add_vector_type(&mut self) {
        let mut fields = String::new();
        for (view, element, count) in VIEWS {
            let _ = write!(
                self.xml,
                "<vector id='v{view}' type='{element}' count='{count}'/>"
            );
            let _ = write!(fields, "<field name='v{count}_{view}' type='v{view}'/>");
        }
        let _ = write!(
            self.xml,
            "<union id='vec128'>{fields}<field name='uint128' type='uint128'/></union>"
        );
    }

    fn vector_count(&self) -> usize {
        2 * self.abi.word_size()
    }

    fn add_core(&mut self) -> Option<()> {
        self.add_flags("i386_eflags", EFLAGS);
        let (general, integer) = match self.abi {
            Abi::X86_64 => (
                "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip",
                "int64",
            ),
            Abi::I386 => ("eax ecx edx ebx esp ebp esi edi eip", "int32"),
        };
        for name in general.split(' ') {
            let kind = match &name[1..] {
                "bp" | "sp" => "data_ptr",
                "ip" => "code_ptr",
                _ => integer,
            };
            self.add_known(name, self.abi.word_size(), kind)?;
        }
        self.add_known("eflags", 4, "i386_eflags")?;
        for name in ["cs", "ss", "ds", "es", "fs", "gs"] {
            self.add_known(name, 4, "int32")?;
        }
        (0..8).try_for_each(|n| self.add_known(&format!("st{n}"), 10, "i387_ext"))?;
        let mut control = "fctrl fstat ftag fiseg fioff foseg fooff fop".split(' ');
        control.try_for_each(|name| self.add_known(name, 4, "float"))
    }

    fn add_sse(&mut self) -> Option<()> {
        self.add_vector_type();
        self.add_flags("i386_mxcsr", MXCSR);
        for n in 0..self.vector_count() {
            self.add_known(&format!("xmm{n}"), 16, "vec128")?;
        }
        self.add_known("mxcsr", 4, "i386_mxcsr")
    }

    fn add_linux(&mut self) -> Option<()> {
        let (name, size) = match self.abi {
            Abi::X86_64 => ("orig_rax", 8),
            Abi::I386 => ("orig_eax", 4),
        };
        let place = piece(Store::General, offset_of!(Registers, orig_rax), size);
        self.add(name, size, "", place);
        Some(())
    }

    fn add_avx(&mut self) -> Option<()> {
        let high = pieces_of(Component::YmmHigh)?;
        for n in 0..self.vector_count() {
            self.add(&format!("ymm{n}h"), 16, "uint128", high(16 * n, 16));
        }
        Some(())
    }

    fn add_avx512(&mut self) -> Option<()> {
        let (high, upper) = (
            pieces_of(Component::ZmmHigh)?,
            pieces_of(Component::UpperZmm)?,
        );
        self.xml += "<vector id='v2' type='uint128' count='2'/>";
        (0..8).try_for_each(|n| self.add_known(&format!("k{n}"), 8, "uint64"))?;
        for n in 0..self.vector_count() {
            self.add(&format!("zmm{n}h"), 32, "v2", high(32 * n, 32));
        }
        if self.abi == Abi::X86_64 {
            self.add_vector_type();
            for (n, start) in (16..32).zip((0..).step_by(64)) {
                self.add(&format!("xmm{n}"), 16, "vec128", upper(start, 16));
                self.add(&format!("ymm{n}h"), 16, "uint128", upper(start + 16, 16));
                self.add(&format!("zmm{n}h"), 32, "v2", upper(start + 32, 32));
            }
        }
        Some(())
    }
}
