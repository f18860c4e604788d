//! Real processes and threads against one small channel, with some of the processes killed.
#![cfg(not(loom))]

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use lanescope_channel::clock::TickSource;
use lanescope_channel::{Channel, Config, Piece, Reader, Writer};

const THREADS: u64 = 3;
const RECORDS: u64 = 20_000;

fn config(chunk_count: usize, patience: Duration) -> Config {
    Config { chunk_count, chunk_words: 256, patience, ticks: TickSource::MonotonicRaw, settings: 0 }
}

fn mix(seed: u64) -> u64 {
    (seed ^ (seed >> 29)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A record of 2 to 33 words that follows from its writer's seed and its number.
fn record(seed: u64, number: u64) -> Vec<u64> {
    let key = mix(mix(seed) ^ number);
    [seed, number].into_iter().chain((0..key >> 59).map(|i| mix(key ^ i))).collect()
}

/// Checks a piece against `record`, and counts the records of each seed.
fn verify(piece: &Piece, counts: &mut HashMap<u64, u64>) {
    let mut words = piece.words;
    while let [seed, ..] = *words {
        let count = counts.entry(seed).or_default();
        let expected = record(seed, *count);
        assert_eq!(words[..expected.len()], expected);
        words = &words[expected.len()..];
        *count += 1;
    }
}

/// In a copy of this test: writes from several threads, for ever if it is to be killed.
fn write_as_child(job: &str) {
    let [address, owner] = job.split(' ').collect::<Vec<_>>()[..] else { panic!("{job}") };
    let (channel, owner) = (Arc::new(Channel::attach(address).unwrap()), owner.parse::<u64>().unwrap());
    std::thread::scope(|scope| {
        for seed in (0..THREADS).map(|thread| owner * 100 + thread) {
            let mut writer = Writer::new(channel.clone(), owner);
            let records = if is_doomed(owner) { u64::MAX } else { RECORDS };
            scope.spawn(move || (0..records).for_each(|n| assert!(writer.write(&record(seed, n)))));
        }
    });
}

fn is_doomed(owner: u64) -> bool {
    owner.is_multiple_of(2)
}

#[test]
fn processes_that_end_or_are_killed_lose_and_tear_nothing() {
    if let Ok(job) = std::env::var("STRESS_JOB") {
        return write_as_child(&job);
    }
    let (channel, address) = Channel::shared(config(48, Duration::from_secs(60))).unwrap();
    let channel = Arc::new(channel);
    let mut children: Vec<_> = (1..=8u64)
        .map(|owner| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.arg("processes_that_end").env("STRESS_JOB", format!("{address} {owner}"));
            (owner, command.stdout(Stdio::null()).spawn().unwrap())
        })
        .collect();

    let (mut reader, mut counts) = (Reader::new(channel.clone()), HashMap::new());
    while !children.is_empty() {
        reader.poll(|piece| verify(&piece, &mut counts));
        children.retain_mut(|(owner, child)| {
            if is_doomed(*owner) && counts.get(&(*owner * 100)) > Some(&(mix(*owner) % RECORDS)) {
                child.kill().unwrap();
            }
            let Some(status) = child.try_wait().unwrap() else { return true };
            assert_eq!(status.success(), !is_doomed(*owner));
            reader.poll(|piece| verify(&piece, &mut counts));
            reader.release(*owner);
            false
        });
    }
    for seed in [1, 3, 5, 7].into_iter().flat_map(|owner| (0..THREADS).map(move |t| owner * 100 + t)) {
        assert_eq!(counts[&seed], RECORDS);
    }
    assert_eq!(channel.dropped(), 0);

    let mut writers: Vec<_> = (0..48).map(|_| Writer::new(channel.clone(), 99)).collect();
    assert!(writers.iter_mut().all(|writer| writer.write(&[1])), "every chunk is free again");
}

#[test]
fn with_no_reader_a_writer_waits_once_then_counts_its_drops() {
    let channel = Arc::new(Channel::private(config(2, Duration::from_millis(5))).unwrap());
    let mut writer = Writer::new(channel.clone(), 1);
    let kept = (0..3).filter(|_| writer.write(&[0; 200])).count();
    let waited = channel.waited();
    assert_eq!((kept, channel.dropped()), (2, 1));
    assert!((0..100).all(|_| !writer.write(&[0; 200])));
    assert_eq!((channel.waited(), channel.dropped()), (waited, 101));

    let mut reader = Reader::new(channel.clone());
    reader.poll(|_| {});
    assert!(writer.write(&[0; 200]), "it writes again once there is room");
    assert!(!writer.write(&[0; 254]), "a record longer than a chunk is dropped");
}

#[test]
fn scribbled_memory_does_not_crash_the_reader() {
    let (channel, address) = Channel::shared(config(4, Duration::ZERO)).unwrap();
    let file = std::fs::File::options().write(true).open(address.split_once(':').unwrap().0).unwrap();
    let words = file.metadata().unwrap().len() / 8;
    let channel = Arc::new(channel);
    let (mut writer, mut reader) = (Writer::new(channel.clone(), 1), Reader::new(channel));
    for round in 0..20_000 {
        let value = mix(round) >> (mix(round + 1) >> 58);
        file.write_all_at(&value.to_ne_bytes(), (mix(value) >> 8) % words * 8).unwrap();
        writer.write(&[round; 40]);
        reader.poll(|piece| assert!(piece.words.len() < 256));
    }
}

#[test]
fn an_address_whose_descriptor_is_now_something_else_is_refused() {
    let (_channel, address) = Channel::shared(config(1, Duration::ZERO)).unwrap();
    assert!(Channel::attach(&address).is_ok());
    assert!(Channel::attach(&format!("{address}0")).is_err());
}
