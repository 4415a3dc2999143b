//! libipt's instruction decoder, set up the fastest way: with the code in cached sections.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use tracestub::recording::Module;

use crate::Digest;

const EVENT_PENDING: c_int = 1;
const END_OF_STREAM: c_int = -7;

/// `struct pt_insn`. libipt makes a copy unless it is given the whole size.
#[repr(C)]
#[derive(Default)]
struct Instruction {
    ip: u64,
    rest: [u64; 4],
}

type Handle = *mut c_void;

#[link(name = "ipt")]
unsafe extern "C" {
    /// Takes the leading fields of `struct pt_config`: its size, and the trace's two ends.
    fn pt_insn_alloc_decoder(config: *const [usize; 3]) -> Handle;
    fn pt_insn_free_decoder(decoder: Handle);
    fn pt_insn_get_image(decoder: Handle) -> Handle;
    fn pt_insn_sync_forward(decoder: Handle) -> c_int;
    fn pt_insn_next(decoder: Handle, instruction: *mut Instruction, size: usize) -> c_int;
    fn pt_insn_event(decoder: Handle, event: *mut [u64; 2], size: usize) -> c_int;
    fn pt_iscache_alloc(name: *const c_char) -> Handle;
    fn pt_iscache_free(cache: Handle);
    fn pt_iscache_set_limit(cache: Handle, bytes: u64) -> c_int;
    fn pt_iscache_add_file(
        cache: Handle,
        path: *const c_char,
        offset: u64,
        size: u64,
        address: u64,
    ) -> c_int;
    fn pt_image_add_cached(image: Handle, cache: Handle, section: c_int, space: Handle) -> c_int;
}

pub fn decode(trace: &[u8], modules: &[Module]) -> Digest {
    let ends = trace.as_ptr_range();
    let config = [
        size_of::<[usize; 3]>(),
        ends.start as usize,
        ends.end as usize,
    ];
    let (mut digest, mut instruction) = (Digest::default(), Instruction::default());
    // SAFETY: the trace and the paths outlive their use, each structure comes with its size, and
    // the two handles are checked before use and freed last.
    unsafe {
        let (decoder, cache) = (
            pt_insn_alloc_decoder(&config),
            pt_iscache_alloc(ptr::null()),
        );
        assert!(!decoder.is_null() && !cache.is_null());
        pt_iscache_set_limit(cache, u64::MAX);
        for module in modules {
            let path = CString::new(module.binary.file.path.as_os_str().as_bytes()).unwrap();
            for segment in module.binary.segments.iter().filter(|it| it.is_code) {
                let (offset, size) = (segment.file.start as u64, segment.file.len() as u64);
                let address = segment.address.wrapping_add(module.bias());
                let section = pt_iscache_add_file(cache, path.as_ptr(), offset, size, address);
                let image = pt_insn_get_image(decoder);
                assert_eq!(
                    pt_image_add_cached(image, cache, section, ptr::null_mut()),
                    0
                );
            }
        }
        let mut status = pt_insn_sync_forward(decoder);
        while status != END_OF_STREAM {
            assert!(status >= 0, "libipt fails with {status}");
            if status & EVENT_PENDING != 0 {
                status = pt_insn_event(decoder, &mut [0; 2], size_of::<[u64; 2]>());
                continue;
            }
            status = pt_insn_next(decoder, &mut instruction, size_of::<Instruction>());
            if status >= 0 {
                digest.add(instruction.ip);
            }
        }
        pt_insn_free_decoder(decoder);
        pt_iscache_free(cache);
    }
    digest
}
