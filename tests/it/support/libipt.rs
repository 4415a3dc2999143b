//! Intel's own PT decoder, as the judge of what a trace says.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;

const PAGE: u64 = 4096;

/// An endless loop in a wrong trace must not eat all memory.
const MAX_INSTRUCTIONS: usize = 50_000_000;

const STATUS_EVENT_PENDING: c_int = 1;
const ERROR_END_OF_STREAM: c_int = -7;
const ERROR_NO_MEMORY_THERE: c_int = -13;
const EVENT_OVERFLOW: u32 = 6;

// libipt takes the size of each structure, so these declare only the leading fields.

#[repr(C)]
struct Config {
    size: usize,
    begin: *const u8,
    end: *const u8,
}

#[repr(C)]
#[derive(Default)]
struct Instruction {
    ip: u64,
}

#[repr(C)]
#[derive(Default)]
struct Event {
    kind: u32,
    flags: u32,
    tsc: u64,
}

type ReadCallback = extern "C" fn(*mut u8, usize, *const c_void, u64, *mut c_void) -> c_int;

#[link(name = "ipt")]
unsafe extern "C" {
    fn pt_insn_alloc_decoder(config: *const Config) -> *mut c_void;
    fn pt_insn_free_decoder(decoder: *mut c_void);
    fn pt_insn_get_image(decoder: *mut c_void) -> *mut c_void;
    fn pt_image_set_callback(image: *mut c_void, read: ReadCallback, context: *mut c_void)
    -> c_int;
    fn pt_insn_sync_forward(decoder: *mut c_void) -> c_int;
    fn pt_insn_next(decoder: *mut c_void, instruction: *mut Instruction, size: usize) -> c_int;
    fn pt_insn_event(decoder: *mut c_void, event: *mut Event, size: usize) -> c_int;
    safe fn pt_errstr(code: c_int) -> *const c_char;
}

/// Given an address and a length, the bytes there.
type ReadMemory<'a> = &'a mut dyn FnMut(u64, usize) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct Decoded {
    pub addresses: Vec<u64>,
    /// Decoding errors, gaps, and times that go backwards.
    pub problems: Vec<String>,
}

impl Decoded {
    fn report(&mut self, problem: &str) {
        let (count, last) = (self.addresses.len(), self.addresses.last().unwrap_or(&0));
        self.problems.push(format!(
            "{problem} after {count} instructions, the last at {last:#x}"
        ));
    }
}

pub fn decode(trace: &[u8], read_memory: ReadMemory) -> Decoded {
    let mut code = Code {
        read_memory,
        pages: HashMap::new(),
    };
    let mut decoder = Decoder::new(trace, &mut code);
    let mut decoded = Decoded::default();
    let mut time = 0;
    let mut status = decoder.synchronize();
    while status != ERROR_END_OF_STREAM {
        if status < 0 {
            decoded.report(&error_name(status));
            status = decoder.synchronize();
        } else if status & STATUS_EVENT_PENDING != 0 {
            let mut event = Event::default();
            status = decoder.next_event(&mut event);
            if event.kind == EVENT_OVERFLOW {
                decoded.report("a gap");
            }
            if event.tsc != 0 && event.tsc < std::mem::replace(&mut time, event.tsc) {
                decoded.report("time going backwards");
            }
        } else {
            let mut instruction = Instruction::default();
            status = decoder.next_instruction(&mut instruction);
            if status >= 0 {
                decoded.addresses.push(instruction.ip);
            }
            assert!(
                decoded.addresses.len() < MAX_INSTRUCTIONS,
                "the trace never ends"
            );
        }
    }
    decoded
}

fn error_name(status: c_int) -> String {
    // SAFETY: libipt returns a static C string for every code.
    unsafe { CStr::from_ptr(pt_errstr(-status)) }
        .to_string_lossy()
        .into_owned()
}

/// The traced program's memory, fetched a page at a time.
struct Code<'a> {
    read_memory: ReadMemory<'a>,
    pages: HashMap<u64, Option<Vec<u8>>>,
}

impl Code<'_> {
    /// Fills as much of the buffer as is mapped, and says how much that was.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let offset = (address % PAGE) as usize;
        let start = address - offset as u64;
        let page = self.pages.entry(start);
        let Some(page) = page.or_insert_with(|| (self.read_memory)(start, PAGE as usize)) else {
            return 0;
        };
        let (here, beyond) = buffer.split_at_mut(buffer.len().min(page.len() - offset));
        here.copy_from_slice(&page[offset..][..here.len()]);
        match beyond {
            [] => here.len(),
            _ => here.len() + self.read(start + PAGE, beyond),
        }
    }
}

extern "C" fn read_code(
    buffer: *mut u8,
    size: usize,
    _address_space: *const c_void,
    address: u64,
    code: *mut c_void,
) -> c_int {
    // SAFETY: libipt passes a buffer of that size, and the `Code` that its `Decoder` borrows.
    let (buffer, code) = unsafe {
        (
            std::slice::from_raw_parts_mut(buffer, size),
            &mut *code.cast::<Code>(),
        )
    };
    match code.read(address, buffer) {
        0 => ERROR_NO_MEMORY_THERE,
        length => length as c_int,
    }
}

/// Each method returns libipt's status: flags, or a negative error.
struct Decoder<'a> {
    raw: *mut c_void,
    borrows: PhantomData<&'a mut ()>,
}

impl<'a> Decoder<'a> {
    fn new(trace: &'a [u8], code: &'a mut Code) -> Self {
        let range = trace.as_ptr_range();
        let config = Config {
            size: size_of::<Config>(),
            begin: range.start,
            end: range.end,
        };
        // SAFETY: libipt copies the configuration; the trace and the code outlive the decoder.
        let raw = unsafe {
            let raw = pt_insn_alloc_decoder(&config);
            assert!(
                !raw.is_null(),
                "libipt refuses a trace of {} bytes",
                trace.len()
            );
            pt_image_set_callback(pt_insn_get_image(raw), read_code, (&raw mut *code).cast());
            raw
        };
        Self {
            raw,
            borrows: PhantomData,
        }
    }

    fn synchronize(&mut self) -> c_int {
        // SAFETY: the decoder is live.
        unsafe { pt_insn_sync_forward(self.raw) }
    }

    fn next_instruction(&mut self, instruction: &mut Instruction) -> c_int {
        // SAFETY: the decoder is live, and writes no more than the given size.
        unsafe { pt_insn_next(self.raw, instruction, size_of::<Instruction>()) }
    }

    fn next_event(&mut self, event: &mut Event) -> c_int {
        // SAFETY: the decoder is live, and writes no more than the given size.
        unsafe { pt_insn_event(self.raw, event, size_of::<Event>()) }
    }
}

impl Drop for Decoder<'_> {
    fn drop(&mut self) {
        // SAFETY: the decoder is live, and is not used again.
        unsafe { pt_insn_free_decoder(self.raw) }
    }
}
