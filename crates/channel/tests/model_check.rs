//! Every interleaving that loom finds. Run with `RUSTFLAGS='--cfg loom'`, as `scripts/test` does.
#![cfg(loom)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lanescope_channel::clock::TickSource;
use lanescope_channel::{Channel, Config, Reader, Writer};

/// Chunks that hold one record of two words, so that every write changes chunk.
fn tiny_channel(chunk_count: usize) -> Arc<Channel> {
    let ticks = TickSource::MonotonicRaw;
    let config = Config { chunk_count, chunk_words: 5, patience: Duration::ZERO, ticks, settings: 0 };
    Arc::new(Channel::private(config).unwrap())
}

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

/// Writes `[n, !n]` for each number, and returns the words that the channel took.
fn write_all(writer: &mut Writer, numbers: &[u64]) -> Vec<u64> {
    numbers.iter().map(|&n| [n, !n]).filter(|record| writer.write(record)).flatten().collect()
}

fn poll(reader: &mut Reader, read: &mut BTreeMap<u64, Vec<u64>>) {
    reader.poll(|piece| read.entry(piece.owner).or_default().extend(piece.words));
}

#[test]
fn a_reused_chunk_gives_each_record_once_and_in_order() {
    check(|| {
        let channel = tiny_channel(2);
        let mut writer = Writer::new(channel.clone(), 1);
        let thread = loom::thread::spawn(move || write_all(&mut writer, &[1, 2, 3]));
        let (mut reader, mut read) = (Reader::new(channel.clone()), BTreeMap::new());
        poll(&mut reader, &mut read);
        poll(&mut reader, &mut read);
        let written = thread.join().unwrap();
        poll(&mut reader, &mut read);
        assert_eq!(read[&1], written);
        assert_eq!(written.len() as u64 / 2 + channel.dropped(), 3);
    });
}

#[test]
fn two_writers_never_share_a_chunk() {
    check(|| {
        let channel = tiny_channel(1);
        let threads = [1, 2].map(|owner| {
            let mut writer = Writer::new(channel.clone(), owner);
            loom::thread::spawn(move || write_all(&mut writer, &[owner]))
        });
        let (mut reader, mut read) = (Reader::new(channel.clone()), BTreeMap::new());
        poll(&mut reader, &mut read);
        let written = threads.map(|thread| thread.join().unwrap());
        poll(&mut reader, &mut read);
        for (owner, written) in (1..).zip(&written) {
            assert_eq!(&read.remove(&owner).unwrap_or_default(), written);
        }
        assert_eq!(written.concat().len() as u64 / 2 + channel.dropped(), 2);
    });
}

#[test]
fn a_dead_writers_records_are_read_and_its_chunk_is_used_again() {
    check(|| {
        let channel = tiny_channel(1);
        let mut doomed = Writer::new(channel.clone(), 1);
        let thread = loom::thread::spawn(move || {
            assert!(doomed.write(&[7, 8]));
            doomed.abandon();
        });
        let (mut reader, mut read) = (Reader::new(channel.clone()), BTreeMap::new());
        poll(&mut reader, &mut read);
        thread.join().unwrap();
        let mut heir = Writer::new(channel.clone(), 2);
        let thread = loom::thread::spawn(move || write_all(&mut heir, &[9]));
        poll(&mut reader, &mut read);
        reader.release(1);
        let written = thread.join().unwrap();
        poll(&mut reader, &mut read);
        assert_eq!(read[&1], [7, 8]);
        assert_eq!(read.remove(&2).unwrap_or_default(), written);
    });
}
