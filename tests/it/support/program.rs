//! Builds the programs in tests/programs and finds their symbols.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::{Process, hex_number};

/// Where Linux loads a position-independent executable when ASLR is off.
const PIE_BASE: u64 = 0x5555_5555_4000;

const COMMON_FLAGS: &[&str] = &[
    "-g",
    "-Wall",
    "-Werror",
    "-D_GNU_SOURCE",
    "-pthread",
    // Some distributions bind eagerly and fortify `longjmp` by default.
    "-U_FORTIFY_SOURCE",
    "-Wl,-z,lazy",
    "-Wa,--noexecstack",
];

#[derive(Clone, Copy, Debug)]
pub enum Build {
    DynamicO0,
    DynamicO2,
    StaticO0,
    StaticO2,
    /// For 32-bit x86.
    Static32,
    Dynamic32,
    /// With LeakSanitizer.
    LeakChecked,
    /// A shared library, with `PLUGIN` defined.
    Plugin,
}

impl Build {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::DynamicO0 => &["-O0", "-fPIE", "-pie"],
            Self::DynamicO2 => &["-O2", "-fPIE", "-pie"],
            Self::StaticO0 => &["-O0", "-static"],
            Self::StaticO2 => &["-O2", "-static"],
            Self::Static32 => &["-O0", "-m32", "-static"],
            Self::Dynamic32 => &["-O0", "-m32", "-fno-PIE", "-no-pie"],
            Self::LeakChecked => &["-fsanitize=leak", "-no-pie"],
            Self::Plugin => &["-fPIC", "-shared", "-DPLUGIN"],
        }
    }

    fn load_bias(self) -> u64 {
        match self {
            Self::DynamicO0 | Self::DynamicO2 => PIE_BASE,
            _ => 0,
        }
    }
}

/// An executable and its arguments.
#[derive(Clone)]
pub struct Invocation {
    pub path: PathBuf,
    pub args: Vec<String>,
}

impl Invocation {
    pub fn new(path: impl Into<PathBuf>, args: &[&str]) -> Self {
        Self {
            path: path.into(),
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
        }
    }

    /// The environment is small and always the same, because its size moves the stack, and the
    /// string functions branch on alignment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).env_clear();
        command.envs(env::vars().filter(|(name, _)| {
            [
                "RUST_BACKTRACE",
                "RUST_LOG",
                "TRACESTUB_LOG",
                "TRACESTUB_CALL_STYLE",
            ]
            .contains(&name.as_str())
        }));
        command
    }

    pub fn spawn(&self) -> Process {
        Process::spawn(&mut self.command())
    }

    /// Starts a program that answers as `spinner` does, and waits until it has.
    pub fn spinning(&self) -> Process {
        let mut process = self.spawn();
        process.expect_spinning();
        process
    }
}

pub struct Program {
    invocation: Invocation,
    symbols: HashMap<String, u64>,
}

impl Program {
    /// Builds a file of tests/programs for source-level debugging.
    pub fn new(source: &str) -> Self {
        Self::build(source, Build::DynamicO0)
    }

    pub fn build(source: &str, build: Build) -> Self {
        let path = compile(source, build);
        let symbols = read_symbols(&path, build.load_bias());
        Self {
            invocation: Invocation::new(path, &[]),
            symbols,
        }
    }

    pub fn arg(mut self, argument: impl ToString) -> Self {
        self.invocation.args.push(argument.to_string());
        self
    }

    /// The address of a symbol at run time, with ASLR off.
    pub fn symbol(&self, name: &str) -> u64 {
        self.find_symbol(name)
            .unwrap_or_else(|| panic!("the program has no symbol {name}"))
    }

    pub fn find_symbol(&self, name: &str) -> Option<u64> {
        self.symbols.get(name).copied()
    }

    /// An address as `symbol+offset`, or as a number when it lies outside the executable.
    pub fn describe(&self, address: u64) -> String {
        let below = self.symbols.iter().filter(|&(_, &start)| start <= address);
        match below.max_by_key(|&(name, &start)| (start, name)) {
            Some((name, start)) if address < self.symbol("_end") => {
                format!("{address:#x} {name}+{:#x}", address - start)
            }
            _ => format!("{address:#x}"),
        }
    }
}

impl std::ops::Deref for Program {
    type Target = Invocation;

    fn deref(&self) -> &Invocation {
        &self.invocation
    }
}

/// The executable's name holds a hash of all its inputs and the file is never replaced, so tests
/// in any number of threads and processes can share it.
fn compile(source: &str, build: Build) -> PathBuf {
    let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let include = programs.join("include");
    let mut compiler = Command::new(if source.ends_with(".cpp") {
        "g++"
    } else {
        "gcc"
    });
    compiler
        .args(COMMON_FLAGS)
        .args(build.flags())
        .arg("-I")
        .arg(&include);
    compiler
        .arg(programs.join(source))
        .arg(include.join("markers.S"));

    let mut hasher = DefaultHasher::new();
    format!("{compiler:?}").hash(&mut hasher);
    let included = fs::read_dir(&include)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for input in included.chain([programs.join(source)]) {
        fs::read(input).unwrap().hash(&mut hasher);
    }
    let (stem, _) = source
        .split_once('.')
        .expect("a file name with its extension");
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let executable = directory.join(format!("{stem}-{build:?}-{:016x}", hasher.finish()));

    if !executable.exists() {
        let scratch = tempfile::tempdir_in(directory).unwrap();
        let fresh = scratch.path().join(stem);
        Process::spawn(compiler.arg("-o").arg(&fresh)).output();
        if let Err(error) = fs::hard_link(fresh, &executable) {
            assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}");
        }
    }
    executable
}

fn read_symbols(executable: &Path, load_bias: u64) -> HashMap<String, u64> {
    let listing = Process::spawn(Command::new("nm").arg("--defined-only").arg(executable)).output();
    let symbol = |line: &str| {
        let (address, kind_and_name) = line.split_once(' ').unwrap();
        (
            kind_and_name[2..].to_owned(),
            hex_number(address) + load_bias,
        )
    };
    String::from_utf8(listing)
        .unwrap()
        .lines()
        .map(symbol)
        .collect()
}

/// The `spinner` program under a name that nothing else has.
pub fn uniquely_named_spinner(directory: &Path) -> (Invocation, String) {
    let name = format!("spinner{}", directory.file_name().unwrap().display());
    let path = directory.join(&name);
    fs::hard_link(&Program::new("spinner.c").path, &path).unwrap();
    (Invocation::new(path, &[]), name)
}
