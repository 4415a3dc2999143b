//! Registers by name, for those whose number depends on the CPU or the program.

use std::collections::HashMap;

use super::{Client, hex_bytes};

/// One thread's registers.
pub struct Registers {
    tid: u64,
    numbers: HashMap<String, usize>,
}

impl Registers {
    pub fn of(client: &mut Client, tid: u64) -> Self {
        let name = |number: usize| {
            let reply = client.try_request(&format!("qRegisterInfo{number:x}"));
            let reply = String::from_utf8(reply.ok()?).unwrap();
            let (name, _) = reply.strip_prefix("name:")?.split_once(';')?;
            Some((name.to_owned(), number))
        };
        let numbers = (0..).map_while(name).collect();
        Self { tid, numbers }
    }

    pub fn has(&self, name: &str) -> bool {
        self.numbers.contains_key(name)
    }

    #[track_caller]
    fn number(&self, name: &str) -> usize {
        assert!(self.has(name), "there is no register {name}");
        self.numbers[name]
    }

    #[track_caller]
    pub fn read(&self, client: &mut Client, name: &str) -> Vec<u8> {
        let (number, tid) = (self.number(name), self.tid);
        hex_bytes(&client.request(&format!("p{number:x};thread:{tid:x};")))
    }

    #[track_caller]
    pub fn write(&self, client: &mut Client, name: &str, value: &[u8]) {
        let (number, tid, value) = (self.number(name), self.tid, const_hex::encode(value));
        client.expect_ok(&format!("P{number:x}={value};thread:{tid:x};"));
    }
}
