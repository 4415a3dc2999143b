//! libipt's packet encoder.

use std::ffi::{c_int, c_void};

/// `enum pt_packet_type`
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Kind {
    Pad = 2,
    Psb,
    PsbEnd,
    Fup,
    Tip,
    Enable,
    Disable,
    ShortTnt,
    LongTnt,
    Mode,
    Pip,
    Vmcs,
    Cbr,
    Tsc,
    Tma,
    Mtc,
    Cyc,
    Overflow = 20,
    Maintenance,
    Ptwrite = 26,
}

/// `struct pt_packet`, with the fields of its union packed into two words.
#[repr(C)]
struct Packet {
    kind: Kind,
    size: u8,
    payload: [u64; 2],
}

/// The leading fields of `struct pt_config`: its size, and the buffer's two ends.
type Config = [usize; 3];

#[link(name = "ipt")]
unsafe extern "C" {
    fn pt_alloc_encoder(config: *const Config) -> *mut c_void;
    fn pt_enc_next(encoder: *mut c_void, packet: *const Packet) -> c_int;
    fn pt_free_encoder(encoder: *mut c_void);
}

pub fn encode(kind: Kind, payload: [u64; 2]) -> Vec<u8> {
    let mut bytes = vec![0; 32];
    let room = bytes.as_mut_ptr_range();
    let config = [size_of::<Config>(), room.start as usize, room.end as usize];
    let packet = Packet {
        kind,
        size: 0,
        payload,
    };
    // SAFETY: the encoder writes only within `bytes`, and is freed before that is used again.
    let length = unsafe {
        let encoder = pt_alloc_encoder(&config);
        assert!(!encoder.is_null());
        let length = pt_enc_next(encoder, &packet);
        pt_free_encoder(encoder);
        length
    };
    bytes.truncate(length.try_into().expect("libipt refuses the packet"));
    bytes
}
