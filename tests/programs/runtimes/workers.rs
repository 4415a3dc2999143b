//! Threads that share a map, talk over a channel, and unwind.

use std::{collections::BTreeMap, panic, sync::Mutex, sync::mpsc, thread};

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let counts = Mutex::new(BTreeMap::<u64, u64>::new());
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for worker in 0..8u64 {
            let (counts, sender) = (&counts, sender.clone());
            scope.spawn(move || {
                for n in 0..20_000 {
                    *counts.lock().unwrap().entry(n * worker % 101).or_default() += 1;
                    let held = panic::catch_unwind(|| assert!(n % 5000 != 0)).is_ok();
                    sender.send(u64::from(held)).unwrap();
                }
            });
        }
    });
    drop(sender);
    println!("{} {counts:?}", receiver.iter().sum::<u64>());
}
