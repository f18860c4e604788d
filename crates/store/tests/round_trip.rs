//! What is appended is what is read, from Parquet and from a journal alike.

use std::cmp::Reverse;
use std::path::Path;

use lanescope_model::rows::{Process, Range, Track};
use lanescope_model::{Batch, CorrelationId, IdSpace, NameId, ProcessId, TrackId};
use lanescope_store::{Order, PartInfo, PartWriter, Query, Recording, create};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn begin(path: &Path) -> PartWriter {
    let _ = create(path);
    PartWriter::begin(path, PartInfo { start_ns: 1, ..PartInfo::default() }).unwrap()
}

fn batch_of(ranges: &[Range]) -> Batch {
    let mut batch = Batch::default();
    ranges.iter().for_each(|&range| batch.push(range));
    batch
}

fn all_ranges(path: &Path) -> Vec<Range> {
    Recording::open(path).unwrap().ordered(&Query::default(), Order::Forwards).collect()
}

fn any_range() -> impl Strategy<Value = Range> {
    (1..4i64, 0..300i64, 0..60i64, any::<Option<i32>>(), any::<i64>()).prop_map(
        |(track, start_ns, duration_ns, external, id)| Range {
            track: TrackId(track),
            start_ns,
            duration_ns,
            id: CorrelationId(id | 1),
            external_id: external.map(i64::from),
            ..Range::default()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 60, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_query_gives_what_filtering_and_sorting_would(
        batches in prop::collection::vec(prop::collection::vec(any_range(), 0..40), 1..6),
        finished in any::<[bool; 2]>(),
        window in prop::option::of((0..300i64, 1..100i64)),
        tracks in prop::option::of(prop::collection::btree_set((1..4i64).prop_map(TrackId), 0..3)),
    ) {
        let folder = tempfile::tempdir().unwrap();
        for (part, finished) in finished.into_iter().enumerate() {
            let mut writer = begin(folder.path());
            batches.iter().skip(part).step_by(2).for_each(|ranges| writer.append(&batch_of(ranges)).unwrap());
            if finished {
                writer.finish(400).unwrap();
            }
        }
        let recording = Recording::open(folder.path()).unwrap();
        let query = Query { window: window.map(|(start, length)| start..start + length), tracks, columns: None };

        let end = |range: &Range| range.start_ns + range.duration_ns;
        let mut expected = batches.concat();
        expected.retain(|range| query.tracks.as_ref().is_none_or(|tracks| tracks.contains(&range.track)));
        expected.retain(|range| query.window.as_ref().is_none_or(|w| (range.start_ns..end(range).max(range.start_ns + 1)).any(|ns| w.contains(&ns))));
        expected.sort_by_key(|range| range.id);

        let forwards: Vec<Range> = recording.ordered(&query, Order::Forwards).collect();
        let backwards: Vec<Range> = recording.ordered(&query, Order::Backwards).collect();
        prop_assert!(forwards.is_sorted_by_key(|range| (range.start_ns, Reverse(end(range)))));
        prop_assert!(backwards.is_sorted_by_key(|range| (Reverse(end(range)), range.start_ns)));
        let mut as_stored = Vec::new();
        recording.for_each(&query, |range: Range| as_stored.push(range));
        for mut found in [forwards, backwards, as_stored] {
            found.sort_by_key(|range| range.id);
            prop_assert_eq!(&found, &expected);
        }
        prop_assert_eq!(recording.damage(), []);
    }
}

#[test]
fn row_groups_are_sorted_and_a_late_row_still_comes_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = begin(folder.path());
    let at = |n: i64| Range {
        track: TrackId(1 + n % 3),
        start_ns: 10 + n / 1000 * 1000 + n * 7 % 1000,
        ..Range::default()
    };
    (0..200).for_each(|batch| {
        writer.append(&batch_of(&Vec::from_iter((0..1000).map(|n| at(batch * 1000 + n))))).unwrap()
    });
    writer.append(&batch_of(&[Range { start_ns: 5, duration_ns: 1 << 40, ..at(0) }])).unwrap();
    writer.finish(1 << 41).unwrap();

    assert!(
        all_ranges(folder.path()).iter().map(|range| range.start_ns).eq([5].into_iter().chain(10..200_010))
    );
    let mut keys = Vec::new();
    Recording::open(folder.path())
        .unwrap()
        .for_each(&Query::default(), |range: Range| keys.push((range.track, range.start_ns)));
    assert_eq!(keys.chunk_by(|a, b| a <= b).count(), 4, "one sorted run for each row group");
}

#[test]
fn provisional_rows_count_only_at_the_end_of_a_journal() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = begin(folder.path());
    let open = |duration_ns| Range { duration_ns, unfinished: true, ..Range::default() };
    writer.append_provisional(&batch_of(&[open(1)])).unwrap();
    writer.append_provisional(&batch_of(&[open(2)])).unwrap();
    assert_eq!(all_ranges(folder.path()), [open(2)]);
    let closed = Range { duration_ns: 3, ..Range::default() };
    writer.append(&batch_of(&[closed])).unwrap();
    assert_eq!(all_ranges(folder.path()), [closed]);
    writer.finish(9).unwrap();
    assert_eq!(all_ranges(folder.path()), [closed]);
}

#[test]
fn a_segment_resolves_its_names_without_the_segments_before_it() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut ids) = (begin(folder.path()), IdSpace::of_part(0));
    let (label, command, process, track): (NameId, NameId, ProcessId, TrackId) =
        (ids.fresh(), ids.fresh(), ids.fresh(), ids.fresh());
    let mut entities = Batch::default();
    entities.names.extend([(label, "step".into()), (command, "train.py".into())]);
    entities.push(Process { id: process, command, ..Process::default() });
    entities.push(Track { id: track, process, ..Track::default() });
    writer.append(&entities).unwrap();
    let incompressible = |n: i64| Range {
        track,
        name: label,
        id: CorrelationId(n.wrapping_mul(n << 31 | 1)),
        ..Range::default()
    };
    let (rows, journal) =
        (batch_of(&Vec::from_iter((0..20_000).map(incompressible))), folder.path().join("parts/0/journal"));
    while journal.metadata().unwrap().len() < 17 << 20 {
        writer.append(&rows).unwrap();
    }

    let copy = tempfile::tempdir().unwrap();
    drop(begin(copy.path()));
    std::fs::write(copy.path().join("parts/0/journal"), &std::fs::read(journal).unwrap()[15 << 20..])
        .unwrap();
    let recording = Recording::open(copy.path()).unwrap();
    let catalog = recording.catalog();
    let process = catalog.get::<Process>(catalog.get::<Track>(track).unwrap().process).unwrap();
    assert_eq!([catalog.name(label), catalog.name(process.command)], ["step", "train.py"]);
    assert_eq!(recording.damage().len(), 1, "the torn frame at the start is reported");
}
