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

type Read = BTreeMap<u64, Vec<u64>>;

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(4);
    builder.check(model);
}

/// Writes `[n, !n]` for each number, and returns the words that the channel took.
fn write_all(writer: &mut Writer, numbers: &[u64]) -> Vec<u64> {
    let mut written = Vec::new();
    for record in numbers.iter().map(|&n| [n, !n]) {
        written.extend(writer.write(&record).then_some(record).into_iter().flatten());
    }
    written
}

fn poll(reader: &mut Reader, read: &mut Read) {
    reader.poll(|piece| read.entry(piece.owner).or_default().extend(piece.words));
}

/// The reader is the spawned thread. The other way round, loom takes its first loads for independent of
/// the writer, and tries almost no interleavings.
fn poll_meanwhile(channel: &Arc<Channel>, times: usize) -> loom::thread::JoinHandle<(Reader, Read)> {
    let (mut reader, mut read) = (Reader::new(channel.clone()), Read::new());
    loom::thread::spawn(move || {
        (0..times).for_each(|_| poll(&mut reader, &mut read));
        (reader, read)
    })
}

#[test]
fn a_stream_over_reused_chunks_gives_each_record_once_and_in_order() {
    check(|| {
        let channel = tiny_channel(2);
        let polling = poll_meanwhile(&channel, 2);
        let written = write_all(&mut Writer::new(channel.clone(), 1), &[1, 2, 3]);
        let (mut reader, mut read) = polling.join().unwrap();
        poll(&mut reader, &mut read);
        assert_eq!(read[&1], written);
        assert_eq!(written.len() as u64 / 2 + channel.dropped(), 3);
    });
}

#[test]
fn two_writers_never_share_a_chunk() {
    check(|| {
        let channel = tiny_channel(1);
        let mut second = Writer::new(channel.clone(), 2);
        let second = loom::thread::spawn(move || write_all(&mut second, &[2]));
        let polling = poll_meanwhile(&channel, 1);
        let written = [write_all(&mut Writer::new(channel.clone(), 1), &[1]), second.join().unwrap()];
        let (mut reader, mut read) = polling.join().unwrap();
        poll(&mut reader, &mut read);
        assert_eq!([1, 2].map(|owner| read.remove(&owner).unwrap_or_default()), written);
        assert_eq!(written.concat().len() as u64 / 2 + channel.dropped(), 2);
    });
}

#[test]
fn a_dead_writers_records_are_read_and_its_chunk_is_used_again() {
    check(|| {
        let channel = tiny_channel(1);
        let polling = poll_meanwhile(&channel, 1);
        let mut doomed = Writer::new(channel.clone(), 1);
        assert!(doomed.write(&[7, 8]));
        doomed.abandon();
        let (mut reader, mut read) = polling.join().unwrap();

        let mut heir = Writer::new(channel.clone(), 2);
        let heir = loom::thread::spawn(move || write_all(&mut heir, &[9]));
        poll(&mut reader, &mut read);
        reader.release(1);
        let written = heir.join().unwrap();
        poll(&mut reader, &mut read);
        assert_eq!(read[&1], [7, 8]);
        assert_eq!(read.remove(&2).unwrap_or_default(), written);
    });
}
